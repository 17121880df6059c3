"""`rlharness list` as a table, and `load_runs` with patterns."""

import numpy as np
import pytest

import rlharness
from rlharness._cli.main import main
from rlharness_core.records.histories import Curve, RunHistory
from rlharness_core.tracking.store import open_store
from rlharness_core.tracking.tracker import Point, Tracker
from tests.toy_project import write_project


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Three runs, whose last tenth holds two points with the mean 15, 35 and 25."""
    monkeypatch.chdir(tmp_path)
    store = open_store()
    for group, lr, width, last in [("a-1", 1e-4, 8, 20), ("a-2", 1e-3, 8, 60), ("b", 1e-2, 16, 40)]:
        curves = {"episode_return": Curve(np.array([10, 90, 100]), np.array([99.0, 10, last]))}
        config = {"lr": lr, "gamma": 0.9, "net": {"width": width, "depth": 2}}
        run_id = store.save_history(RunHistory("", curves, seed=0, config=config), group=group)
    store.tracker.log(run_id, tags={"paper": "fig2", "mlflow.note.content": "Looks\nunstable"})
    return store


def table(capfd, *words):
    assert main(["list", *words]) == 0
    return [line.split() for line in capfd.readouterr().out.splitlines()[1:]]


def test_the_table_has_what_differs_and_sorts_and_filters(store, capfd):
    heading, *rows = table(capfd, "--sort=score")
    assert heading[4:] == ["score", "lr", "net.width", "tags", "note", "started", "run_id"]
    assert [(row[0], *row[4:8]) for row in rows] == [
        ("a-2", "35", "0.001", "8", "-"),
        ("b", "25", "0.01", "16", "paper=fig2"),
        ("a-1", "15", "0.0001", "8", "-"),
    ]
    for words, scores in [
        (["--sort=lr", "--reverse", "--limit=2"], ["25", "35"]),
        (["--where=lr>1e-4", "--where=lr<=1e-2", "--sort=lr"], ["35", "25"]),
        (["a-*", "--where=score < 30"], ["15"]),
        (["--where=net.width>=16"], ["25"]),
        (["--where=paper=fig2", "--where=note=*unstable*"], ["25"]),
    ]:
        heading, *rows = table(capfd, *words)
        assert [row[heading.index("score")] for row in rows] == scores, words
    for words in (["--where=lr<small"], ["--sort=lrr"], ["c*"]):
        assert (main(["list", *words]), capfd.readouterr().err.count("\n")) == (2, 1)
    with pytest.raises(rlharness.UsageError, match="nothing is stored under"):
        rlharness.delete_runs("a-*", yes=True)


def test_load_runs_takes_patterns_or_nothing(store):
    assert rlharness.load_runs().runs.set_index("variant").score.to_dict() == {
        **{"a-1": 15, "a-2": 35, "b": 25}
    }
    assert rlharness.load_runs("a-*", where={"lr": ">1e-4"}, final="last").runs.score.tolist() == [
        60
    ]


def test_the_own_database_is_read_as_mlflows_client_reads_it(store):
    first, second, _ = (run.run_id for run in store.find())
    store.tracker.log(first, points=[Point("x", 5, float("nan")), Point("y", 7, float("inf"))])
    store.delete(second)
    client = Tracker(store.tracker.uri)
    for tags, prefix in [({}, ""), ({"paper": "fig2"}, ""), ({}, first[:6]), ({"paper": "%"}, "")]:
        ours, theirs = (each.search(tags, id_prefix=prefix) for each in (store.tracker, client))
        assert [in_order(row) for row in ours] == [in_order(row) for row in theirs]


def in_order(row):
    """As text, in which NaN equals itself."""
    return repr([sorted(part.items()) if isinstance(part, dict) else part for part in row])


def test_a_study_is_one_line_and_one_parent_in_mlflow(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(write_project(tmp_path))
    study = {"experiment": "toy.toml", "space": {"learning_rate": [0.1, 0.3]}, "name": "rates"}
    rlharness.study(study, seeds="0-1", held_out_seeds="10-12", jobs=1)
    trained = [run for run in rlharness.list_runs("rates") if not run.is_record]
    assert {"rates-trial-0", "rates-trial-1"} < {run.group for run in trained}
    capfd.readouterr()
    main(["list"])
    out = capfd.readouterr().out
    assert out.startswith(f"study rates: {len(trained)} finished; see rlharness list rates\n\n")
    assert "trial" not in out
    tracker = open_store().tracker
    (parent,) = {run.tags["mlflow.parentRunId"] for run in trained}
    assert {tracker.get(run_id).experiment for run_id in (parent, trained[0].run_id)} == {"rates"}
    (record,) = rlharness.delete_runs("rates", yes=True)
    assert record.kind == "study"
