"""Nothing that a script wrote is lost when its seed runs again."""

import sys
from pathlib import Path

import pytest

import rlharness
from rlharness_core.logs.files import MAX_TEXT_BYTES
from tests.support import commit, edit

SCRIPT = """\
import os, pathlib, sys
out, goes_on = pathlib.Path(sys.argv[1]), sys.argv[2] == "goes-on"
checkpoint = out / "checkpoint"
start = int(checkpoint.read_text()) if goes_on and checkpoint.exists() else 0
crashes = os.path.exists("data/crash")
with open(out / "log.csv", "a") as log:
    if not log.tell():
        log.write("step,reward\\n")
    for step in range(start + 1, 4 if crashes else 6):
        log.write(f"{step},{step * (10 if crashes else 1)}\\n")
        checkpoint.write_text(str(step))
(out / ("first" if crashes else "second")).write_text("days of training")
pathlib.Path("beside").write_text("in the working folder")
sys.exit(crashes)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    commit(tmp_path, {"train.py": SCRIPT, ".gitignore": "data/\n", "data/crash": ""})
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run(way):
    return rlharness.run(command=[sys.executable, "train.py", "{out}", way]).runs[0]


def crashed(project, way):
    first = run(way)
    assert first.status == "failed"
    (project / "data/crash").unlink()
    return Path(first.out)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.suffix != ".csv"}


def returns(result):
    return result.history.curves["episode_return"].values.tolist()


@pytest.mark.parametrize("again", ["resume", "run"])
def test_a_script_finds_its_checkpoint_and_what_it_overwrites_is_kept(project, again):
    out = crashed(project, "goes-on")
    result = run("goes-on") if again == "run" else rlharness.resume("train").runs[0]
    assert (result.status, result.out, result.resumed_inexactly) == ("finished", str(out), True)
    assert returns(result) == [10, 20, 30, 4, 5]
    assert contents(out).keys() == {"checkpoint", "first", "second"}
    assert contents(out.with_name(f"{out.name}-attempt-1")) == {"checkpoint": "3"}


def test_a_script_that_starts_over_has_only_its_new_curve(project):
    out = crashed(project, "starts-over")
    (result,) = rlharness.resume("train").runs
    assert (returns(result), result.resumed_inexactly) == ([1, 2, 3, 4, 5], False)
    assert contents(out.with_name(f"{out.name}-attempt-1")) == {"checkpoint": "3"}


def test_what_recorded_code_writes_into_its_checkout_stays(project):
    crashed(project, "goes-on")
    (project / "beside").unlink()
    edit(project / "train.py", "import os", "raise SystemExit('moved on')\nimport os")
    assert rlharness.resume("train").runs[0].status == "finished"
    (kept,) = project.glob(".rlharness/checkouts/*/beside")
    assert kept.read_text() == "in the working folder"


def test_a_file_too_large_for_a_log_is_passed_over(project, capfd):
    (project / "data/crash").unlink()
    samples = f"open(out / 'samples.jsonl', 'w').truncate({MAX_TEXT_BYTES + 1})\nsys.exit("
    edit(project / "train.py", "sys.exit(", samples)
    result = run("starts-over")
    assert (result.status, returns(result)) == ("finished", [1, 2, 3, 4, 5])
    assert "samples.jsonl is too large to read as a log" in capfd.readouterr().err


def test_a_report_that_cannot_be_written_costs_no_verdict(project):
    step = "import torch; w = torch.ones(1, requires_grad=True); w.sum().backward()\n"
    commit(project, {"train.py": step + "torch.optim.SGD([w], 0.1).step()"})
    edit(project / "train.py", "0.1", "0.2")
    (project / ".rlharness").mkdir()
    (project / ".rlharness/reports").write_text("in the way")
    result = rlharness.check(command=[sys.executable, "train.py"], cause_seconds=0)
    assert (result.verdict, result.warnings[-1].code) == ("changed", "not_recorded")
