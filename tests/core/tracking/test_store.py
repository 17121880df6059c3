import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import alembic.command
import alembic.script
import numpy as np
import pytest
import sqlalchemy

from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import Curve, Provenance, RunHistory
from rlharness_core.tracking import layout
from rlharness_core.tracking.store import open_store
from rlharness_core.tracking.tracker import Point, StoreError, import_mlflow, mlflow_key

AWKWARD_NAME = "it's \"a\" `name` % _ é' OR '1'='1"


def curve(*values):
    return Curve(np.arange(1, len(values) + 1) * 10, np.array(values, float))


def history(**curves):
    return RunHistory("one", curves or {"episode_return": curve(1, 2)})


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return open_store(tmp_path_factory.mktemp("project"))


@pytest.fixture(scope="module")
def client(store):
    return import_mlflow().MlflowClient(store.tracker.uri)


def test_a_history_comes_back_whole_under_any_name(store):
    curves = {
        "loss[a=1],@%+": curve(float("nan"), float("inf"), -0.0),
        "../é//": curve(*range(5000)),
        "empty": curve(),
    }
    made = Provenance("abc", "diff", {"torch": "2"}, {"cpu": "x"})
    config = {"a(b)": "x" * 7000, "nested": {"n": 1}}
    saved = RunHistory("<b>", curves, "diverged", "Env-v0", 7, None, config, made)
    run_id = store.save_history(saved, group=AWKWARD_NAME, tags={"source": AWKWARD_NAME})
    store.save_history(history(), group="other", tags={"source": "it's another"})

    (loaded,) = store.load_group(AWKWARD_NAME).runs

    assert (loaded.label, loaded.status, loaded.env, loaded.seed) == (
        "<b>",
        "diverged",
        "Env-v0",
        7,
    )
    assert (loaded.run_id, loaded.config, loaded.provenance) == (run_id, config, made)
    for name, expected in curves.items():
        assert loaded.curves[name].values.tobytes() == expected.values.tobytes()
        assert loaded.curves[name].env_steps.tolist() == expected.env_steps.tolist()
    assert [run.run_id for run in store.find({"source": AWKWARD_NAME})] == [run_id]
    assert store.load_group(run_id[:10]).runs[0].run_id == run_id


def test_names_that_mlflow_refuses_stay_distinct():
    keys = [mlflow_key(name) for name in ("a_b", "a=b", "a+b", "", "x" * 300, "x" * 301)]
    assert keys[0] == "a_b"
    assert len(set(keys)) == 6


def test_a_record_gives_its_files_back(store, tmp_path):
    (tmp_path / "f").write_bytes(b"\x89PNG")
    files = {"report.md": tmp_path / "f", "report_files/a.png": tmp_path / "f"}
    run_id = store.save_record("check", "my check", params={"seeds": [1]}, files=files)
    record = store.find_record("my check")
    assert (record.run_id, record.kind, record.params) == (run_id, "check", {"seeds": "[1]"})
    assert store.read_files(record) == dict.fromkeys(files, b"\x89PNG")
    assert store.find_record("0" * 32) is None
    with pytest.raises(UsageError, match="is a check"):
        store.load_group(run_id)
    with pytest.raises(UsageError, match="did you mean my check"):
        store.load_group("my chek")


def test_a_record_that_was_not_saved_whole_is_never_found(store, client, tmp_path):
    with pytest.raises(StoreError):
        store.save_record("study", "half", files={"report.html": tmp_path / "missing"})
    assert store.lookup("half") == []
    store.recover_abandoned()
    assert not client.search_runs([client.get_experiment_by_name("rlharness study").experiment_id])


def test_what_others_logged_is_a_group(store, client, tmp_path):
    experiment = client.create_experiment("theirs", str(tmp_path))
    client.create_run(experiment, run_name="a parent without metrics")
    run_id = client.create_run(experiment, run_name="their run").info.run_id
    client.log_param(run_id, "env_id", "CartPole-v1")
    for moment, (step, value) in enumerate([(10, 1), (20, 9), (30, 9), (20, 2), (30, np.inf)]):
        client.log_metric(run_id, "rollout/ep_rew_mean", value, timestamp=moment + 1, step=step)
    client.set_terminated(run_id)
    for name in ("theirs", "their run", run_id):
        (run,) = store.load_group(name).runs
        assert (run.env, run.status) == ("CartPole-v1", "finished")
        assert run.curves["episode_return"].values.tolist() == [1, 2, np.inf]


def test_a_deleted_experiment_does_not_block_its_name(store, client):
    store.save_history(history(), group="twice")
    client.delete_experiment(client.get_experiment_by_name("twice").experiment_id)
    again = open_store(store.project)
    run_id = again.save_history(history(), group="twice")
    assert [run.run_id for run in again.load_group("twice").runs] == [run_id]


def test_a_run_of_another_machine_that_has_gone_silent_is_not_running(store):
    for name, silent_seconds in (("alive", 10), ("silent", 10_000)):
        tags = {layout.KIND: "run", layout.HEARTBEAT: str(time.time() - silent_seconds)}
        store.tracker.create_run("team", name, tags)
    assert [store.lookup(name)[0].status for name in ("alive", "silent")] == [
        "running",
        "interrupted",
    ]


def test_what_a_newer_release_stored_is_refused(store, client):
    run_id = store.save_history(history(), group="future")
    manifest = Path(store.file_location(run_id, "run.json"))
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "version": 99}))
    with pytest.raises(UsageError, match=r"version 99.*upgrade rlharness"):
        store.load_group("future")
    client.set_tag(run_id, layout.VERSION, "2")
    with pytest.raises(UsageError, match="newer rlharness"):
        store.load_group("future")


@pytest.mark.parametrize("new_name", ["moved", "a b%20c#d?e é"])
def test_a_moved_project_keeps_its_files(tmp_path, new_name):
    (tmp_path / "first").mkdir()
    open_store(tmp_path / "first").save_history(history(), group="g")
    moved = (tmp_path / "first").rename(tmp_path / new_name)
    store = open_store(moved)
    run_id = store.save_history(history(), group="g")
    assert [run.curves["episode_return"].values.tolist() for run in store.load_group("g").runs] == [
        [1, 2]
    ] * 2
    assert Path(store.file_location(run_id, "history.npz")).is_file()
    assert len(list(moved.glob(".rlharness/artifacts/*/artifacts/history.npz"))) == 2
    assert list(tmp_path.iterdir()) == [moved]


def test_a_store_that_was_deleted_starts_afresh_in_the_same_process(tmp_path):
    open_store(tmp_path).save_history(history(), group="g")
    shutil.rmtree(tmp_path / ".rlharness")
    assert open_store(tmp_path).find() == []


def test_a_damaged_database_is_named_and_left_alone(tmp_path):
    (tmp_path / ".rlharness").mkdir()
    (tmp_path / ".rlharness/mlflow.db").write_text("not a database" * 100)
    with pytest.raises(StoreError, match=r"mlflow.db.*not a database"):
        open_store(tmp_path)
    assert (tmp_path / ".rlharness/mlflow.db").read_text() == "not a database" * 100


def test_a_database_of_an_older_mlflow_is_upgraded(tmp_path):
    from mlflow.store.db import utils

    (tmp_path / ".rlharness").mkdir()
    uri = f"sqlite:///{tmp_path}/.rlharness/mlflow.db"
    migrations = utils._get_alembic_config(uri)
    newest = alembic.script.ScriptDirectory.from_config(migrations).get_revision("head")
    with sqlalchemy.create_engine(uri).begin() as connection:
        utils.InitialBase.metadata.create_all(connection)
        migrations.attributes["connection"] = connection
        alembic.command.upgrade(migrations, newest.down_revision)
    store = open_store(tmp_path)
    store.save_history(history(), group="g")
    assert len(store.load_group("g").runs) == 1


def test_a_database_of_a_newer_mlflow_is_refused_and_left_alone(store, tmp_path):
    (tmp_path / ".rlharness").mkdir()
    path = shutil.copy(store.project / ".rlharness/mlflow.db", tmp_path / ".rlharness")
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'future'")
    before = Path(path).read_bytes()
    with pytest.raises(StoreError, match="newer MLflow"):
        open_store(tmp_path)
    assert Path(path).read_bytes() == before


def test_a_database_that_the_user_names_leaves_the_working_tree_alone(store, tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    database = shutil.copy(store.project / ".rlharness/mlflow.db", tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{database}")
    open_store().save_history(history(), group="named")
    assert len(open_store().load_group("named").runs) == 1
    assert [path.name for path in project.iterdir()] == [".rlharness"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "file:./mlruns")
    with pytest.raises(UsageError, match="names a folder"):
        open_store()


def test_mlflow_is_quiet_without_a_change_to_the_environment_variables():
    script = """
import os
from rlharness_core.tracking.tracker import import_mlflow
before = dict(os.environ)
import_mlflow()
from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_TIMEOUT as timeout
from mlflow.telemetry import get_telemetry_client, utils
assert dict(os.environ) == before, os.environ.keys() - before.keys()
assert timeout.get() == 20
assert utils.MLFLOW_DISABLE_TELEMETRY.get() is True and get_telemetry_client() is None
"""
    done = subprocess.run(
        [sys.executable, "-c", script], env={"PATH": os.defpath}, capture_output=True
    )
    assert done.returncode == 0, done.stderr


def test_a_path_that_is_too_long_for_sqlite_is_refused_at_once(tmp_path):
    (project := tmp_path.joinpath(*["é" * 100] * 3)).mkdir(parents=True)
    with pytest.raises(StoreError, match="too long for SQLite"):
        open_store(project)


def test_thinning_does_not_depend_on_when_it_is_done():
    whole = Curve(np.arange(10, 1001, 10), np.arange(100.0))
    begun = Curve(whole.env_steps[:60], whole.values[:60])
    at_once = layout.thinned({"kl": whole}, 1010, 4, complete=True, logged_until={})
    first = layout.thinned({"kl": begun}, 1010, 4, complete=False, logged_until={})
    rest = layout.thinned({"kl": whole}, 1010, 4, complete=True, logged_until={"kl": 510})
    assert at_once == first + rest
    assert at_once == [Point("kl", step, step / 10 - 1) for step in (10, 260, 510, 760, 1000)]
