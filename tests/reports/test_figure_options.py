"""What an author can choose about figures, through the command line."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import rlharness
from rlharness._cli.main import main
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import Curve, RunGroup, RunHistory
from rlharness_core.stats.curves import moving_average
from rlharness_core.stats.estimates import spread_band
from rlharness_reports import plots, task_plots
from rlharness_reports.series import Panel, series_of


@pytest.fixture(autouse=True)
def logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variant, seed in product(("lr=0.1", "lr=0.2"), range(3)):
        folder = Path("logs", variant)
        folder.mkdir(parents=True, exist_ok=True)
        rows = "".join(f"Hopper-v4,{step},{seed + 10 * (step % 2)}\n" for step in range(21))
        (folder / f"seed{seed}.csv").write_text(f"env,iteration,eval_return\n{rows}")


def test_labels_size_band_and_smoothing_reach_the_files_for_a_paper():
    labels = ["lr=0.1=Slow & $teady", "logs/lr=0.2=Fast (λ=1)", "Hopper-v4=Hopper"]
    options = ["--smooth", "2", "--band", "range", "--figure-size", "6x2", "--final", "last-2"]
    words = ["report", "logs/lr=0.1", "logs/lr=0.2", "--out", "r.csv", "--paper", "p", *options]
    assert main([*words, *(word for label in labels for word in ("--label", label))]) == 0
    svg = Path("p/curves-hopper-v4.svg").read_text("utf-8")
    texts = {text.strip() for text in re.findall("<!-- (.*) -->", svg)}
    assert {"Hopper", "Iterations", "Evaluation return", "Fast (λ=1) (3 runs)"} <= texts
    assert 'width="432pt" height="144pt"' in svg
    table = Path("p/tasks.tex").read_text("utf-8")
    assert r"Task & Iterations & Slow \& \$teady & Fast" in table
    assert "Hopper & 20 & 6 (5 to 7) & 6 (5 to 7)" in table
    drawn = pd.read_csv("r.csv").query("quantity == 'curve' and env_steps > 1")
    assert set(zip(drawn.low, drawn.value, drawn.high, strict=True)) == {(5, 6, 7)}


@pytest.mark.parametrize(
    ("final", "expected"), [(None, 10 / 3), ("last", 0), ("last-4", 5), (4, 5)]
)
def test_every_function_takes_the_choice_of_final_value(final, expected):
    scores = rlharness.load_runs("logs/lr=0.1", final=final).scores.query("criterion == 'final'")
    found = rlharness.compare("logs/lr=0.1", "logs/lr=0.2", final=final)
    assert list(scores.score) == pytest.approx(expected + np.arange(3))
    assert found.comparisons[0].rows[0].base.scores == pytest.approx(expected + np.arange(3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"smooth": 0.9}, r"a number of logged points \(10\) or a share"),
        ({"band": "wide"}, "--band takes ci, se, std"),
        ({"figure_size": "600x400"}, "inches from 1.5 to 20"),
        ({"labels": {"Hoper-v4": "H"}}, "nothing is named 'Hoper-v4'; did you mean Hopper-v4"),
        ({"final": "last-0"}, "--final takes tenth, last"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(UsageError, match=message):
        rlharness.report("logs/lr=0.1", **options)


def test_averages_and_bands_agree_with_pandas():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 4)))
    curve = Curve(10 * np.arange(9), table[0].to_numpy())
    for points, window in ((4, {"points": 4}), (5, {"points": 5}), (5, {"env_steps": 40})):
        expected = table[0].rolling(points, min_periods=1, center=True).mean()
        assert moving_average(curve, **window).values == pytest.approx(expected.to_numpy())
    table.iloc[0, 0] = np.nan
    highs = {"std": table.mean() + table.std(), "se": table.mean() + table.sem()}
    for kind, high in {**highs, "quartiles": table.quantile(0.75), "range": table.max()}.items():
        assert spread_band(table.to_numpy(), kind)[2] == pytest.approx(high.to_numpy())


@pytest.mark.parametrize(("tasks", "panels"), [(2, [2]), (13, [13]), (15, [12, 3]), (25, [12, 13])])
def test_no_task_is_left_alone_in_a_figure(tasks, panels, monkeypatch):
    run = RunHistory("run", {"score": Curve(np.arange(2), np.ones(2))})
    series = series_of(Panel(None, (RunGroup("a", (run,)),)), "score")
    monkeypatch.setattr(plots, "figure", lambda name, description, draw, **_: draw)
    found = []
    for draw in task_plots.curve_grids("score", [(str(task), series) for task in range(tasks)]):
        sheet = Figure()
        draw(sheet.add_subplot())
        found.append(len(sheet.axes))
    assert found == panels
