"""What each release stored opens whole. `write_fixture.py` wrote the projects."""

import json
import os
import sys
import tarfile
from pathlib import Path

import pytest

import rlharness
from rlharness_core.tracking.store import open_store
from tests.support import commit
from tests.toy_project import as_by_hand, by_hand

RELEASES = ["61ef706", "867d3d2"]


@pytest.fixture(params=RELEASES)
def release(request):
    return Path(__file__).with_name(request.param)


@pytest.fixture
def project(release, tmp_path, monkeypatch):
    with tarfile.open(release / "project.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return tmp_path / "project"


def test_its_runs_open_and_reproduce_after_the_code_has_moved_on(project):
    runs = open_store().load_group("first").runs
    assert [run.curves["episode_return"].values.tolist() for run in runs] == [
        by_hand(seed)[1] for seed in range(3)
    ]
    assert "+# This line is not committed." in runs[0].provenance.diff
    commit(project, {"toy.py": "raise SystemExit('the trainer has moved on')"})
    again = rlharness.reproduce(runs[1].run_id)
    assert (again.identical, again.fingerprint) == (True, by_hand(1)[0])
    assert 3 * rlharness.load_policy(runs[1].run_id)(0.0) == by_hand(1)[1][-1]


@pytest.mark.parametrize("release", [Path(__file__).with_name("867d3d2")], ids=["867d3d2"])
def test_its_runs_of_a_command_open_and_reproduce_with_their_files(project):
    runs = open_store().load_group("first-script").runs
    assert [run.curves["episode_return"].values.tolist() for run in runs] == [[0, 2], [0, 2.1]]
    assert rlharness.reproduce(runs[0].run_id).identical
    (project / ".rlharness/outputs" / runs[0].run_id / "policy.json").write_text('{"gain": 3.0}')
    assert not rlharness.reproduce(runs[0].run_id).identical


def test_its_killed_runs_go_on_from_their_checkpoints(project, capfd):
    toy, ppo = rlharness.resume(["killed", "killed-ppo"], jobs=1).runs
    assert as_by_hand(toy, total_env_steps=60_000)
    assert (ppo.status, ppo.env_steps, ppo.resumed_inexactly) == ("finished", 20_480, False)
    notes = capfd.readouterr().err
    assert notes.count("going on from env step") == 2
    assert "going on from env step 0" not in notes


def test_its_ppo_evaluates(project):
    result = rlharness.evaluate("killed-ppo", episodes=2)
    assert 0 < result.env_steps < 20_480
    assert min(result.returns) >= 8  # No episode of CartPole can be shorter.


def test_its_import_and_check_open(project):
    store = open_store()
    imported = store.load_group("first-logs").runs
    assert sorted(run.curves["episode_return"].values[-1] for run in imported) == [0, 1, 2]
    assert (
        json.loads(store.read_files(store.find_record("first-check"))["check.json"])["verdict"]
        == "changed"
    )
    assert "lr=0.3" in rlharness.report("first-check").report.read_text()


def test_its_studies_give_the_same_answers_and_train_nothing(project, release):
    def trained():
        return {run.run_id for run in rlharness.list_runs() if not run.is_record}

    before = trained()
    for name, summary in json.loads((release / "studies.json").read_text()).items():
        result = rlharness.study(name, jobs=1)
        winner, _, difference = summary.partition(", by ")
        assert result.summary.startswith(winner)
        assert result.winner.difference.value == pytest.approx(
            float(difference.split()[0]), abs=0.005
        )
    assert trained() == before
