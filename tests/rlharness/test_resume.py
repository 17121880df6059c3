import contextlib
import json
import os
import re
import resource
import select
import signal
import socket
import socketserver
import sys
import threading
import tracemalloc
from pathlib import Path

import pytest

import rlharness
from rlharness_core.running.runner import Runner
from rlharness_core.tracking import outbox, recorder
from rlharness_core.tracking.store import open_store
from rlharness_core.tracking.tracker import (
    StoreError,
    StoreRefusalError,
    Tracker,
    import_mlflow,
)
from tests.support import commit, edit
from tests.toy_project import (
    SLOW_ENV_STEPS,
    Brake,
    as_by_hand,
    has_ended,
    has_its_policy,
    kill_tree,
    mlflow_server,
    started,
    toy,
    wait_until,
    write_project,
)
from tests.toy_trainer import LargeToy


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(write_project(tmp_path / "project"))
    return tmp_path / "project"


@pytest.fixture
def brake(tmp_path):
    return Brake(tmp_path / "brake")


def undisturbed(runs):
    return len(runs) > 0 and all(as_by_hand(run, total_env_steps=SLOW_ENV_STEPS) for run in runs)


def interrupt(brake, seeds="0", **settings):
    """Runs that were stopped part of the way, without the cost of a command."""
    with Runner(open_store(), jobs=1) as runner:
        future = runner.submit(toy(seeds, **brake.settings, **settings), group="toy")
        brake.wait_for(0)
        runner.stop()
    brake.release()
    return future.result()


def points_in_mlflow(client, run_id):
    return [(p.step, p.value) for p in client.get_metric_history(run_id, "episode_return")]


@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM", "kill -9", "kill -9 of everything"])
def test_a_stopped_run_goes_on_exactly(project, brake, how):
    client = import_mlflow().MlflowClient(open_store().tracker.uri)
    words = ("run", "toy.toml", "--seeds=0-1", "--jobs=1", *brake.flags)
    with started(project, *words, start_new_session=True) as driver:
        worker = brake.wait_for(1)
        run_ids = [run.run_id for run in rlharness.list_runs("toy")]
        wait_until(lambda: len(list(project.glob(".rlharness/outbox/*/*/*.snapshot"))) == 2)
        with pytest.raises(rlharness.UsageError, match="still running"):
            rlharness.resume("toy")
        if how == "kill -9":
            os.killpg(driver.pid, signal.SIGKILL)
            # MLflow's own view is put right without any further command.
            wait_until(lambda: {client.get_run(i).info.status for i in run_ids} == {"KILLED"})
        elif how == "kill -9 of everything":
            kill_tree(driver)
        else:
            os.killpg(driver.pid, signal.SIGINT if how == "Ctrl-C" else signal.SIGTERM)
            assert "go on with: rlharness resume toy" in driver.communicate()[1]
            assert driver.returncode == 130
        wait_until(lambda: has_ended(worker))
    stopped = rlharness.list_runs("toy")
    assert [(run.status, run.env_steps > 0) for run in stopped] == [("interrupted", True)] * 2
    brake.release()

    (one,) = rlharness.resume(run_ids[0]).runs
    assert sorted(run.status for run in rlharness.list_runs("toy")) == ["finished", "interrupted"]
    resumed = rlharness.resume("toy").runs

    assert undisturbed([one, *resumed])
    assert {run.run_id for run in resumed} == set(run_ids)
    if how == "kill -9":
        plain = rlharness.run("toy.toml", seeds="0-1", settings=brake.settings, jobs=1).runs[0]
        assert points_in_mlflow(client, resumed[0].run_id) == points_in_mlflow(client, plain.run_id)


def test_a_large_checkpoint_survives_a_kill_and_never_enters_the_drivers_memory(project, brake):
    words = ("run", "toy.toml", "--set=trainer=toy:LargeToy", *brake.flags)
    with started(project, *words) as driver:
        wait_until(lambda: list(project.glob(".rlharness/outbox/*/*/*.snapshot")))
        kill_tree(driver)
    (stopped,) = rlharness.list_runs("toy")
    assert (stopped.status, stopped.env_steps > 0) == ("interrupted", True)
    brake.release()

    tracemalloc.start()
    try:
        (run,) = rlharness.resume("toy").runs
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak_bytes < LargeToy.BALLAST_BYTES < Path(run.checkpoint).stat().st_size
    assert undisturbed([run])
    assert has_its_policy(run)
    assert rlharness.resume("toy").runs[0].policy == run.policy
    assert not list(project.glob(".rlharness/outbox/**/*.files"))


def test_resume_uses_the_recorded_code_and_the_checkpoint(project, brake, capfd):
    commit(project)
    (stopped,) = interrupt(brake)
    edit(project / "toy.py", "GAIN = 1.0", "GAIN = 20.0")
    assert undisturbed(rlharness.resume(stopped.run_id).runs)
    assert f"going on from env step {stopped.env_steps:,}" in capfd.readouterr().err
    assert rlharness.resume("toy").notes == ("nothing was left to do",)


def test_reuse_goes_on_with_its_own_seeds_and_copies_those_of_other_groups(project, brake):
    def submit(seeds, group, reuse):
        with Runner(open_store(), jobs=1) as runner:
            return runner.submit(toy(seeds, **brake.settings), group=group, reuse=reuse).result()

    (stopped,) = interrupt(brake)
    resumed, new = submit("0-1", "toy", "group")
    assert (resumed.run_id, resumed.reused, new.reused) == (stopped.run_id, False, False)
    (copy,) = submit("1", "other", "store")
    assert (copy.reused, copy.run_id != new.run_id) == (True, True)
    assert undisturbed([resumed, new, copy, *rlharness.resume("other").runs])
    edit(project / "toy.py", "GAIN = 1.0", "GAIN = 20.0")
    assert not submit("1", "third", "store")[0].reused


def test_a_resume_that_cannot_be_exact_says_so(project, brake):
    interrupt(brake, exact=False)
    edit(project / "toy.py", "import os", "import os  # outside git")
    result = rlharness.resume("toy")
    assert "toy.py has changed" in result.notes[0]
    assert "could not be restored exactly" in result.notes[1]
    again = rlharness.reproduce(result.runs[0].run_id)
    assert (again.identical, again.notes) == (
        False,
        ("the run was resumed from a state that was not exact",),
    )


def test_a_failed_run_goes_on_once_its_cause_is_gone(project):
    edit(project / "toy.py", 'if "raise" in config.fault:', 'if Path("broken").exists():')
    (project / "broken").touch()
    (failed,) = rlharness.run("toy.toml", settings={"checkpoint_every_seconds": 0}).runs
    (project / "broken").unlink()
    assert (failed.status, failed.env_steps) == ("failed", 90)
    assert as_by_hand(rlharness.resume(failed.run_id).runs[0])
    assert rlharness.list_runs("toy")[0].error is None


def test_seeds_whose_runs_were_still_being_made_are_not_lost(project, monkeypatch):
    upload, uploads = Tracker.upload, []

    def fail_from_the_second(self, *arguments):
        uploads.append(upload(self, *arguments) if not uploads else 1 / 0)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Tracker, "upload", fail_from_the_second)
        rlharness.run("toy.toml", seeds="0-3")
    resumed = rlharness.resume("toy", jobs=1).runs
    assert [(run.seed, as_by_hand(run)) for run in resumed] == [(seed, True) for seed in range(4)]
    assert len(rlharness.list_runs()) == 4


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process, as only Linux can")
def test_a_full_disk_loses_no_finished_work(project, brake):
    """A file size limit of 0 fails every write of the driver: checkpoints, SQLite and all."""
    with started(project, "run", "toy.toml", "--json", *brake.flags) as driver:
        brake.wait_for(0)
        limits = resource.prlimit(driver.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(driver.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
        brake.release()
        assert any("waiting for disk space" in line for line in driver.stderr)
        resource.prlimit(driver.pid, resource.RLIMIT_FSIZE, limits)
        (run,) = json.loads(driver.communicate()[0])["runs"]
    assert (driver.returncode, run["status"]) == (0, "finished")
    result = rlharness.resume(run["run_id"])
    assert undisturbed(result.runs)
    assert result.notes == ("nothing was left to do",)


def fill_disk(monkeypatch, *folders):
    """From now on checkpoints under these folders, and MLflow's files, find no space."""
    write = outbox._write_atomically

    def full(*arguments):
        raise OSError(28, "No space left on device")

    def write_elsewhere(path, files):
        (full if any(path.is_relative_to(folder) for folder in folders) else write)(path, files)

    monkeypatch.setattr(outbox, "_write_atomically", write_elsewhere)
    monkeypatch.setattr(Tracker, "upload", full)
    monkeypatch.setattr(recorder, "WAIT_FOR_SPACE_SECONDS", 0)


@pytest.mark.parametrize("everywhere", [False, True])
def test_a_disk_that_stays_full_costs_at_most_the_last_checkpoint(
    project, brake, monkeypatch, capfd, everywhere
):
    with monkeypatch.context() as patch:
        runner = Runner(open_store(), jobs=1)
        runner.submit(toy(**brake.settings), group="toy")
        wait_until(lambda: list(project.glob(".rlharness/outbox/*/*/*.snapshot")))
        fill_disk(patch, project.anchor if everywhere else project)
        brake.release()
        if everywhere:
            with pytest.raises(StoreError, match=r"disk is full.*resume"), runner:
                pass
        else:
            with runner:
                pass
        assert rlharness.list_runs("toy")[0].status == ("interrupted" if everywhere else "finished")
        if not everywhere:
            folder = re.search(r"results are kept in (\S+?),? and", capfd.readouterr().err)[1]
            assert "rescue" in folder and list(Path(folder).glob("*.snapshot"))
            with pytest.raises(OSError, match="No space"):
                open_store().load_group("toy")
    (stored,) = rlharness.list_runs("toy")
    assert (stored.status, stored.env_steps > 0) == (
        "interrupted" if everywhere else "finished",
        True,
    )
    assert undisturbed(rlharness.resume("toy").runs)


class Line:
    """A connection to a server that can be cut and mended, for less than a restart costs."""

    def __init__(self, server_port):
        self.up = False
        line = self

        class Forward(socketserver.BaseRequestHandler):
            def handle(self):
                with (
                    contextlib.suppress(OSError),
                    socket.create_connection(("127.0.0.1", server_port)) as far,
                ):
                    other_end = {self.request: far, far: self.request}
                    while line.up:
                        for end in select.select(list(other_end), [], [], 0.1)[0]:
                            if not (data := end.recv(65536)) or not line.up:
                                return
                            other_end[end].sendall(data)

        self.listener = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward)
        self.url = f"http://127.0.0.1:{self.listener.server_address[1]}"
        threading.Thread(target=self.listener.serve_forever, daemon=True).start()


@pytest.fixture
def server(tmp_path, monkeypatch):
    with mlflow_server(tmp_path) as port:
        line = Line(port)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", line.url)
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "120")
        yield line
        line.up = False
        line.listener.shutdown()
        line.listener.server_close()


def test_a_server_is_used_and_its_outage_loses_nothing(project, brake, server, tmp_path, capfd):
    with pytest.raises(StoreError, match=f"{server.url}: it does not answer"):
        rlharness.run("toy.toml")
    server.up = True
    assert rlharness.ui() == server.url
    with Runner(open_store(), jobs=1) as runner:
        future = runner.submit(toy("0-1", **brake.settings), group="toy")
        brake.wait_for(1)
        server.up = False
        brake.release()
    assert undisturbed(future.result())
    assert "the next rlharness command in this project will store them" in capfd.readouterr().err

    server.up = True
    stored = rlharness.resume("toy")

    assert undisturbed(stored.runs)
    assert stored.notes == ("nothing was left to do",)
    assert rlharness.reproduce(stored.runs[1].run_id).identical
    assert len(list(tmp_path.glob("files/**/checkpoint.json"))) == 2
    assert not (project / ".rlharness/mlflow.db").exists()
    assert len(rlharness.list_runs(stored.runs[0].run_id[:8])) == 1
    with pytest.raises(StoreRefusalError):
        open_store().tracker.log(stored.runs[0].run_id, params={"seed": "another"})
