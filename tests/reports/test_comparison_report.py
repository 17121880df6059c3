import io
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageColor

from rlharness_core.records.histories import RunGroup, RunHistory
from rlharness_core.stats.comparison import Comparison
from rlharness_core.stats.judging import compare_groups
from rlharness_reports import learning_section, metrics_section, plots
from rlharness_reports.comparison_report import comparison_page
from rlharness_reports.formats.markdown import render_markdown
from rlharness_reports.group_report import group_page
from rlharness_reports.origins import differences_section
from rlharness_reports.page import Page, Table, Verdict, figures
from rlharness_reports.score_plots import Judged, difference_figure
from rlharness_reports.series import panels, series_of
from rlharness_reports.writing import write_page
from tests.reports.samples import curve, learning_group, level_group, provenance
from tests.support import commit

pytestmark = pytest.mark.filterwarnings("error")


def markdown_of(page):
    return render_markdown(page, {figure: figure.name for figure in figures(page.blocks)})


def with_runs(group, *runs):
    return RunGroup(group.name, (*group.runs, *runs))


def test_the_page_keeps_the_order_that_a_reviewer_reads_in():
    base = learning_group("main", 480, config={"lr": 0.001, "seed": 1}, provenance=provenance())
    other = provenance(torch="2.14.0")
    head = learning_group("slow", 200, config={"lr": 0.0001, "seed": 2}, provenance=other)
    markdown = markdown_of(comparison_page(compare_groups(base, [head]), command="again"))
    assert markdown.startswith("## ❌ REGRESSED\n\nslow learns worse than main")
    in_order = [
        "(curves CartPole-v1)",
        "(difference CartPole-v1)",
        "| final value | ❌ **regressed** |",
        "Interquartile mean",
        "| `value_loss` |",
        "| `lr` | `0.001` | `0.0001` |",
        "| `torch` | `2.13.0` | `2.14.0` |",
        "No difference in code or platform.",
        "```sh\nagain\n```",
    ]
    places = [markdown.index(part) for part in in_order]
    assert places == sorted(places)
    assert "`seed`" not in markdown


def test_the_csv_agrees_with_hand_calculation(tmp_path):
    base, head = level_group("base", [90, 100, 110]), level_group("head", [70, 80, 90])
    (path,) = write_page(comparison_page(compare_groups(base, [head])), tmp_path / "numbers.csv")
    table = pd.read_csv(path)

    def values(quantity, group, criterion="final"):
        rows = table.query("quantity == @quantity and group == @group and criterion == @criterion")
        return rows[["value", "low", "high"]].to_numpy()

    half_width = 4.302653 * 10 / math.sqrt(3)  # Student's t for 2 degrees of freedom.
    assert values("mean", "base")[0] == pytest.approx([100, 100 - half_width, 100 + half_width])
    assert values("metric", "head")[0] == pytest.approx([80, 80 - half_width, 80 + half_width])
    assert values("score", "head")[:, 0] == pytest.approx([70, 80, 90])
    assert values("difference", "head")[0, 0] == pytest.approx(-20)
    assert values("difference", "head", "area")[0, 0] == pytest.approx(-15)
    assert values("margin", "head")[0, 0] == pytest.approx(10)
    drawn = table.query("quantity == 'curve' and group == 'base' and 20 < env_steps < 480")
    assert drawn["value"].to_numpy() == pytest.approx(drawn["env_steps"] / 5, abs=0.1)
    assert len(drawn) > 50


@pytest.mark.parametrize("lower_is_better", [False, True])
@pytest.mark.parametrize(("gain", "inside"), [(-60, True), (60, False)])
def test_a_loss_is_drawn_inside_the_shaded_zone_and_a_gain_outside(lower_is_better, gain, inside):
    sign = -1 if lower_is_better else 1
    base, head = (
        level_group("a", sign * (level + np.arange(20) / 10)) for level in (100, 100 + gain)
    )
    (comparison,) = compare_groups(base, [head], lower_is_better=lower_is_better)
    figure = difference_figure("return", lower_is_better, [Judged(1, "a", comparison.rows[0])])
    pixels = np.array(Image.open(io.BytesIO(figure.png)).convert("RGB"), dtype=int)
    row, column = np.median(
        np.argwhere(np.abs(pixels - ImageColor.getrgb(plots.ORANGE)).sum(axis=2) < 30), axis=0
    ).astype(int)
    below_the_interval = np.median(pixels[row + 30, column - 8 : column + 8], axis=0)
    assert (below_the_interval[0] - below_the_interval[2] > 10) == inside


def test_several_candidates_and_environments_each_get_their_row():
    def group(name, top):
        second = learning_group(name, top / 2, env="Acrobot-v1")
        return with_runs(learning_group(name, top), *second.runs)

    comparisons = compare_groups(group("base", 400), [group("bad", 100), group("good", 800)])
    page = comparison_page(comparisons)
    assert page.verdict.word == "REGRESSED"
    assert page.verdict.sentence.startswith("Against base, bad regressed; good ")
    markdown = markdown_of(page)
    assert "| Acrobot-v1, `bad`, area under the curve | ❌ **regressed** |" in markdown
    assert "| CartPole-v1, `good`, final value | ✅" in markdown


def test_one_seed_a_side_still_shows_its_numbers():
    comparisons = compare_groups(level_group("a", [100]), [level_group("b", [90])])
    markdown = markdown_of(comparison_page(comparisons))
    assert "| final value | ⚠️ **inconclusive** | -10 |" in markdown
    assert "| `b`, final value | 1 | 90 | 90 |" in markdown
    assert "NaN" not in markdown


def test_runs_that_broke_are_shown_and_counted():
    head = with_runs(
        level_group("head", [100, 100]),
        RunHistory("nan", {"episode_return": curve([0, 400, 500], [0, 80, math.nan])}),
        RunHistory("huge", {"episode_return": curve([0, 400, 500], [0, 1e30, math.inf])}),
        RunHistory("crash", {}, status="failed"),
    )
    page = comparison_page(compare_groups(level_group("base", [99, 100, 101]), [head]))
    markdown = markdown_of(page)
    for part in (
        "2 of 5 runs of head diverged",
        "| `episode_return` | 100 (97.5 to 102.5) | 40 (-28 to 108) |",
        "far outside the frame",
    ):
        assert part in markdown
    collapsed = {number.run for number in page.numbers.rows if number.verdict == "collapsed"}
    assert collapsed == {"nan", "huge", "crash"}


def test_an_error_has_its_output_and_no_figure():
    group = level_group("a", [1])
    failed = Comparison("error", "b crashed", "loss", False, group, group, output="Traceback")
    page = comparison_page([failed])
    assert "```text\nTraceback\n```" in markdown_of(page)
    assert not list(figures(page.blocks))


def test_what_is_not_drawn_is_said_and_stays_in_the_tables(monkeypatch):
    monkeypatch.setattr(learning_section, "MOST_DRAWN_ENVS", 1)
    monkeypatch.setattr(metrics_section, "MOST_FIGURES", 0)
    shared = learning_group("a", 400, env="A")
    base, head = (with_runs(shared, *learning_group("a", top, env="B").runs) for top in (400, 50))
    page = comparison_page(compare_groups(base, [head]))
    assert {figure.name[-1] for figure in figures(page.blocks)} - {"1"} == {"B"}
    for part in ("These figures show 1 task", "| A, final value |", "Not drawn: 1 metric"):
        assert part in markdown_of(page)


def test_curves_are_drawn_only_where_they_were_logged():
    runs = [
        RunHistory(str(first), {"m": curve([first, last], [level, level])})
        for first, last, level in [(0, 1590, 1), (0, 800, 2), (400, 800, 6)]
    ]
    (series,) = series_of(panels([RunGroup("a", tuple(runs))], "m")[0], "m")
    at = np.searchsorted(series.env_steps, [100, 600, 1200])
    np.testing.assert_array_equal(series.runs[2, at], [np.nan, 6, np.nan])
    np.testing.assert_array_equal(series.mean[at], [1.5, 3, np.nan])


def test_the_code_between_two_commits_is_shown(tmp_path, monkeypatch):
    old, new = (commit(tmp_path, {"loss.py": f"clip = {clip}\n"}) for clip in (0.2, 0.3))
    base = learning_group("a", 1, seeds=1, provenance=provenance(old))
    head = learning_group("b", 1, seeds=1, provenance=provenance(new, diff="+unsaved = 1"))

    def section(*groups):
        blocks = list(differences_section(groups))
        return markdown_of(Page("", Verdict("", ""), blocks, Table([], [])))

    monkeypatch.chdir(tmp_path)
    assert "-clip = 0.2\n+clip = 0.3" in section(base, head)
    assert "+unsaved = 1" in section(base, head)
    unknown = learning_group("c", 1, seeds=1, provenance=provenance("f" * 40))
    assert f"`git diff {old[:9]} fffffffff`" in section(base, unknown)
    imported = section(base, level_group("logs", [1]))
    assert "Not recorded for logs: code, packages, platform." in imported
    assert "No difference" not in imported


def test_one_group_is_described_without_a_verdict():
    page = group_page(level_group("solo", [90, 100, 110], env="CartPole-v1"))
    assert page.verdict.tone == "neutral"
    assert page.verdict.sentence == (
        "Final episode_return in CartPole-v1 is 100 (95% interval 75.2 to 124.8), "
        "the mean of 3 runs."
    )
    assert "| `seed 0` | finished | 1,000 | 90 | 67.5 |" in markdown_of(page)


def test_one_group_owns_up_to_its_broken_and_unfinished_runs():
    sound = level_group("solo", [100])
    broken = [replace(sound.runs[0], status=status) for status in ("diverged", "running")]
    verdict = group_page(with_runs(sound, *broken)).verdict
    assert verdict.tone == "unsure"
    assert verdict.sentence.endswith(
        "with 1 scored as a collapse. Of 3 runs: 1 diverged, 1 still running."
    )


@pytest.mark.parametrize(
    ("curves", "status", "sentence", "drawn"),
    [
        ({}, "failed", "No metric was logged. Of 1 run: 1 crashed.", 0),
        ({"loss": curve([1, 2], [math.nan] * 2)}, "finished", "No run has a final loss.", 0),
        ({"score": curve([7], [0])}, "finished", "Final score is 0, in 1 run.", 1),
        ({"score": curve([1, 2], [5, 5])}, "running", "Final score is 5, in 1 run. Of 1", 1),
    ],
)
def test_a_group_with_next_to_nothing_in_it(curves, status, sentence, drawn):
    page = group_page(RunGroup("solo", (RunHistory("run", curves, status),)))
    assert page.verdict.sentence.startswith(sentence)
    assert len(list(figures(page.blocks))) == drawn


def test_a_metric_that_differs_only_by_rounding_differs_by_nothing():
    base, head = level_group("a", [0.1 + 0.2, 0.3]), level_group("b", [0.3] * 3)
    markdown = markdown_of(comparison_page(compare_groups(base, [head])))
    assert "| `episode_return` | 0.3 | 0.3 | 0 |" in markdown


def test_a_changed_setting_is_not_buried_under_those_of_another_trainer():
    base = learning_group("a", 1, seeds=1, config={"gamma": 0.9} | dict.fromkeys("bcdefghij", 1))
    head = learning_group("b", 1, seeds=1, config={"gamma": 0.8} | dict.fromkeys("klmnopqrs", 1))
    _, changed, folded, *_ = differences_section([base, head])
    assert [[cell.text for cell in row] for row in changed.rows] == [["gamma", "0.9", "0.8"]]
    assert len(folded.blocks[0].rows) == 18
