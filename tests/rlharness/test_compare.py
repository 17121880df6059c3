import json

import numpy as np
import pytest

import rlharness
from rlharness._cli.main import main
from rlharness_core.records.histories import Curve, RunHistory
from tests.support import cli_json


def write_group(folder, seeds, top):
    """Curves that climb from 0 to about `top`, with a loss and an entropy that fall meanwhile."""
    folder.mkdir()
    for seed, final in enumerate(top + np.linspace(-10, 10, seeds)):
        returns = np.interp(range(11), [0, 2], [0, final])
        rows = [f"{100 * index},{r},{1000 - r},{1000 - r}" for index, r in enumerate(returns)]
        (folder / f"{seed}.csv").write_text("\n".join(["step,return,loss,entropy", *rows, ""]))


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    for name, seeds, top in (("old", 48, 500), ("same", 48, 500), ("bad", 6, 300), ("few", 3, 500)):
        write_group(folder / name, seeds, top)
    return folder


@pytest.fixture
def ask(logs, monkeypatch, capsys):
    monkeypatch.chdir(logs)

    def run(*words):
        code = main(["compare", *words])
        printed = capsys.readouterr()
        return code, json.loads(printed.out) if "--json" in words else printed.out + printed.err

    return run


def test_the_real_command_on_paths_leaves_no_store(logs):
    code, answer = cli_json(logs, "compare", "old", "bad")
    assert (code, answer["verdict"], answer["passed"]) == (1, "regressed", False)
    assert (answer["difference"], answer["margin"]) == pytest.approx((-200, 50))
    assert answer["interval"][0] < -200 < answer["interval"][1] < 0
    assert answer["seeds"] == [48, 6]
    assert not (logs / ".rlharness").exists()


@pytest.mark.parametrize(
    ("words", "code", "verdict"),
    [
        ("old same", 0, "no-worse"),
        ("bad old", 0, "better"),
        ("old few", 3, "inconclusive"),
        ("old same --margin 2%", 3, "inconclusive"),
        ("old same few", 3, "inconclusive"),
        ("old same few bad", 1, "regressed"),
        ("old bad --metric Loss", 1, "regressed"),
        ("old bad --metric entropy --lower-is-better", 1, "regressed"),
        ("old bad --metric entropy", 2, "error"),
        ("old same --margin lots", 2, "error"),
        ("old ./nowhere", 2, "error"),
        ("old", 2, "error"),
    ],
)
def test_verdicts_and_exit_codes(ask, words, code, verdict):
    exit_code, answer = ask(*words.split(), "--json")
    assert (exit_code, answer["verdict"], answer["passed"]) == (code, verdict, code == 0)


def test_too_few_seeds_still_shows_the_numbers(ask):
    _, text = ask("old", "few")
    assert text.startswith("INCONCLUSIVE  few cannot be judged against old yet")
    for words in ("seeds a side", "interquartile mean, few", "probability of improvement", "500"):
        assert words in text


def test_frames(logs):
    result = rlharness.compare(logs / "old", logs / "same", logs / "bad")
    finals = result.table.query("criterion == 'final'")
    assert finals.verdict.tolist() == ["no-worse", "regressed"]
    assert finals.candidate_iqm.tolist() == pytest.approx([500, 300])
    bad = result.scores.query("side == 'candidate' and criterion == 'final'").tail(6)
    assert bad.score.tolist() == pytest.approx([290, 294, 298, 302, 306, 310])


def test_a_stored_group_against_a_path(logs, tmp_path, monkeypatch):
    from rlharness_core.tracking.store import open_store

    monkeypatch.chdir(tmp_path)
    store = open_store()
    for seed in range(5):
        curve = Curve(np.array([0, 200, 1000]), np.array([0.0, 100 + seed, 100 + seed]))
        history = RunHistory(f"seed {seed}", {"episode_return": curve}, seed=seed)
        store.save_history(history, group="it's stored")
    result = rlharness.compare(logs / "old", "it's stored")
    assert (result.verdict, result.difference) == ("regressed", pytest.approx(-398))
    with pytest.raises(rlharness.UsageError, match="missing"):
        rlharness.compare(logs / "old", "missing")
