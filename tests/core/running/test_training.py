from types import SimpleNamespace

import pytest
import torch

from rlharness_core.experiments.loading import load_experiment
from rlharness_core.records.histories import ENV_STEPS_PER_SECOND, unpack_curves
from rlharness_core.records.snapshot import Snapshot, read_snapshot
from rlharness_core.running.evaluation import global_random_state_kept
from rlharness_core.running.training import TrainJob, train


def snapshots(experiment, starts):
    """What a worker would send: for each update, a snapshot of each seed, as the store has it."""
    reports = []
    channel = SimpleNamespace(stopping=False, send=reports.append)
    train(channel, TrainJob(experiment, starts, exact=False))
    return [[read_snapshot(one.files().get) for one in report.snapshots] for report in reports]


def outcome(snapshot):
    curves = unpack_curves(snapshot.history)
    del curves[ENV_STEPS_PER_SECOND]
    points = {name: (c.env_steps.tobytes(), c.values.tobytes()) for name, c in curves.items()}
    return snapshot.status, snapshot.fingerprint, snapshot.resumed_inexactly, points


@pytest.mark.parametrize(
    ("preset", "seeds", "settings"),
    [
        ("ppo-benchmark", "0-1", {"normalize_observations": True}),
        ("ppo-benchmark", "0-1", {"env": "LunarLander-v3"}),
        ("ppo-benchmark", "0-1", {"env": "Hopper-v5", "normalize_rewards": True}),
        ("pg-cartpole", "0", {"total_env_steps": 300}),
    ],
)
def test_our_trainers_go_on_alone_from_a_groups_checkpoint_exactly(preset, seeds, settings):
    short = {"total_env_steps": 1536, "eval_episodes": 1, "checkpoint_every_seconds": 0}
    experiment = load_experiment(preset, seeds=seeds, settings={**short, **settings})
    whole = snapshots(experiment, [Snapshot(seed) for seed in experiment.seeds])
    halfway, end = whole[len(whole) // 2 - 1][-1], whole[-1][-1]

    resumed = snapshots(experiment, [halfway])

    assert 0 < halfway.env_steps < resumed[0][0].env_steps <= end.env_steps
    assert len(resumed) < len(whole)
    assert end.status == "finished"
    assert outcome(resumed[-1][0]) == outcome(end)
    assert resumed[-1][0].optimizer_steps == end.optimizer_steps


def test_an_evaluation_puts_back_the_generators_of_the_gpus_in_use(monkeypatch):
    """No GPU is needed: torch's own functions run on CPU generators in the place of CUDA's."""
    generators = (torch.Generator().manual_seed(1), torch.Generator().manual_seed(2))
    before = [generator.get_state() for generator in generators]
    monkeypatch.setattr(torch.cuda, "default_generators", generators)
    monkeypatch.setattr(torch.cuda, "_initialized", True)
    monkeypatch.setattr(torch.cuda.random, "device_count", lambda: 2)

    with global_random_state_kept():
        torch.rand(3, generator=generators[1])

    torch.testing.assert_close([generator.get_state() for generator in generators], before)
