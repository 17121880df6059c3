import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

from rlharness_core.records.errors import UsageError
from rlharness_core.running.processes import StoppedError, WorkerLostError
from rlharness_core.running.runner import Runner
from rlharness_core.sources.code import Code
from tests.support import edit
from tests.toy_project import (
    SLOW_ENV_STEPS,
    TOY_SOURCE,
    Brake,
    as_by_hand,
    has_ended,
    toy,
    wait_until,
    write_project,
)

ODD_TRAINERS = """
import random, sys, toy

class Stalled(toy.Toy):
    def update(self):
        return {}

class Wordy(toy.Toy):
    def update(self):
        return {**super().update(), "phase": "warm-up"}

class Exits(toy.Toy):
    def update(self):
        sys.exit(0)

class Unsavable(toy.Toy):
    def state_dict(self):
        return {"generator": self.random}

class GlobalStream(toy.Toy):
    def __init__(self, config, seed):
        super().__init__(config, seed)
        self.random = random
        random.seed(seed)

    def policy(self):
        return lambda observation: random.random()

class Endless(toy.Toy):
    @staticmethod
    def make_env(config):
        env = toy.Echo()
        env.step = lambda action: (0.0, -1, False, False, {})
        return env
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = write_project(tmp_path_factory.mktemp("project"))
    (folder / "odd.py").write_text(ODD_TRAINERS)
    return folder


@pytest.fixture(scope="module")
def runner(project):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project)
        with Runner(None, jobs=2) as runner:
            yield runner


@pytest.mark.parametrize(("trainer", "seeds"), [("Toy", "4,1,2"), ("StackedToy", "69,0-68")])
def test_each_seed_is_as_it_would_be_alone(runner, trainer, seeds):
    experiment, progress = toy(seeds, f"toy:{trainer}"), []
    runs = runner.submit(experiment, on_progress=progress.append).result()
    assert tuple(run.seed for run in runs) == experiment.seeds
    assert all(as_by_hand(run) for run in runs)
    assert runs[0].eval_return == pytest.approx(runs[0].history.curves["episode_return"].values[-1])
    assert runs[0].sources == {"toy": "toy.py"}
    assert sum(progress) == 200 * len(runs)
    assert "toy" not in sys.modules


def test_evaluation_leaves_training_as_it_was(runner):
    (run,) = runner.submit(toy("3", "odd:GlobalStream", eval_every_env_steps=75)).result()
    assert run.history.curves["eval_return"].env_steps.tolist() == [80, 150, 200]
    assert as_by_hand(run)


def test_an_evaluation_that_would_never_end_is_cut(runner):
    (run,) = runner.submit(toy("0", "odd:Endless", eval_episodes=1)).result()
    assert run.eval_return == -10_000


@pytest.mark.parametrize(
    ("fault", "status", "error"),
    [
        ("raise", "failed", "RuntimeError: the toy broke"),
        ("die", "failed", "ended by SIGKILL"),
        ("nan", "diverged", "NaN"),
        ("nan-raise", "diverged", "NaN"),
    ],
)
def test_one_bad_seed_does_not_spoil_its_group(runner, fault, status, error):
    experiment = toy("0-3", fault=fault, faulty_seed=2, checkpoint_every_seconds=0)
    *before, bad, after = runner.submit(experiment, spread=False).result()
    assert (bad.status, bad.eval_return) == (status, None)
    assert error in bad.error
    assert 90 <= bad.env_steps <= 100
    assert all(as_by_hand(run) for run in (*before, after))


def test_a_retry_starts_over_where_the_checkpoint_is_not_exact(runner):
    experiment = toy("0-1", fault="raise", exact=False, checkpoint_every_seconds=0)
    bad, good = runner.submit(experiment, spread=False).result()
    assert bad.status == "failed"
    assert as_by_hand(good)


@pytest.mark.parametrize(
    ("trainer", "error"),
    [
        ("Stalled", "env_steps has not risen"),
        ("Wordy", "phase = 'warm-up', not a number"),
        ("Exits", "SystemExit"),
        ("Unsavable", "['generator'] holds a Random"),
    ],
)
def test_a_trainer_that_breaks_the_protocol_fails(runner, trainer, error):
    (run,) = runner.submit(toy("0", f"odd:{trainer}")).result()
    assert (run.status, run.fingerprint) == ("failed", None)
    assert error in run.error


def test_a_dead_worker_costs_only_its_own_work_since_the_checkpoint(runner, tmp_path):
    brake = Brake(tmp_path / "brake")
    future = runner.submit(toy("0-1", "toy:Toy", **brake.settings))
    victim, bystander = brake.wait_for(0), brake.wait_for(1)
    os.kill(victim, signal.SIGKILL)
    redone = wait_until(lambda: [steps for steps, pid in brake.marks(0) if pid != victim])
    assert redone[0] > 100
    assert {pid for _, pid in brake.marks(1)} == {bystander}
    brake.release()
    assert all(as_by_hand(run, total_env_steps=SLOW_ENV_STEPS) for run in future.result())


def test_calls_give_results_and_errors(runner):
    assert runner.submit_call(os.getenv, "OPENBLAS_NUM_THREADS").result() == "1"
    with pytest.raises(ZeroDivisionError):
        runner.submit_call(divmod, 1, 0).result()
    with pytest.raises(WorkerLostError, match="exited with code 3"):
        runner.submit_call(os._exit, 3).result()
    with pytest.raises(UsageError, match="unknown key"):
        runner.submit(toy(nonsense=1)).result()


def test_stopping_saves_seeds_and_kills_calls_with_their_children(project, tmp_path, monkeypatch):
    monkeypatch.chdir(project)
    brake, pid_file = Brake(tmp_path / "brake"), tmp_path / "pid"
    script = f"echo $$ > {pid_file}.new; mv {pid_file}.new {pid_file}; exec sleep 600"
    with pytest.raises(KeyboardInterrupt), Runner(None, jobs=2) as runner:
        call = runner.submit_call(subprocess.run, ["sh", "-c", script])
        runs = runner.submit(toy("0-1", "toy:Toy", **brake.settings))
        brake.wait_for(0)
        wait_until(pid_file.exists)
        raise KeyboardInterrupt
    assert isinstance(call.exception(), StoppedError)
    begun, queued = runs.result()
    assert (begun.status, queued.status, queued.env_steps) == ("interrupted", "interrupted", 0)
    assert begun.env_steps == brake.marks(0)[-1][0]
    wait_until(lambda: has_ended(int(pid_file.read_text())))


def test_code_that_is_edited_under_a_run_is_not_mixed_into_it(tmp_path):
    brake = Brake(tmp_path / "brake")
    with Runner(None, start=write_project(tmp_path / "project")) as runner:
        future = runner.submit(toy(**brake.settings))
        worker = brake.wait_for(0)
        edit(tmp_path / "project/toy.py", "GAIN = 1.0", "GAIN = 20.0")
        os.kill(worker, signal.SIGKILL)
        brake.release()
    (run,) = future.result()
    assert run.status == "failed"
    assert "toy.py, which was edited after the code was recorded" in run.error


def bundle(folder, files, roots=(".",)):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return Code(folder, tuple(roots), differing=frozenset({"odd.py"}))


def test_each_bundle_runs_its_own_code_even_a_revision_of_the_harness(runner, tmp_path):
    doubled = TOY_SOURCE.replace("GAIN = 1.0", "GAIN = float(Path('gain.txt').read_text())")
    broken_harness = {"src/rlharness_core/__init__.py": "raise SystemExit('the old harness')"}
    base = bundle(tmp_path / "a", {"src/toy.py": TOY_SOURCE, **broken_harness}, ["src"])
    head = bundle(tmp_path / "b", {"toy.py": doubled, "gain.txt": "2"})
    futures = [runner.submit(toy(total_env_steps=900), code=code) for code in (base, head, base)]
    runs = [future.result()[0] for future in futures]
    assert [round(run.eval_return / 3) for run in runs] == [1, 2, 1]
    assert [run.sources["toy"] for run in runs] == ["src/toy.py", "toy.py", "src/toy.py"]


@pytest.mark.parametrize("late", [False, True])
def test_a_module_from_the_working_tree_fails_a_bundles_job(runner, project, tmp_path, late):
    """As an editable install would, the bundle's trainer reaches into today's project."""
    leak = f"import sys; sys.path.append({str(project)!r}); import odd"
    source = TOY_SOURCE.replace("config = self.config\n", f"config = self.config; {leak}\n")
    future = runner.submit(
        toy(), code=bundle(tmp_path, {"toy.py": source if late else f"{TOY_SOURCE}\n{leak}"})
    )
    message = future.result()[0].error if late else str(future.exception())
    assert "ran odd.py from the working tree" in message


def test_with_a_gpu_it_is_recorded_and_torch_is_deterministic(project, tmp_path, monkeypatch):
    """A script stands in for nvidia-smi."""
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA H100 80GB HBM3, 550.54.15'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    question = "__import__('torch').are_deterministic_algorithms_enabled()"
    with Runner(None, jobs=1, start=project) as runner:
        platform = runner.submit(toy()).result()[0].history.provenance.platform
        assert runner.submit_call(eval, question, {}).result()
    assert (platform["gpu"], platform["gpu_driver"]) == ("NVIDIA H100 80GB HBM3", "550.54.15")


def test_another_interpreter_needs_no_rlharness(runner, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    for installed in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / installed.name).symlink_to(installed)
    (run,) = runner.submit(toy(), python=str(tmp_path / "env/bin/python")).result()
    assert as_by_hand(run)
    assert run.history.provenance.packages == {"numpy": np.__version__}
    with pytest.raises(UsageError, match="cannot start"):
        runner.resolve(toy(), python=str(tmp_path / "nowhere"))
