"""Each option does what it says."""

import numpy as np
import pytest
import torch

from rlharness_core.running.checkpoints import dump_checkpoint
from rlharness_trainers.ppo import PPO
from rlharness_trainers.streams import derived_seeds
from tests.trainers.ppo_support import USERS, finish, parameters, small, trained


@pytest.mark.parametrize(
    "change",
    [
        {"epoch_order": "repeat"},
        {"adam_epsilon": 1e-3},
        {"max_gradient_norm": None},
        {"clip_range": 0.01},
        {"clip_range_schedule": "linear"},
        {"entropy_schedule": "linear"},
        {"value_clip_range": 0.01},
        {"normalize_advantages": False},
        {"initial_log_std": -1.0},
    ],
    ids=str,
)
def test_no_setting_is_ignored(change):
    base = {"env": "Pendulum-v1", "entropy_coefficient": 0.1}
    assert parameters(trained(small(**base | change))[0]) != parameters(trained(small(**base))[0])


def test_episode_metrics_by_hand():
    # Episodes of 5 steps pay 1 + 2 + 3 + 4 + 5, and end in the second, fourth and fifth rollouts.
    counter = {"env": f"{USERS}:Counter", "env_kwargs": {"length": 5}}
    config = small(rollout_steps=3, minibatch_size=9, total_env_steps=45, **counter)
    episodes = [
        (one.get("episode_return"), one.get("episode_length")) for one in trained(config)[1]
    ]
    assert episodes == [(None, None), (15, 5), (None, None), (15, 5), (15, 5)]
    short = small(normalize_rewards=True, **counter | {"env_kwargs": {"length": 3}})
    assert {(one["episode_return"], one["episode_length"]) for one in trained(short)[1]} == {(6, 3)}


@pytest.mark.parametrize("actions", ["discrete", "bits", "grid"])
def test_actions_stay_inside_their_space(actions):
    config = small(env=f"{USERS}:Counter", env_kwargs={"actions": actions})
    policy, env = trained(config)[0].policy(), PPO.make_env(config)
    assert env.action_space.contains(policy(env.reset()[0]))


@pytest.mark.parametrize(("actor", "rate"), [(None, 3e-3), (f"{USERS}:ReadsDict", 2e-2)])
def test_it_learns_with_dict_observations_and_multi_discrete_actions(actor, rate):
    config = small(env=f"{USERS}:Match", actor=actor, learning_rate=rate, total_env_steps=2500)
    group = PPO.group(config, [0])
    assert np.mean(group.evaluate(20)) < 7
    finish(group, config)
    assert np.mean(group.evaluate(20)) == 8


def test_the_policy_is_frozen_and_earns_what_evaluation_reports():
    config = small(env="Pendulum-v1", max_episode_steps=30, normalize_observations=True)
    group = PPO.group(config, [4, 5])
    group.update()
    policy, reported = group.policy(1), group.evaluate(2)[1]
    finish(group, config)
    env = PPO.make_env(config)
    for env_seed, expected in zip(derived_seeds(5, "evaluation", 2), reported, strict=True):
        observation, total = env.reset(seed=env_seed)[0], 0.0
        for _ in range(30):
            observation, reward, *_ = env.step(policy(observation))
            total += reward
        assert total == pytest.approx(expected, rel=1e-5)
    assert group.evaluate(2)[1] != pytest.approx(reported, rel=1e-4)


def test_a_target_kl_stops_only_the_actor():
    config = small(actor_epochs=10, target_kl=1e-3)
    last = trained(config)[1][-1]
    assert 4 <= last["actor_gradient_steps"] < config.plan()["actor_gradient_steps"] / 2
    assert last["critic_gradient_steps"] == config.plan()["critic_gradient_steps"]
    assert parameters(trained(small(target_kl=1e3))[0]) == parameters(trained(small())[0])


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """The settings of a run that starts from a checkpoint, and the trainer that saved it."""
    trainer = trained(small(normalize_observations=True), seed=9)[0]
    path = tmp_path_factory.mktemp("start") / "checkpoint.pt"
    path.write_bytes(dump_checkpoint(trainer.state_dict()))
    return {"initial_checkpoint": str(path), "normalize_observations": True}, trainer


def test_a_run_starts_from_the_checkpoints_networks_and_statistics(start):
    settings, saved = start
    trainer = PPO(small(**settings), 0)
    assert trainer.env_steps == 0
    assert parameters(trainer) == parameters(saved)
    torch.testing.assert_close(*(one.state_dict()["normalizers"] for one in (trainer, saved)))


def test_the_kl_penalty_holds_the_policy_near_the_checkpoints(start):
    def history(**penalty):
        return trained(small(total_env_steps=600, **start[0], **penalty))[1]

    free, held = history(), history(kl_penalty=10.0)
    assert held[-1]["reference_kl"] < free[-1]["reference_kl"] / 10
    assert {one["kl_penalty"] for one in held} == {10}
    for target, factor in ((1e-9, 1.1), (1e3, 0.9)):
        adapted = history(kl_penalty=1.0, kl_penalty_target=target, kl_penalty_horizon=84)
        assert [one["kl_penalty"] for one in adapted[:3]] == pytest.approx([1, factor, factor**2])


def test_resuming_against_another_reference_is_not_called_exact(start, tmp_path):
    first = trained(small(**start[0]))[0]
    (tmp_path / "other.pt").write_bytes(dump_checkpoint(first.state_dict()))
    resumed = PPO(small(**start[0] | {"initial_checkpoint": str(tmp_path / "other.pt")}), 0)
    resumed.load_state_dict(first.state_dict())
    assert not resumed.exact_resume


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"hidden_sizes": (8, 8)},
            r"actor.layers.0.weight is \[64, 4\], but this run's is \[8, 4\]",
        ),
        ({"activation": "relu"}, "trained with activation = tanh"),
        ({"normalize_observations": False}, "trained with normalize_observations = true"),
        ({"initial_checkpoint": "missing.pt"}, "initial_checkpoint missing.pt: No such file"),
        ({"initial_checkpoint": __file__}, "damaged, or is not the checkpoint"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(start, change, message):
    with pytest.raises(ValueError, match=message):
        PPO(small(**start[0] | change), 0)


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ({"version": 2, "state": {}}, "format version 2.*upgrade"),
        ({"version": 1, "state": {"ppo_version": 2}}, "format version 2.*upgrade"),
        ({"version": 1, "state": {"parameters": {}}}, "not saved by PPO"),
        ({"version": 1, "state": {"object": np.random.default_rng(0)}}, "damaged"),
    ],
)
def test_foreign_and_newer_files_are_refused(stored, message, tmp_path):
    torch.save(stored, tmp_path / "file.pt")
    with pytest.raises(ValueError, match=message):
        PPO(small(initial_checkpoint=str(tmp_path / "file.pt")), 0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"actor": f"{USERS}:too_wide"}, r"gave shape \[2, 3\] for 2 observations, not \[2, 2\]"),
        ({"critic": "torch.nn:Linear"}, r"critic: .* \(observation_space, output_size\)"),
        ({"device": "gpu"}, "device 'gpu' cannot be used"),
        ({"device": "cuda:99"}, "device 'cuda:99' cannot be used"),
        ({"env": f"{USERS}:Counter", "env_kwargs": {"actions": "tuple"}}, "not in Tuple"),
        ({"env": f"{USERS}:Counter", "env_kwargs": {"actions": "integers"}}, "not in Box"),
    ],
)
def test_what_cannot_work_is_refused_before_training(settings, message):
    with pytest.raises(ValueError, match=message):
        PPO(small(**settings), 0)


def test_a_users_network_takes_arguments_and_a_critic_of_its_class_follows():
    def widths(**settings):
        config = small(actor=f"{USERS}:sized", actor_kwargs={"width": 5}, **settings)
        state = PPO(config, 0).state_dict()["parameters"]
        return [len(state[f"{role}.layers.0.bias"]) for role in ("actor", "critic")]

    assert widths(critic=f"{USERS}:sized") == [5, 5]
    assert widths(critic=f"{USERS}:sized", critic_kwargs={"width": 7}) == [5, 7]
    with pytest.raises(ValueError, match="critic_kwargs is for a network of your own"):
        widths(critic_kwargs={"width": 7})
