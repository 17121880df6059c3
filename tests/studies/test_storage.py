import threading
from dataclasses import replace

import optuna
import pytest
from sqlalchemy import NullPool

from rlharness_core.records.errors import UsageError
from rlharness_studies.database import database_url, public_url
from rlharness_studies.loading import load_study
from rlharness_studies.optuna_study import open_study
from tests.studies.conftest import PASSWORD

TABLE = {
    "name": "it's a study; --",
    "command": "train {seed} {width} {rate}",
    "space": {"width": [[8, 8], [16], None], "rate": {"low": 0.1, "high": 0.5, "step": 0.1}},
}


def plain_optuna(url):
    text = url.render_as_string(hide_password=False)
    return optuna.storages.RDBStorage(text, {"poolclass": NullPool})


def test_trials_come_back_as_saved_and_open_in_plain_optuna(storage):
    url, study = database_url(storage), load_study(TABLE)
    outcomes = [
        {"state": "complete", "scores": (1.0, 2.0), "compute": 7.0, "run_ids": ("a", "b")},
        {"state": "pruned", "scores": (0.25, 0.75)},
        {"state": "failed", "error": "Traceback\0\n" + "long " * 2000},
        {"scores": (4.0,)},
    ]
    with open_study(url, study) as stored:
        saved = [replace(stored.start({"width": [8, 8], "rate": 0.3}), **o) for o in outcomes]
        for trial in saved:
            stored.save(trial)
    with open_study(url, study) as stored:
        assert [replace(trial, score=None) for trial in stored.trials()] == saved

    theirs = optuna.load_study(study_name=study.name, storage=plain_optuna(url))
    assert [t.state.name for t in theirs.trials] == ["COMPLETE", "PRUNED", "FAIL", "RUNNING"]
    assert (theirs.best_value, theirs.best_params) == (1.5, {"width": "[8, 8]", "rate": 0.3})
    assert theirs.best_trial.user_attrs["run_ids"] == ["a", "b"]
    assert theirs.trials[1].intermediate_values == {2: 0.5}
    assert theirs.trials[2].user_attrs["error"] == outcomes[2]["error"]


def test_a_second_driver_waits_for_the_first(storage, monkeypatch):
    url, study = database_url(storage), load_study(TABLE)
    waiting, seen = threading.Event(), []
    monkeypatch.setattr("rlharness_studies.database.note", lambda message: waiting.set())

    def second():
        with open_study(url, study) as stored:
            seen.extend(stored.trials())

    thread = threading.Thread(target=second)
    with open_study(url, study) as stored:
        thread.start()
        assert waiting.wait(60)
        with open_study(url, replace(study, name="another")) as other:
            assert other.trials() == []
        trial = stored.start({"width": None, "rate": 0.1})
    thread.join()
    assert seen == [trial]


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    url = database_url(f"sqlite:///{tmp_path_factory.mktemp('started')}/studies.db")
    with open_study(url, load_study(TABLE)):
        return url


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"space": {**TABLE["space"], "width": [[16]]}}, r"space.width was .*, now \[\[16\]\]"),
        ({"space": {"width": TABLE["space"]["width"]}}, "space.rate was .*, now unset"),
        ({"seeds": "0-2"}, r"seeds was .*, now \[0, 1, 2\]"),
        ({"held_out_seeds": "50-60"}, "held_out_seeds was"),
        ({"lower_is_better": True}, "lower_is_better was false, now true"),
        ({"objective": ["return", "compute"]}, "with_compute was false, now true"),
        ({"settings": {"gamma": 0.9}}, "settings.gamma was unset, now 0.9"),
        ({"sampler": "random"}, 'sampler was "grid", now "random"'),
    ],
)
def test_a_changed_study_is_refused_under_its_name(started, change, message):
    changed = load_study({**TABLE, **change})
    with pytest.raises(UsageError, match=f"{message}.*--name"), open_study(started, changed):
        pass


def test_more_finalists_or_reordered_keys_are_the_same_study(started):
    space = dict(reversed(TABLE["space"].items()))
    with open_study(started, load_study({**TABLE, "space": space, "finalists": 5})) as stored:
        assert stored.get("rlharness")["version"] == 2


def test_a_newer_format_is_refused(started):
    study = load_study({**TABLE, "name": "newer"})
    with open_study(started, study) as stored:
        stored.put("rlharness", {"format": "rlharness-study", "version": 3})
    with pytest.raises(UsageError, match="upgrade rlharness"), open_study(started, study):
        pass


def test_only_an_empty_study_of_another_program_is_taken_over(started):
    for name in ("empty", "used"):
        theirs = optuna.create_study(
            study_name=name, storage=plain_optuna(started), direction="maximize"
        )
    theirs.ask()
    with open_study(started, load_study({**TABLE, "name": "empty"})) as stored:
        assert stored.get("rlharness")
    used = load_study({**TABLE, "name": "used"})
    with pytest.raises(UsageError, match="another program"), open_study(started, used):
        pass


def test_the_default_database_works_in_a_folder_with_an_odd_name(tmp_path, monkeypatch):
    folder = tmp_path / "50% {odd} name?"
    folder.mkdir()
    monkeypatch.chdir(folder)
    with open_study(database_url(None), load_study(TABLE)):
        assert (folder / ".rlharness" / "studies.db").stat().st_size


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("studies.db", "not a database URL"),
        ("sqlite://", "an SQLite file"),
        ("mysql://localhost/x", "an SQLite file or a PostgreSQL server"),
        ("sqlite:///no/such/folder/x.db", "does not exist"),
        ("postgresql+absent://localhost/x", r"psycopg\[binary\]"),
    ],
)
def test_a_bad_url_is_refused(text, message):
    with pytest.raises(UsageError, match=message):
        database_url(text)


def test_a_file_that_is_no_database_is_named_and_kept(tmp_path):
    (tmp_path / "notes.db").write_text("my notes " * 100)
    url = database_url(f"sqlite:///{tmp_path}/notes.db")
    with pytest.raises(UsageError, match="not a database"), open_study(url, load_study(TABLE)):
        pass
    assert (tmp_path / "notes.db").read_text() == "my notes " * 100


def test_a_wrong_password_is_one_line_that_does_not_show_it(postgres_server):
    url = database_url(postgres_server().replace(PASSWORD, "hunter2"))
    with pytest.raises(UsageError) as refusal, open_study(url, load_study(TABLE)):
        pass
    assert "password authentication failed" in str(refusal.value)
    assert "hunter2" not in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_the_public_url_has_no_password():
    url = database_url("postgres://me:one@localhost:5/db?password=two&sslmode=require")
    assert public_url(url) == "postgresql+psycopg://me@localhost:5/db?sslmode=require"
