"""What 61ef706 stored opens whole, and all of its public names remain. See write_fixture.py."""

import json
import math
import os
import sys
import tarfile
from pathlib import Path

import pytest

import rlharness
from rlharness_core.checking.trace import read_trace
from rlharness_core.tracking.store import open_store
from tests.release import surface
from tests.support import commit
from tests.toy_project import as_by_hand, by_hand

FIXTURE = Path(__file__).with_name("61ef706")
RELEASED = json.loads((FIXTURE / "surface.json").read_text())


@pytest.fixture
def project(tmp_path, monkeypatch):
    with tarfile.open(FIXTURE / "project.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return tmp_path / "project"


def test_every_function_keyword_attribute_and_flag_remains():
    assert sorted(set(RELEASED["names"]) - surface.names()) == []


@pytest.mark.parametrize("verb", surface.JSON_COMMANDS)
def test_every_json_key_remains(project, verb):
    run_id = rlharness.list_runs("first")[0].run_id
    answer = surface.answer(surface.JSON_COMMANDS[verb].format(name="second", run_id=run_id))
    assert sorted(set(RELEASED["json"][verb]) - set(surface.json_keys(answer, verb))) == []


def test_its_runs_open_and_reproduce_after_the_code_has_moved_on(project):
    runs = open_store().load_group("first").runs
    assert [run.curves["episode_return"].values.tolist() for run in runs] == [
        by_hand(seed)[1] for seed in range(3)
    ]
    assert "+# This line is not committed." in runs[0].provenance.diff
    commit(project, {"toy.py": "raise SystemExit('the trainer has moved on')"})
    again = rlharness.reproduce(runs[1].run_id)
    assert (again.identical, again.fingerprint) == (True, by_hand(1)[0])


def test_its_killed_runs_go_on_from_their_checkpoints(project, capfd):
    toy, ppo = rlharness.resume(["killed", "killed-ppo"], jobs=1).runs
    assert as_by_hand(toy, total_env_steps=60_000)
    assert (ppo.status, ppo.env_steps, ppo.resumed_inexactly) == ("finished", 20_480, False)
    notes = capfd.readouterr().err
    assert notes.count("going on from env step") == 2
    assert "going on from env step 0" not in notes


def test_its_import_and_check_open(project):
    store = open_store()
    imported = store.load_group("first-logs").runs
    assert sorted(run.curves["episode_return"].values[-1] for run in imported) == [0, 1, 2]
    assert (
        json.loads(store.read_files(store.find_record("first-check"))["check.json"])["verdict"]
        == "changed"
    )
    page = Path(surface.answer("report first-check")["report"]).read_text()
    assert "lr=0.3" in page


def test_its_study_gives_the_same_answer_and_trains_nothing(project):
    def trained():
        return {run.run_id for run in rlharness.list_runs() if not run.is_record}

    before = trained()
    answer = surface.answer("study study.toml --jobs 1")
    winner, _, difference = RELEASED["study_summary"].partition(", by ")
    assert answer["summary"].startswith(winner)
    assert difference.startswith(f"{answer['winner']['difference']['value']:+.2f} ")
    assert trained() == before


def test_its_trace_opens():
    """Three steps of SGD, each after one of CartPole. Paths outside the project were cut out."""
    trace = read_trace(FIXTURE / "trace")
    (weight,) = trace.trained
    assert (weight.shape, weight.updates, weight.hyperparameters[0]["lr"]) == ([2], 3, 0.1)
    assert trace.env_steps_before(math.inf) == 3
    assert "train.py" in trace.ran
