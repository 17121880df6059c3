"""Our own store is written without MLflow's client. These tests say when the two part ways."""

import math
import re
import subprocess
import sys

import pytest

from rlharness_core.tracking.database import open_database
from rlharness_core.tracking.tables import connected
from rlharness_core.tracking.tracker import Point, StoreError, Tracker


def fill(tracker):
    gone = tracker.create_run("gone", "first", {})
    tracker._client.delete_experiment(tracker._experiment_ids.pop("gone"))
    tracker.create_run("gone", "second", {})
    run_id = tracker.create_run("it's é", "a run", {"kind": "run", "odd(key)": "x" * 7000})
    values = (1.5, math.nan, math.inf, -math.inf, 1.5)
    points = [Point(f"m{at % 4}", 10, value, 100.0) for at, value in enumerate(values)]
    tracker.log(run_id, points=points, params={"lr": "0.1"}, tags={"kind": "other"})
    later = [Point("m0", 5, 9.0, 200.0), Point("m1", 10, 2.0, 101.0), Point("m2", 11, 0.0, 1.0)]
    tracker.log(run_id, points=later, params={"lr": "0.1", "gamma": "1"})
    for status in ("SCHEDULED", "KILLED", "RUNNING"):
        tracker.set_status(run_id, status)
    tracker.upload(run_id, {"a.txt": b"old", "out/b c/%20.bin": b"\0"})
    tracker.upload(run_id, {"a.txt": b"new"})
    assert tracker.get(gone) is None
    with pytest.raises(StoreError):
        tracker.log(gone, tags={"late": "yes"})
    with pytest.raises(StoreError):
        tracker.download(run_id, "missing")
    names = tracker.file_names(run_id)
    return tracker.get(run_id)[1:4], {name: tracker.download(run_id, name) for name in names}


def content(folder):
    """Every row of every table and every file, without ids, clock times and the folder's name."""
    with connected(folder / "mlflow.db") as database:
        lines = [line for line in database.iterdump() if line.startswith("INSERT")]
    lines += [f"{path} {path.read_bytes()}" for path in folder.glob("artifacts/**/*.*")]
    text = "\n".join(lines).replace(folder.as_uri(), "").replace(str(folder), "")
    return sorted(re.sub(r"\b([0-9a-f]{32}|\d{13})\b", "_", text).splitlines())


def test_the_same_calls_leave_the_same_rows_and_files_as_with_the_client(tmp_path):
    ours, theirs = tmp_path / "o u%20rs", tmp_path / "theirs"
    ours.mkdir(), theirs.mkdir()
    client = Tracker(open_database(theirs).uri, theirs / "artifacts")
    assert fill(open_database(ours)) == fill(client)
    assert content(ours) == content(theirs)
    assert sum("latest_metrics" in line for line in content(ours)) == 4


def test_a_run_is_stored_and_read_without_importing_mlflow(tmp_path):
    open_database(tmp_path)  # The first store under an MLflow needs it, and leaves a template.
    script = """
import sys, rlharness
rlharness.run("ppo-cartpole", settings={"total_env_steps": 64, "eval_episodes": 1})
assert len(rlharness.load_runs().runs) == 1
assert "mlflow" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
