import json
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

import rlharness
from rlharness._cli.main import main
from rlharness_core.records.metric_difference import MetricDifference
from rlharness_core.tracking.store import open_store
from tests.support import commit, edit, git
from tests.toy_project import by_hand, write_project


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(write_project(tmp_path))
    return tmp_path


def test_the_commit_and_its_diff_are_rebuilt(project, capfd):
    commit(project, {".gitignore": "data/\n__pycache__/"})
    (project / "data").mkdir()
    (project / "data/gain").write_text("3")
    (project / "untracked.py").write_text("GAIN = float(open('data/gain').read())")
    edit(project / "toy.py", "GAIN = 1.0", "from untracked import GAIN")
    (run,) = rlharness.run("toy.toml").runs
    assert run.fingerprint != by_hand(0)[0]
    (project / "untracked.py").unlink()
    commit(project, {"toy.py": "raise SystemExit('the trainer has moved on')", "toy.toml": ""})

    assert main(["reproduce", run.run_id]) == 0

    assert capfd.readouterr().out.startswith(
        f"IDENTICAL  the run repeats bit for bit (fingerprint {run.fingerprint})"
    )
    assert git(project, "status", "--porcelain") == ""
    assert len(rlharness.list_runs()) == 1


def test_a_difference_is_placed_and_explained(project, capfd):
    (run,) = rlharness.run("toy.toml").runs
    assert rlharness.reproduce(run.run_id).identical
    edit(project / "toy.py", "GAIN - self.weight", "GAIN + (self.env_steps > 50) - self.weight")
    manifest = Path(open_store().file_location(run.run_id, "run.json"))
    table = json.loads(manifest.read_text())
    numpy_now, table["packages"]["numpy"] = table["packages"]["numpy"], "0.1"
    manifest.write_text(json.dumps(table))

    result = rlharness.reproduce(run.run_id)

    was = by_hand(0)[1][5]
    assert result.first_difference == MetricDifference(
        "episode_return", 60, was, pytest.approx(was + 0.3)
    )
    assert result.differences == ("toy.py has changed", f"numpy was 0.1, is {numpy_now}")
    assert main(["reproduce", run.run_id]) == 1
    assert capfd.readouterr().out.startswith("CHANGED  first difference at env step 60")


def test_an_unseeded_or_crashing_trainer_does_not_reproduce(project):
    (run,) = rlharness.run("toy.toml", settings={"seeded": False}).runs
    result = rlharness.reproduce(run.run_id)
    assert (result.identical, result.first_difference.env_steps, result.differences) == (
        False,
        10,
        (),
    )
    edit(project / "toy.py", 'if "raise" in config.fault:', "if True:")
    assert main(["reproduce", run.run_id]) == 2


def test_a_trainer_runs_and_reproduces_in_an_environment_with_nothing_of_ours(
    project, tmp_path_factory
):
    environment = tmp_path_factory.mktemp("environment")
    venv.create(environment, symlinks=True)
    (packages,) = environment.glob("lib/*/site-packages")
    for installed in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / installed.name).symlink_to(installed)
    (run,) = rlharness.run("toy.toml", python=environment).runs
    assert run.history.provenance.packages == {"numpy": np.__version__}
    assert rlharness.reproduce(run.run_id).differences == ()
    here = rlharness.reproduce(run.run_id, python=sys.executable)
    assert here.identical
    assert any(line.startswith("mlflow was absent") for line in here.differences)


def test_what_cannot_be_reproduced_is_refused(project):
    commit(project, {".gitignore": "__pycache__/"})
    failed, finished = rlharness.run(
        "toy.toml", seeds="0-1", settings={"fault": "raise"}, jobs=1
    ).runs
    record = open_store().save_record("check", "a check")
    (project / ".git").rename(project / "gone")
    for name, message in [
        (failed.run_id, "has not finished"),
        ("toy", "names 2 runs"),
        (record, "is a check"),
        ("0" * 32, "nothing is stored under"),
        (finished.run_id, "fetch that commit"),
    ]:
        with pytest.raises(rlharness.UsageError, match=message):
            rlharness.reproduce(name)


SAVES = """\
import json, os, random, sys, time
began, out = time.perf_counter(), sys.argv[1]
json.dump({{"mean": {mean}, "log": f"in {{out}}/log.csv"}}, open({file}, "w"))
row = f"10,1.0,{lap_time},{{time.perf_counter() - began}}"
open(f"{{out}}/log.csv", "w").write(f"step,reward,lap_time,pace\\n{{row}}\\n")
"""


def saving(project, mean="0.5", lap_time="2.5", file='f"{out}/normaliser.json"'):
    commit(project, {"train.py": SAVES.format(mean=mean, lap_time=lap_time, file=file)})
    return rlharness.run(command=[sys.executable, "train.py", "{out}"]).runs[0].run_id


def test_what_follows_the_clock_is_excused_whatever_its_name(project):
    result = rlharness.reproduce(saving(project))
    assert (result.identical, result.not_compared) == (True, ("pace follows the clock",))
    assert result.saved_files == ("{out}/normaliser.json",)


def test_a_random_metric_differs_although_it_is_named_like_a_timing(project):
    result = rlharness.reproduce(saving(project, lap_time="{random.random()}"))
    assert (result.identical, result.first_difference.metric) == (False, "lap_time")


def test_a_saved_file_is_compared_for_as_long_as_it_is_there(project):
    run_id = saving(project, mean="random.random()", file='"normaliser.json"')
    result = rlharness.reproduce(run_id)
    assert (result.identical, result.first_difference) == (False, None)
    assert [text.partition(" is ")[0] for text in result.saved_differences] == [
        "mean in normaliser.json"
    ]
    (project / "normaliser.json").write_text("a later run's")
    assert "normaliser.json has been changed or removed since" in (
        rlharness.reproduce(run_id).not_compared
    )
    assert (project / "normaliser.json").read_text() == "a later run's"


def test_an_experiments_whole_checkpoint_is_compared(project):
    edit(project / "toy.py", '{**state, "random"', '{**state, "mean": random.random(), "random"')
    (run,) = rlharness.run("toy.toml").runs
    result = rlharness.reproduce(run.run_id)
    assert (result.identical, result.fingerprint) == (False, run.fingerprint)
    assert "checkpoint.json" in result.saved_differences[0]
