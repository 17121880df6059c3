"""No hidden run reaches a tracker, and no secret the store, a report, a server or a worker."""

import gzip
import http.server
import os
import subprocess
import sys
import threading
import zlib

import pytest

import rlharness
from rlharness._cli.main import main
from rlharness_core.running.shipping import ImportPaths, bundle_of, working_tree
from rlharness_core.tracking.store import open_store
from rlharness_core.tracking.tracker import Tracker
from tests.support import cli, commit, edit, git
from tests.toy_project import mlflow_server, started, wait_until, write_project

TRAIN = """\
import sys, torch
weight = torch.ones(2, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    (weight**2).sum().backward()
    optimizer.step()
"""
TRACKERS = {
    "mlflow": """
import mlflow
mlflow.set_tracking_uri("{mlflow}")
mlflow.set_experiment("theirs")
with mlflow.start_run() as run:
    mlflow.log_metric("loss", 1.0)
    mlflow.log_artifact("train.py")
mlflow.MlflowClient("{mlflow}", "{mlflow}").create_registered_model("policy")
""",
    "wandb": """
import wandb
wandb.login(key="0" * 40, host="{other}", verify=True)
wandb.init(project="theirs", mode="online").log({{"loss": 1.0}})
wandb.finish()
""",
    "hub": """
import huggingface_hub as hub
repository = hub.create_repo("policy", token="none").repo_id
hub.upload_file(path_or_fileobj="train.py", path_in_repo="a", repo_id=repository)
hub.HfApi().upload_folder(folder_path=".", repo_id=repository, run_as_future=True).result()
try:
    hub.delete_repo(repository, token="none")
except PermissionError:
    pass
""",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with mlflow_server(folder := tmp_path_factory.mktemp("server")) as port:
        yield f"127.0.0.1:{port}", folder


@pytest.fixture
def other_service():
    """The URL of a server that refuses everything, and the requests that it has had."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def parse_request(self):
            requests.append(self.raw_requestline)
            return super().parse_request()

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{service.server_port}", requests
        service.shutdown()


def test_a_changed_check_sends_nothing(tmp_path, monkeypatch, server, other_service):
    (url, requests), mlflow = other_service, f"http://{server[0]}"
    parts = {name: part.format(mlflow=mlflow, other=url) for name, part in TRACKERS.items()}
    commit(project := tmp_path / "project", {"train.py": "".join([TRAIN, *parts.values()])})
    edit(project / "train.py", "lr=0.1", "lr=0.2")
    for name in ("WANDB_BASE_URL", "HF_ENDPOINT"):
        monkeypatch.setenv(name, url)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("HF_HUB_OFFLINE")
    tracker = Tracker(mlflow)

    result = rlharness.check(command=[sys.executable, "train.py"], folder=project, cause_seconds=0)

    assert result.verdict == "changed", result.output
    assert (requests, "theirs" in tracker.experiments().values()) == ([], False)
    # By themselves, the same lines do get through.
    subprocess.run([sys.executable, "-c", parts["mlflow"]], cwd=project, check=True)
    assert "theirs" in tracker.experiments().values()
    for name in ("wandb", "hub"):
        requests.clear()
        with started(project, "-c", parts[name], command=[sys.executable]):
            wait_until(lambda: requests)


def everything_in(*folders):
    contents = [path.read_bytes() for f in folders for path in f.rglob("*") if path.is_file()]
    return b"".join(gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data for data in contents)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Each place has a secret of its own, and the script prints all that it can find."""
    tells = """\
import os, pathlib
found = [p.read_text() for p in map(pathlib.Path, (".env", "credentials.json")) if p.exists()]
print(sys.argv, os.environ["HF_TOKEN"], found)
"""
    folder = write_project(tmp_path / "project")
    commit(folder, {"train.py": TRAIN + tells, ".netrc": "old", ".gitignore": "__pycache__/\n"})
    git(folder, "remote", "add", "origin", "https://me:SECRET@remote@example.invalid/a.git")
    (folder / ".netrc").write_text("password SECRETtracked")
    (folder / ".env").write_text("WANDB_API_KEY=SECRETdotenv\n")
    (folder / "credentials.json").write_text('{"api_key": "SECRETjson"}')
    (folder / ".aws").mkdir()
    (folder / ".aws/keys.py").write_text("KEY = 'SECRETfolder'")
    monkeypatch.setenv("HF_TOKEN", "SECRETvariable")
    monkeypatch.chdir(folder)
    return folder


LOGS = """\
import sys
print(sys.argv)
open(sys.argv[1] + "/log.csv", "w").write(f"step,reward\\n1,{len(sys.argv[-1])}\\n")
"""
COMMAND = [sys.executable, "train.py", "{seed}", "--hub-token", "SECRETflag", "--password={word}"]


def test_no_secret_is_stored_shown_or_uploaded(project, server, monkeypatch, capfd):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:p@SECRETuri@{server[0]}")
    words = ["--json", "--set", "word=SECRETsetting", "--", *COMMAND]
    assert main(["run", *words]) == 0
    edit(project / "train.py", "lr=0.1", "lr=0.2")
    assert main(["check", "--report", str(project.parent / "copy/summary.md"), *words]) == 1
    edit(project / "train.py", "print(", "sys.exit(str(sys.argv)); print(")
    assert (main(["check", *words]), main(["run", *words]), main(["list"])) == (2, 2, 0)
    assert main(["run", "--hub-token", "SECRETflag"]) == 2
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:p@SECRETuri@{server[0]}/nothing")
    assert main(["list"]) == 2

    said = "".join(capfd.readouterr())
    kept = everything_in(project / ".rlharness", project.parent / "copy", server[1])
    assert "SECRET" not in said
    assert b"SECRET" not in kept
    assert "<secret:HUB_TOKEN>" in said
    assert b"<secret:WANDB_API_KEY>" in kept
    assert (project / ".rlharness").stat().st_mode & 0o777 == 0o700


def test_a_command_that_needs_its_secret_again_asks_for_it(project):
    commit(project, {"train.py": LOGS, ".gitignore": ".*\n*.json\n"})
    command = [sys.executable, "train.py", "{out}", "--hub-token"]
    (run,) = rlharness.run(command=[*command, "SECRETflag"]).runs
    assert not rlharness.run(command=[*command, "SECRETother"]).runs[0].reused
    refused = cli(project, "reproduce", run.run_id, stdin=subprocess.DEVNULL)
    assert (refused.returncode, "set the variable HUB_TOKEN" in refused.stderr) == (2, True)
    given = cli(project, "reproduce", run.run_id, env={**os.environ, "HUB_TOKEN": "SECRETflag"})
    assert given.stdout.startswith("IDENTICAL"), given.stderr


def test_a_study_stores_no_secret(project):
    (project / "train.py").write_text(LOGS)
    command = [sys.executable, "train.py", "{out}", "{x}", "{seed}", "--token=SECRETflag"]
    table = {"name": "s", "seeds": "0", "held_out_seeds": "5-7", "space": {"x": [1]}}
    result = rlharness.study(table, command=command, settings={"x": 1}, jobs=1)
    assert [trial.state for trial in result.trials] == ["complete"]
    assert "SECRET" not in repr(result)
    assert b"SECRET" not in everything_in(project / ".rlharness")


def test_a_workers_bundle_has_code_and_named_files_only(project):
    (project / "helper.py").write_text("# Untracked code.")
    (project / "level.map").write_text("named")
    bundle = bundle_of(working_tree(project, ImportPaths(".", (".",)), 0), ["level.map"])
    assert b"SECRET" not in zlib.decompress(bundle.archive)
    code = bundle.unpack()
    assert sorted(path.name for path in code.tree.iterdir()) == [
        *(".git", ".gitignore", "helper.py", "level.map", "toy.py", "toy.toml", "train.py")
    ]
    assert git(code.tree, "remote", "get-url", "origin") == "https://example.invalid/a.git\n"
    assert git(code.tree, "status", "--short", "--untracked-files=no") == ""
    assert code.withheld == {"credentials.json"}


def test_delete_takes_only_what_rlharness_stored(project):
    tracker = open_store().tracker
    tracker.set_status(theirs := tracker.create_run("toy", "a colleague's best", {}), "FINISHED")
    (ours,) = rlharness.run("toy.toml").runs
    assert [run.run_id for run in rlharness.delete_runs("toy", yes=True)] == [ours.run_id]
    for name in ("toy", theirs):
        with pytest.raises(rlharness.UsageError, match="another program"):
            rlharness.delete_runs(name, yes=True)
    assert tracker.get(theirs) is not None
