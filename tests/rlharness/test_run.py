import contextlib
import json
import os
import pty
import signal
import socket
import subprocess
import termios
import urllib.request
from pathlib import Path

import psutil
import pytest
import torch

import rlharness
from rlharness._cli.main import main
from rlharness_core.tracking.store import open_store
from rlharness_core.tracking.tracker import import_mlflow
from tests.support import commit, edit, git
from tests.toy_project import (
    as_by_hand,
    by_hand,
    free_port,
    has_ended,
    kill_tree,
    started,
    wait_until,
    write_project,
)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(write_project(tmp_path / "project"))
    return tmp_path / "project"


def command(capfd, *words):
    """The exit code, stdout and stderr of a command in this process."""
    code = main(list(map(str, words)))
    return code, *capfd.readouterr()


def test_each_seed_is_an_mlflow_run_with_config_metrics_and_provenance(project, capfd):
    head = commit(project, {".gitignore": "__pycache__/\n"})
    edit(project / "toy.py", "import os", "import os  # not committed")
    status = git(project, "status", "--porcelain")
    words = ("toy.toml", "--seeds", "0-1", "--name", "mine", "--set", "n_epochs=2")

    code, out, err = command(capfd, "run", *words, "total_env_steps=5000", "--json")

    answer = json.loads(out)
    assert (code, answer["config"]["actor_epochs"]) == (0, 2)
    assert "n_epochs is read as actor_epochs" in err
    assert "updates    500" in err
    store = open_store()
    client = import_mlflow().MlflowClient(store.tracker.uri)
    for seed, (run, history) in enumerate(
        zip(answer["runs"], store.load_group("mine").runs, strict=True)
    ):
        fingerprint, returns = by_hand(seed, actor_epochs=2, total_env_steps=5000)
        assert (run["seed"], run["status"], run["env_steps"]) == (seed, "finished", 5000)
        assert (run["fingerprint"], run["eval_return"]) == (fingerprint, pytest.approx(returns[-1]))
        assert history.curves["episode_return"].values.tolist() == returns
        assert len(history.curves["loss[a=1]"].values) == 500
        assert history.provenance.commit == head
        assert "+import os  # not committed" in history.provenance.diff
        assert history.provenance.packages["torch"] == torch.__version__
        assert history.provenance.platform["threads"] == "1"
        stored = client.get_run(run["run_id"])
        assert client.get_experiment(stored.info.experiment_id).name == "mine"
        assert (stored.info.status, stored.data.params["actor_epochs"]) == ("FINISHED", "2")
        points = client.get_metric_history(run["run_id"], "episode_return")
        assert [(point.step, point.value) for point in points][-1] == (5000, returns[-1])
        assert stored.data.metrics["env_steps_per_second"] > 0
        assert json.loads(Path(run["checkpoint"]).read_text())["state"]["env_steps"] == 5000
    assert git(project, "status", "--porcelain") == status
    assert list(project.glob(".rlharness/outbox/*/*/")) == []

    code, out, _ = command(capfd, "list")
    assert (code, out.splitlines()[0]) == (0, "mine: 2 finished")
    listed = json.loads(command(capfd, "list", "mine", "--json")[1])["runs"]
    assert {run["run_id"] for run in listed} == {run["run_id"] for run in answer["runs"]}
    assert all(run["run_id"] in out for run in listed)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "toy.toml", "--set", "learning_rat=1"], "did you mean learning_rate?"),
        (["run", "toy.toml", "--set", "trainer=broken:Toy"], "SyntaxError"),
        (["run", "toy.toml", "--set", "trainer=dies:Toy"], "exited with code 9"),
        (["run", "toy.toml", "--jobs", "0"], "--jobs must be at least 1"),
        (["run", "ppo-cartpole", "--set", "env=Cartpole-v1"], "did you mean CartPole-v1?"),
        (["resume", "abc"], "nothing is stored"),
        (["reproduce", "abc"], "nothing is stored"),
    ],
)
def test_bad_input_is_one_line_and_stores_nothing(project, capfd, words, message):
    (project / "broken.py").write_text("def (")
    (project / "dies.py").write_text("import os; os._exit(9)")
    code, out, err = command(capfd, *words)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not (project / ".rlharness").exists()


def test_a_dry_run_prints_the_plan_and_stores_nothing(project, capfd):
    code, out, _ = command(capfd, "run", "toy.toml", "--dry-run", "--set", "total_env_steps=12345")
    assert code == 0
    assert "updates    1,235" in out
    assert rlharness.list_runs() == ()
    assert not (project / ".rlharness").exists()


@pytest.mark.parametrize(
    ("fault", "status", "exit_code"), [("raise", "failed", 2), ("nan", "diverged", 1)]
)
def test_a_bad_seed_sets_the_exit_code(project, capfd, fault, status, exit_code):
    code, out, err = command(
        capfd, "run", "toy.toml", "--seeds=0-1", f"--set=fault={fault}", "--jobs=1"
    )
    assert (code, out[:25]) == (exit_code, "toy: 1 of 2 runs finished"), err
    assert f"seed 0 {status}: " in out
    assert ('raise RuntimeError("the toy broke")' in err) == (fault == "raise")
    assert [run.status for run in open_store().load_group("toy").runs] == [status, "finished"]


def test_a_name_that_is_used_again_stands_for_its_newest_variant(project):
    def run(seeds, **settings):
        return [
            r.run_id for r in rlharness.run("toy.toml", seeds=seeds, settings=settings, jobs=1).runs
        ]

    def group():
        return [history.run_id for history in open_store().load_group("toy").runs]

    run("5", learning_rate=0.5)
    first, second, elsewhere = run("0-1"), run("1-2"), run("0", env="Other")
    assert group() == [first[0], *second, *elsewhere]
    edit(project / "toy.py", "GAIN = 1.0", "GAIN = 10.0")
    assert [*run("7"), *elsewhere] == group()


def test_a_list_of_environments_trains_each_seed_in_each(project):
    (project / "toy.toml").write_text('trainer = "toy:StackedToy"\nenv = ["A", "B"]\n')
    for envs, expected in (((), "AABB"), (["C"], "CC")):
        runs = rlharness.run("toy.toml", seeds="0-1", envs=envs, jobs=1).runs
        assert "".join(run.history.config["env"] for run in runs) == expected
    assert len(open_store().load_group("toy").runs) == 6


def test_modules_are_found_beside_the_file_and_in_a_source_root(tmp_path, monkeypatch):
    write_project(tmp_path / "src")
    (tmp_path / "experiments").mkdir()
    (tmp_path / "experiments/mine.py").write_text("from toy import Toy")
    (tmp_path / "experiments/a.yaml").write_text("trainer: mine.py:Toy")
    monkeypatch.chdir(tmp_path)
    assert as_by_hand(rlharness.run("experiments/a.yaml").runs[0])


def test_a_kill_in_the_first_start_and_two_commands_at_once_leave_a_working_store(
    project, tmp_path
):
    cold = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    with started(project, "run", "toy.toml", env=cold) as first:
        wait_until(
            lambda: any(path.stat().st_size for path in project.glob(".rlharness/draft*.db"))
        )
        kill_tree(first)
    assert not (project / ".rlharness/mlflow.db").exists()

    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    with (
        started(project, "run", "toy.toml", "--seeds=1", env=cold) as one,
        started(project, "run", "toy.toml", "--seeds=2", env=cold, stderr=terminal) as other,
    ):
        os.close(terminal)
        drawn = b""
        with contextlib.suppress(OSError), os.fdopen(screen, "rb", buffering=0) as stream:
            while chunk := stream.read(1024):
                drawn += chunk
        plain = one.communicate()[1]
        assert (one.returncode, other.wait()) == (0, 0)
    assert (b"%|" in drawn, "%|" in plain) == (True, False)
    assert [(run.seed, run.status) for run in open_store().load_group("toy").runs] == [
        (1, "finished"),
        (2, "finished"),
    ]
    assert list(project.glob(".rlharness/draft*")) == []


def test_ui_serves_the_store_on_loopback_until_it_is_stopped(project):
    (run,) = rlharness.run("toy.toml").runs
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(rlharness.UsageError, match="taken"),
    ):
        rlharness.ui(port=taken.getsockname()[1])
    port = free_port()
    with started(project, "ui", "--port", port, stdout=subprocess.DEVNULL) as ui:
        assert f"http://127.0.0.1:{port}" in ui.stderr.readline()
        url = f"http://127.0.0.1:{port}/get-artifact?path=outcome.json&run_uuid={run.run_id}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert json.load(direct.open(url))["fingerprint"] == run.fingerprint
        servers = psutil.Process(ui.pid).children(recursive=True)
        listening = {c.laddr for s in servers for c in s.net_connections() if c.status == "LISTEN"}
        assert listening == {("127.0.0.1", port)}
        ui.send_signal(signal.SIGTERM)
        assert ui.wait() == 0
        wait_until(lambda: all(has_ended(server.pid) for server in servers))


def test_ppo_cartpole_learns_and_a_seed_repeats_in_any_group(project):
    together = rlharness.run("ppo-cartpole", seeds="0-7", jobs=1)
    assert together.config["total_env_steps"] <= 100_000
    assert max(run.env_steps for run in together.runs) <= 100_000
    assert together.config["critic_epochs"] == together.config["actor_epochs"]
    assert sum(run.eval_return for run in together.runs) / 8 >= 490
    (alone,) = rlharness.run("ppo-cartpole", seeds="5").runs
    assert (alone.fingerprint, alone.eval_return) == (
        together.runs[5].fingerprint,
        together.runs[5].eval_return,
    )
    assert len({run.fingerprint for run in together.runs}) == 8
    assert torch.load(alone.checkpoint, weights_only=True)["state"]["parameters"]
