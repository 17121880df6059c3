"""Whole studies of a cheap trainer, through real workers, MLflow and Optuna."""

import json
import re
import shutil
import signal
import subprocess
import sys
import time
import venv
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import rlharness
from rlharness._cli.main import main
from rlharness_core.tracking.store import open_store
from rlharness_studies.database import database_url
from rlharness_studies.loading import load_study
from rlharness_studies.optuna_study import open_study
from rlharness_studies.preparing import prepare
from tests.support import RLHARNESS, edit

TOY = {"trainer": "toy:Toy", "eval_episodes": 0, "checkpoint_every_seconds": 0}
SMALL = {"experiment": TOY, "seeds": "0-1", "held_out_seeds": "50-52", "finalists": 1}
EPOCHS = {"actor_epochs": [1, 2], "critic_epochs": [1, 2]}
SCRIPT = """\
import random, sys
seed, out, actor, critic, word = sys.argv[1:]
assert word == "two words; $HOME", word
assert (actor, critic) != ("2", "1"), "no such luck"
loss = int(actor) - int(critic) + random.Random(seed + actor + critic).gauss(0, 0.01)
open(out + "/log.csv", "w").write(f"step,loss\\n1,{loss}\\n2,{loss}\\n")
"""
COMMAND = [
    sys.executable,
    "train.py",
    "{seed}",
    "{out}",
    "{actor_epochs}",
    "{critic_epochs}",
    "{w}",
]
COMMAND_STUDY = {
    **SMALL,
    "experiment": None,
    "command": COMMAND,
    "metric": "loss",
    "settings": {"actor_epochs": 2, "w": "two words; $HOME"},
    "space": EPOCHS,
}


@pytest.fixture(scope="module")
def shared_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("project")


@pytest.fixture(autouse=True)
def project(shared_folder, monkeypatch):
    """One project for all of these tests, since a new MLflow database takes seconds."""
    monkeypatch.chdir(shared_folder)
    shutil.copy(Path(__file__).with_name("toy.py"), "toy.py")
    Path("train.py").write_text(SCRIPT)
    Path("updates.log").write_text("")
    Path("waiting").unlink(missing_ok=True)
    Path("broken").touch()
    return shared_folder


def updates():
    return Counter(Path("updates.log").read_text().splitlines())


def cells(trials):
    return [tuple(trial.params.values()) for trial in trials]


def test_a_grid_with_a_crash_from_its_first_trial_to_its_winners_run():
    settings = {"fault": "crash", "n_epochs": 2}
    table = {**SMALL, "name": "grid", "space": EPOCHS, "settings": settings}
    result = rlharness.study(table, jobs=2)
    assert cells(result.trials) == list(product((1, 2), repeat=2))
    assert [trial.state for trial in result.trials] == [
        "complete",
        "complete",
        "failed",
        "complete",
    ]
    assert "seed 1: RuntimeError: it broke" in result.trials[2].error
    assert "Traceback" in result.trials[2].error

    # The toy's mean is critic − actor − 1.8, with noise of 0.1.
    assert result.winner.params == {"actor_epochs": 1, "critic_epochs": 2}
    assert result.winner.difference.low < 1 < result.winner.difference.high
    assert result.held_out[0].params == {"actor_epochs": 2, "critic_epochs": 2}
    assert [trial.compute for trial in result.trials] == [8, 12, None, 16]
    assert result.pareto_front == (0, 1)

    store = open_store()
    for entry, seeds in ((result.trials[1], [0, 1]), (result.winner, [50, 51, 52])):
        runs = [store.lookup(run_id)[0] for run_id in entry.run_ids]
        assert [run.seed for run in runs] == seeds
        assert {(run.params["actor_epochs"], run.params["critic_epochs"]) for run in runs} == {
            ("1", "2")
        }
    assert rlharness.report("grid").report.read_bytes() == result.report.read_bytes()
    again = rlharness.run(result.experiment, jobs=1)
    returns = [run.history.curves["episode_return"].values[-1] for run in again.runs]
    assert returns == pytest.approx(result.trials[1].scores)

    before = updates()
    assert rlharness.study(table, jobs=1) == result
    assert updates() == before

    Path("broken").unlink()
    retried = rlharness.study(table, jobs=1, retry_failed=True)
    assert retried.trials[:4] == result.trials
    assert (cells(retried.trials)[4], retried.trials[4].state) == ((2, 1), "complete")
    assert {line[:6] for line in updates() - before} == {"(2, 1)"}
    assert retried.warnings == ()


def test_a_study_whose_code_has_changed_starts_anew_and_the_old_one_stays(capfd):
    script = """\
import sys, sign
open(sys.argv[1] + "/log.csv", "w").write(f"step,reward\\n1,{sign.of(*sys.argv[2:])}\\n")
"""
    Path("signed.py").write_text(script)
    Path("sign.py").write_text("def of(x, seed):\n    return +int(x) * (9 + int(seed) % 3)\n")
    command = [sys.executable, "-B", "signed.py", "{out}", "{x}", "{seed}"]
    table = {**SMALL, "name": "signed", "experiment": None, "space": {"x": [1, 9]}}

    def study():
        return rlharness.study(table, command=command, settings={"x": 1})

    first = study()
    assert first.winner.params == {"x": 9}
    edit(Path("sign.py"), "+int(x)", "-int(x)")
    assert (second := study()).winner is None
    assert [trial.scores for trial in second.trials] == [(-9, -10), (-81, -90)]
    assert "sign.py changed, so the study starts anew as 'signed (2)'" in capfd.readouterr().err
    edit(Path("sign.py"), "-int(x)", "+int(x)")
    assert study().trials == first.trials


def test_each_kind_of_failure_fails_only_its_own_trial():
    space = {"fault": ["build", "exit", "inf", ""]}
    settings = {"critic_epochs": 1, "effect": 0}
    result = rlharness.study(
        {**SMALL, "name": "faults", "space": space}, settings=settings, seeds="0"
    )
    assert [trial.state for trial in result.trials] == ["failed"] * 3 + ["complete"]
    for trial, words in zip(result.trials, ["cannot be built", "code 3", "diverged"], strict=False):
        assert words in trial.error
    assert (result.verdict, result.winner) == ("no-winner", None)


@pytest.mark.parametrize(("fault", "verdict"), [("exit", "error"), ("nan", "no-winner")])
def test_a_default_that_breaks_gives_no_easy_win(fault, verdict):
    table = {**SMALL, "name": f"default-{fault}", "space": {"actor_epochs": [1]}}
    settings = {"critic_epochs": 1, "fault": fault}
    result = rlharness.study(table, settings=settings, seeds="0", jobs=1)
    assert (result.verdict, result.winner) == (verdict, None)
    if fault == "nan":
        default, finalist = result.held_out
        assert default.scores == (min(finalist.scores),) * 3


def test_the_critic_follows_a_searched_actor_and_a_trainer_beside_the_file_stays_runnable():
    Path("configs").mkdir()
    shutil.move("toy.py", "configs/toy.py")
    Path("configs/follow.yaml").write_text(
        json.dumps({**SMALL, "space": {"n_epochs": [1, 3]}, "objective": ["auc", "compute"]})
    )
    result = rlharness.study("configs/follow.yaml", jobs=1, out="out/here")
    assert {line[:6] for line in updates()} == {"(1, 1)", "(2, 2)", "(3, 3)"}
    assert result.trials[0].params == {"actor_epochs": 1}
    assert result.summary.startswith("Nothing beats the default (actor_epochs=2) on 3 fresh seeds")
    assert result.report == Path("out/here/report.html").resolve()
    assert rlharness.run(result.experiment, dry_run=True).config["actor_epochs"] == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"space": {"actor_epoch": [1]}}, "unknown key 'actor_epoch'; did you mean actor_epochs"),
        ({"space": {"actor_epochs": [1, "two"]}}, "must be a whole number, not 'two'"),
        (
            {"space": {"actor_epochs": [1, 16], "critic_epochs": [1, 8]}},
            r"from 1 to 64 \(at actor_epochs=16 critic_epochs=8\)",
        ),
        ({"space": {"actor_epochs": {"low": 0, "high": 4}}, "trials": 2}, "at actor_epochs=0"),
        ({"space": {"actor_epochs": {"low": 1, "high": 2.5}}}, "in whole numbers"),
        ({"space": {"rate": {"low": 0, "high": 1}}, "sampler": "grid"}, "continuous range of rate"),
        ({"space": {"env": ["a", "b"]}}, "env alone is nothing to search"),
        ({"space": {"actor_epochs": [1], "n_epochs": [2]}}, "under two names"),
        ({**COMMAND_STUDY, "command": COMMAND[:2] + COMMAND[3:]}, "no {seed}"),
        ({**COMMAND_STUDY, "space": {"actor_epochs": [1], "lr": [1]}}, "no {lr}"),
        ({**COMMAND_STUDY, "settings": {"w": 1}}, "{actor_epochs} needs the default"),
        ({**COMMAND_STUDY, "command": [*COMMAND, "{typo}"]}, "{typo} in the command has no value"),
        ({**COMMAND_STUDY, "command": ["no-such-program", *COMMAND]}, "cannot find the program"),
        ({**COMMAND_STUDY, "command": [sys.executable, "t.py", *COMMAND[2:]]}, "no file t.py"),
    ],
)
def test_a_bad_space_is_refused_before_anything_is_stored(changes, message, tmp_path):
    with pytest.raises(rlharness.UsageError, match=message):
        rlharness.study({**SMALL, **changes}, storage=f"sqlite:///{tmp_path}/s.db", jobs=1)
    assert not updates()
    assert list(tmp_path.iterdir()) == []


def test_a_command_with_placeholders_from_the_command_line(capfd):
    table = {key: value for key, value in COMMAND_STUDY.items() if key != "command"}
    Path("script.yaml").write_text(json.dumps(table))
    assert main(["study", "script.yaml", "--json", "--jobs", "2", "--", *COMMAND]) == 0
    answer = json.loads(capfd.readouterr().out)
    states = [trial["state"] for trial in answer["trials"]]
    assert states == ["complete", "complete", "failed", "complete"]
    assert "no such luck" in answer["trials"][2]["error"]
    assert answer["winner"]["params"] == {"actor_epochs": 1, "critic_epochs": 2}
    assert answer["winner"]["difference"]["value"] == pytest.approx(-1, abs=0.05)
    assert answer["best_command"].endswith("1 2 'two words; $HOME'")
    assert Path(answer["report"]).is_file()
    (run,) = open_store().lookup(answer["trials"][1]["run_ids"][1])
    assert (run.seed, run.params["critic_epochs"]) == (1, "2")


def test_a_study_without_a_complete_trial_exits_2(capfd):
    Path("hopeless.yaml").write_text(json.dumps({**COMMAND_STUDY, "space": {"w": ["wrong"]}}))
    assert main(["study", "hopeless.yaml", "--seeds", "0", "--set", "critic_epochs=2"]) == 2
    assert capfd.readouterr().out.startswith("ERROR  No trial completed")


def test_a_cluster_gives_the_same_trials():
    from distributed import LocalCluster

    space = {"rate": {"low": 0, "high": 1}}
    tables = {
        "drawn": {**SMALL, "space": space, "sampler": "random", "trials": 2},
        "called": {**COMMAND_STUDY, "space": {"critic_epochs": [3]}},
    }
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 2}
    with LocalCluster(n_workers=1, processes=True, **options) as cluster:
        address = cluster.scheduler_address
        drawn, called = (rlharness.study(tables[n], name=n, cluster=address) for n in tables)
    assert not updates(), "the workers ran in a copy of the project"
    local = rlharness.study(tables["drawn"], name="drawn-here", jobs=1)
    assert [(t.params, t.scores) for t in drawn.trials] == [
        (t.params, t.scores) for t in local.trials
    ]
    assert all(0 < trial.params["rate"] < 1 for trial in drawn.trials)
    assert called.winner.params == {"critic_epochs": 3}


def test_tasks_count_equally_whatever_their_scale_and_never_win():
    space = {"env": ["huge", "a", "b"], "critic_epochs": [1, 2, 4]}
    result = rlharness.study({**SMALL, "name": "tasks", "space": space}, jobs=1, paper="paper")
    assert cells(result.trials) == [(1,), (2,), (4,)]
    assert result.winner.params == {"critic_epochs": 4}
    gains = {task: each.value for task, each in result.winner.task_differences.items()}
    assert gains == pytest.approx({"huge": -2000, "a": 2, "b": 2}, rel=0.15)
    # Each task's scores span 3 units and a little noise, so the total gains (2 + 2 − 2) / 3 / 3.3.
    assert result.winner.difference.value == pytest.approx(0.2, abs=0.03)
    assert result.summary.endswith("It is worse than the default on huge.")
    assert re.search(
        r"^huge & .*\na & .*\nb & .*\nTotal & ", Path("paper/held-out.tex").read_text(), re.M
    )
    assert Path("paper/tasks.pdf").resolve() in result.paper_files
    assert rlharness.run(result.experiment, dry_run=True).config["env"] == ["huge", "a", "b"]


def test_a_command_over_tasks_under_any_usual_name():
    Path("tasks.py").write_text(
        "import sys\nseed, out, task, x = sys.argv[1:]\n"
        "open(out + '/log.csv', 'w').write(f'step,return\\n1,{len(task) * int(x)}\\n')\n"
    )
    command = [sys.executable, "tasks.py", "{seed}", "{out}", "{env_id}", "{x}"]
    table = {**SMALL, "experiment": None, "command": command, "settings": {"x": 1}, "seeds": "0"}
    table["space"] = {"env_id": ["a", "bbb"], "x": [2]}
    result = rlharness.study(table, name="command-tasks", jobs=1)
    assert result.winner.task_scores == {"a": (2, 2, 2), "bbb": (6, 6, 6)}
    assert result.best_command.endswith("'{env}' 2")


@pytest.mark.parametrize(("version", "critic_epochs"), [(2, 8), (1, 2)])
def test_the_default_is_the_users_own_unless_an_older_study_had_another(version, critic_epochs):
    table = {**SMALL, "name": f"default-{version}", "seeds": "0", "settings": {"critic_epochs": 8}}
    table["space"] = {"critic_epochs": [2, 4, 6]}
    with open_study(database_url(None), load_study(table)) as stored:
        stored.put("rlharness", {**stored.get("rlharness"), "version": version})
    result = rlharness.study(table, jobs=1)
    assert result.held_out[0].params == {"critic_epochs": critic_epochs}
    assert result.verdict == ("no-winner" if version == 2 else "winner")
    if version == 2:  # The setting with critic = actor joins the best one.
        assert cells(result.held_out[1:]) == [(6,), (2,)]


def test_another_study_takes_over_the_seeds_that_were_trained():
    table = {**SMALL, "seeds": "0", "settings": {"noise": 0.123}, "space": {"rate": [0.7]}}
    first = rlharness.study(table, name="first", jobs=1)
    before = updates()
    second = rlharness.study(table, name="second", jobs=1)
    assert updates() == before
    assert [entry.scores for entry in second.held_out] == [e.scores for e in first.held_out]
    rlharness.study(table, name="third", jobs=1, reuse=False)
    assert updates() == before + before


def test_a_trainer_in_an_environment_without_rlharness(tmp_path):
    venv.create(tmp_path, symlinks=True)
    (packages,) = tmp_path.glob("lib/*/site-packages")
    for installed in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / installed.name).symlink_to(installed)
    table = {**SMALL, "name": "elsewhere", "seeds": "0", "space": {"n_epochs": [3]}}
    result = rlharness.study(table, python=tmp_path, jobs=1)
    (run,) = rlharness.load_runs(result.trials[0].run_ids[0]).groups[0].runs
    assert (result.error, list(run.provenance.packages)) == (None, ["numpy"])


def test_an_older_config_under_a_name_is_selected_by_its_value():
    for rate in (0.25, 0.75):
        rlharness.run({**TOY, "rate": rate}, name="twice", jobs=1)
    assert rlharness.load_runs("twice").runs["rate"].tolist() == [0.75]
    assert rlharness.load_runs("twice", where={"rate": 0.25}).runs["rate"].tolist() == [0.25]


def stop_in_mid_trial(name, storage, stop_signal):
    """Run the real command until all that is left of the grid is half of trial 2's seed 1."""
    table = {**SMALL, "space": EPOCHS, "settings": {"fault": "wait"}, "storage": storage}
    Path(f"{name}.yaml").write_text(json.dumps(table))
    command = [*RLHARNESS, "study", f"{name}.yaml", "--jobs", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
        try:
            ended = (line for line in driver.stderr if " complete " in line)
            assert len([next(ended) for _ in range(3)]) == 3
            while not Path("waiting").exists():
                time.sleep(0.05)
            # Trial 2 may have been queued last, and then its seed 0 has only just begun.
            while "finished" not in {run.status for run in open_store().lookup(f"{name}-trial-2")}:
                time.sleep(0.05)
        finally:
            driver.send_signal(stop_signal)
            if stop_signal == signal.SIGKILL:
                driver.wait()
            else:
                next(line for line in driver.stderr if "saving checkpoints" in line)
            Path("broken").unlink()
        return driver.stderr.read(), driver.wait()


def test_after_kill_9_each_cell_has_one_trial_and_no_finished_work_is_repeated(storage, request):
    name = f"killed-{request.node.callspec.id}"
    stop_in_mid_trial(name, storage, signal.SIGKILL)
    with open_study(database_url(storage), load_study(f"{name}.yaml")) as stored:
        before = stored.trials()
    assert [trial.state for trial in before] == ["complete", "complete", "running", "complete"]

    result = rlharness.study(f"{name}.yaml", jobs=2)
    assert cells(result.trials) == list(product((1, 2), repeat=2))
    assert {trial.state for trial in result.trials} == {"complete"}
    assert [result.trials[number] for number in (0, 1, 3)] == [before[n] for n in (0, 1, 3)]
    # Only the seed that was under way may redo what it had not yet saved.
    assert {line[:13] for line, times in updates().items() if times > 1} <= {"(2, 1) seed 1"}
    runs = open_store().lookup(f"{name}-trial-2")
    assert sorted((run.seed, run.status) for run in runs) == [(0, "finished"), (1, "finished")]
    assert "s3cret" not in result.storage + result.report.read_text()


def test_an_interruption_fails_no_trial(tmp_path):
    storage = f"sqlite:///{tmp_path}/studies.db"
    output, exit_code = stop_in_mid_trial("interrupted", storage, signal.SIGTERM)
    assert exit_code == 130
    assert output.endswith("the same command goes on from here\n")
    with open_study(database_url(storage), load_study("interrupted.yaml")) as stored:
        assert stored.trials()[2].state == "running"


def test_the_cartpole_preset_at_a_small_budget():
    preset = load_study("epochs-cartpole")
    assert (preset.seeds, preset.settings["total_env_steps"]) == (tuple(range(8)), 50_000)
    assert [part.values for part in preset.space.values()] == [(1, 2, 4, 8)] * 2
    settings = {"total_env_steps": 1000, "eval_episodes": 0}
    options = {"seeds": "0", "held_out_seeds": "50-52", "settings": settings, "jobs": 1}
    result = rlharness.study("epochs-cartpole", **options)
    assert result.held_out[0].params == {"actor_epochs": 4, "critic_epochs": 4}
    per_epoch = result.trials[0].compute / 2
    assert [t.compute for t in result.trials] == [per_epoch * sum(c) for c in cells(result.trials)]
    assert result.error is None


def test_a_commands_range_is_real_if_its_default_is():
    space = {"rate": {"low": 0, "high": 1}, "epochs": {"low": 1, "high": 8}}
    command = [sys.executable, "train.py", "{seed}", "{rate}", "{epochs}"]
    table = {"command": command, "space": space, "settings": {"rate": 0.95, "epochs": 4}}
    found = prepare(load_study(table), None, local=True).study.space
    assert (found["rate"].size, found["epochs"].size) == (np.inf, 8)


def test_a_stored_study_keeps_its_fresh_seeds_and_scores_them_by_one_rule():
    table = {**SMALL, "name": "begun", "space": EPOCHS}
    first = rlharness.study(table, jobs=1)
    with open_study(database_url(None), load_study(table)) as stored:
        older = {**stored.get("held-out-default"), "scores": [-9.0, -8.0, -7.0]}
        del older["score_version"]
        stored.put("held-out-default", older)
    assert "curves-none.png" in [
        path.name for path in first.report.with_name("report_files").iterdir()
    ]
    again = rlharness.study({**table, "held_out_seeds": None}, jobs=1)
    assert (again.held_out_seeds, again.held_out[0].scores) == ((50, 51, 52), (-9, -8, -7))
    extended = rlharness.study({**table, "finalists": 3}, jobs=1)
    assert extended.held_out[0].scores == first.held_out[0].scores
