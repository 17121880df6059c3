"""A real scheduler with two worker processes on loopback, each in an empty folder of its own."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import distributed
import psutil
import pytest

import rlharness
from rlharness_core.records.errors import UsageError
from rlharness_core.running import cluster as cluster_module
from rlharness_core.running.runner import Runner
from rlharness_core.tracking.store import open_store
from tests.support import commit, edit
from tests.toy_project import (
    SLOW_ENV_STEPS,
    Brake,
    as_by_hand,
    free_port,
    has_ended,
    has_its_policy,
    is_listening,
    kill_tree,
    started,
    toy,
    wait_until,
    write_project,
)

DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ("--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0")
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


class Cluster:
    def __init__(self, stack, folders):
        self._stack, self._folders = stack, folders
        self.address, self.workers = None, []

    def stop(self):
        """Kill the scheduler, and then the workers."""
        kill_tree(self._scheduler)
        self._stack.close()
        self.address = None

    def _start(self, *words):
        folder = self._folders.mktemp("machine")
        env = {**os.environ, "TMPDIR": str(folder)}
        return self._stack.enter_context(
            started(folder, *words, *LOOPBACK, command=DASK, env=env, **QUIET)
        )

    def fill(self):
        """Start whatever is not running, and return the address."""
        if self.address is None:
            port = free_port()
            self.address = f"tcp://127.0.0.1:{port}"
            self._scheduler = self._start("scheduler", f"--port={port}")
            wait_until(lambda: is_listening(port))
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < 2:
            self.workers.append(self._start("worker", self.address, "--nthreads=1", "--no-nanny"))
        with Runner(None, cluster=self.address) as runner:
            wait_until(lambda: runner.workers == 2)
        return self.address


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Cluster(stack, tmp_path_factory)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(write_project(tmp_path / "project"))
    return tmp_path / "project"


def test_the_users_code_and_named_files_are_shipped(project, cluster):
    edit(
        project / "toy.py",
        "return Echo()",
        "assert Path(config.env).read_text() == 'map'; return Echo()",
    )
    commit(project, {".gitignore": "*.map"})
    (project / "level.map").write_text("map")
    with Runner(None, cluster=cluster.fill()) as runner:
        future = runner.submit(toy("0-3", env="level.map", fault="raise"))
        runner.resolve(toy("0-3", env="level.map", fault="raise"))
        (project / "toy.py").unlink()
        failed, *others = future.result()
        assert runner.submit_call(os.getcwd).result() != str(project)
        with pytest.raises(UsageError, match="unknown key"):
            runner.resolve(toy(env="level.map", nonsense=1))
    assert "the toy broke" in failed.error
    assert [as_by_hand(run) for run in others] == [True] * 3


def test_all_that_a_command_writes_comes_back_and_an_untracked_input_is_named(project, cluster):
    script = """\
import os, sys
open(sys.argv[1] + "/large", "w").truncate(5_000_000)
open("beside", "w").write(str(os.path.exists(sys.argv[2] + ".yaml")))
"""
    commit(project, {"train.py": script})
    (project / "untracked.yaml").touch()
    fine, failed = rlharness.run(
        command=[sys.executable, "train.py", "{out}", "{env}"],
        envs=["none", "untracked"],
        cluster=cluster.fill(),
    ).runs
    assert Path(fine.out, "large").stat().st_size == 5_000_000
    assert Path(fine.out, "working-folder/beside").read_text() == "False"
    assert "looked for untracked.yaml, which is untracked and so was not sent" in failed.error


def test_large_files_travel_to_and_from_the_cluster(project, cluster, tmp_path):
    stop_at = tmp_path / "stop-at"
    stop_at.write_text("30")
    fault = f"assert self.env_steps != int(Path({str(stop_at)!r}).read_text())"
    edit(
        project / "toy.py",
        "for _ in range(config.actor_",
        f"{fault}\n        for _ in range(config.actor_",
    )
    experiment = toy(trainer="toy:LargeToy", checkpoint_every_seconds=0, total_env_steps=40)
    with Runner(open_store(), cluster=cluster.fill()) as runner:
        (failed,) = runner.submit(experiment, group="large").result()
    assert failed.status == "failed"

    stop_at.write_text("10")  # Now it can only end by going on from its checkpoint.
    (run,) = rlharness.resume("large", cluster=cluster.fill()).runs

    assert as_by_hand(run, total_env_steps=40)
    assert has_its_policy(run)


def test_ppo_has_the_same_fingerprints_on_the_cluster(project, cluster):
    def fingerprints(seeds, **where):
        settings = {"total_env_steps": 1024, "eval_episodes": 2}
        runs = rlharness.run("ppo-benchmark", seeds=seeds, settings=settings, **where).runs
        return {run.seed: (run.status, run.fingerprint, run.eval_return) for run in runs}

    remote = fingerprints("2,0,1", cluster=cluster.fill())
    assert remote == fingerprints("0-2", jobs=1)
    assert {status for status, _, _ in remote.values()} == {"finished"}


def test_stopping_brings_a_checkpoint_home(project, cluster, tmp_path):
    brake = Brake(tmp_path / "brake")
    with Runner(None, cluster=cluster.fill()) as runner:
        future = runner.submit(toy(**{**brake.settings, "checkpoint_every_seconds": 1000}))
        brake.wait_for(0)
        runner.stop()
    (run,) = future.result()
    assert (run.status, run.env_steps) == ("interrupted", brake.marks(0)[-1][0])


def test_a_killed_worker_costs_only_its_own_work_since_the_checkpoint(project, cluster, tmp_path):
    brake = Brake(tmp_path / "brake")
    with Runner(None, cluster=cluster.fill()) as runner:
        heard = []
        hit = runner.submit(toy("0-1", **brake.settings), spread=False, on_progress=heard.append)
        spared = runner.submit(toy("2-3", **brake.settings), spread=False)
        wait_until(lambda: sum(heard) >= 2 * 400)
        victim, bystander = brake.wait_for(0), brake.wait_for(3)
        pids = [worker.pid for worker in cluster.workers]
        (dask_worker,) = [p for p in psutil.Process(victim).parents() if p.pid in pids]
        dask_worker.kill()
        wait_until(lambda: has_ended(victim))
        cluster.fill()
        redone = wait_until(lambda: [steps for steps, pid in brake.marks(0) if pid != victim])
        assert redone[0] > 100
        assert {pid for _, pid in brake.marks(3)} == {bystander}
        brake.release()
    runs = hit.result() + spared.result()
    assert [as_by_hand(run, total_env_steps=SLOW_ENV_STEPS) for run in runs] == [True] * 4


def test_a_command_gets_its_checkout_and_its_files_come_back(project, cluster):
    script = (
        "import pathlib, subprocess, sys\n"
        "open(sys.argv[1] + '/log.csv', 'w').write(f'step,reward\\n1,0\\n2,{sys.argv[2]}\\n')\n"
        "pathlib.Path(sys.argv[1], 'head').write_bytes(subprocess.check_output(sys.argv[3:]))\n"
    )
    head = commit(project, {"train.py": script})
    command = [sys.executable, "train.py", "{out}", "{seed}", "git", "rev-parse", "HEAD"]
    runs = rlharness.run(command=command, seeds="3-4", cluster=cluster.fill()).runs
    assert [run.history.curves["episode_return"].values[-1] for run in runs] == [3, 4]
    assert Path(runs[0].out, "head").read_text().strip() == head
    assert rlharness.run(command=command, seeds="3", cluster=cluster.address).runs[0].reused


def test_the_workers_drop_the_job_of_a_driver_that_was_killed(project, cluster, tmp_path):
    brake = Brake(tmp_path / "brake")
    with started(project, "run", "toy.toml", "--cluster", cluster.fill(), *brake.flags) as driver:
        brake.wait_for(0)
        kill_tree(driver)
    with distributed.Client(cluster.address, set_as_default=False) as client:
        wait_until(lambda: not any(client.run(lambda: len(cluster_module._pool._busy)).values()))
    assert brake.marks(0)[-1][0] < SLOW_ENV_STEPS


def test_a_lost_scheduler_leaves_runs_that_resume(project, cluster, tmp_path):
    brake = Brake(tmp_path / "brake")
    with Runner(open_store(), cluster=cluster.fill()) as runner:
        future = runner.submit(toy("0-3", **brake.settings), group="toy")
        brake.wait_for(0, 600)
        cluster.stop()
    assert {run.status for run in future.result()} == {"failed"}
    brake.release()
    resumed = rlharness.resume("toy").runs
    assert [as_by_hand(run, total_env_steps=SLOW_ENV_STEPS) for run in resumed] == [True] * 4


def test_an_address_where_nothing_answers_is_refused(monkeypatch):
    monkeypatch.setattr(cluster_module, "CONNECT_SECONDS", 0.5)
    with pytest.raises(UsageError, match="cannot reach a Dask scheduler"):
        Runner(None, cluster=f"tcp://127.0.0.1:{free_port()}")
