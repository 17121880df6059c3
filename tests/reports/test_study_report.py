import csv
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from matplotlib.figure import Figure

from rlharness_core.records.study_result import HeldOut, StudyResult, Trial
from rlharness_core.stats.estimates import mean_interval
from rlharness_reports import plots
from rlharness_reports.page import figures
from rlharness_reports.study_heatmap import heatmap_figures, squares
from rlharness_reports.study_report import study_page
from rlharness_reports.writing import write_page
from rlharness_studies.winner import front_of, judge_finalists, summarise

EPOCHS = ("actor_epochs", "critic_epochs")
HOSTILE = "=<img src=x onerror=alert(1)> $\\x$ |"


def made_up(space, score=lambda *values: 100 * np.log2(values[0]) + 30 * np.log2(values[1])):
    """A finished grid whose first cell is the default and whose last two are the finalists."""
    generator = np.random.default_rng(0)

    def scored(values, seeds):
        scores = tuple(score(*values) + generator.normal(0, 20, seeds))
        return {"scores": scores, "score": mean_interval(scores)}

    trials = [
        Trial(number, dict(zip(space, values, strict=True)), "complete", **scored(values, 4))
        for number, values in enumerate(product(*space.values()))
    ]
    trials = [replace(trial, compute=100.0 * (1 + trial.number % 7)) for trial in trials]
    entries = [
        HeldOut(
            t.params, t.number == 0, t.number, compute=t.compute, **scored(t.params.values(), 6)
        )
        for t in (trials[0], trials[-1], trials[-2])
    ]
    held_out, winner = judge_finalists(entries, 1)
    return StudyResult(
        name="made-up",
        summary=summarise(held_out, winner, 1, "final return"),
        trials=tuple(trials),
        held_out=held_out,
        winner=winner,
        error=None,
        seeds=(0, 1, 2, 3),
        held_out_seeds=tuple(range(1000, 1006)),
        space=space,
        pareto_front=tuple(trial.number for trial in front_of(trials, 1)),
        importances=dict(zip(space, (0.9, 0.1), strict=False)),
        noise_share=0.04,
        command="rlharness study made-up.toml",
    )


@pytest.fixture(scope="module")
def epochs():
    result = made_up({"critic_epochs": (1, 2, 4, 8), "actor_epochs": (8, 1, 2)})
    trials = list(result.trials)
    trials[1] = replace(trials[1], state="failed", score=None, scores=(), error="Boom: it broke")
    trials[2] = replace(trials[2], state="pruned", scores=trials[2].scores[:2])
    front = tuple(trial.number for trial in front_of(trials, 1))
    return replace(result, trials=tuple(trials), pareto_front=front)


def drawn_heatmap(result, monkeypatch):
    axes = Figure().add_subplot()
    monkeypatch.setattr(plots, "figure", lambda name, description, draw, **_: draw(axes))
    next(heatmap_figures(result, EPOCHS))
    return axes


def test_the_heatmap_puts_each_score_and_the_diagonal_in_its_place(epochs, monkeypatch):
    axes = drawn_heatmap(epochs, monkeypatch)
    assert (axes.get_ylabel(), axes.get_xlabel()) == EPOCHS
    assert [tick.get_text() for tick in axes.get_yticklabels()] == ["1", "2", "8"]
    texts = {text.get_position(): text.get_text() for text in axes.texts}
    trial = next(t for t in epochs.trials if t.params == {"actor_epochs": 8, "critic_epochs": 2})
    # t(0.975, 3) = 3.182
    mean, half_width = np.mean(trial.scores), 3.182 * np.std(trial.scores, ddof=1) / 2
    assert texts[1, 2] == f"{mean:.1f}\n±{half_width:.1f}"
    assert axes.images[0].get_array()[2, 1] == pytest.approx(mean)
    assert texts[0, 0] == "failed"
    assert texts[0, 1].endswith("pruned")
    framed = [tuple(np.round(frame.get_center())) for frame in axes.patches]
    assert framed == [(0, 0), (1, 1), (3, 2)]


def test_trials_that_share_a_cell_are_averaged_seed_by_seed():
    result = made_up({"actor_epochs": (1, 2), "critic_epochs": (1, 2), "gamma": (0.9, 0.99)})
    first, second = (np.array(trial.scores) for trial in result.trials[:2])
    assert squares(result, EPOCHS)[0].score == pytest.approx(mean_interval((first + second) / 2))


def test_the_page_works_on_a_phone_and_opens_with_the_answer(epochs, open_page, tmp_path):
    page = study_page(epochs)
    names = [figure.name for figure in figures(page.blocks)]
    assert names == ["held-out", "heatmap", "pareto", "importances"]
    text = open_page(write_page(page, tmp_path / "report.html")[0]).inner_text("body")
    assert text.index("WINNER") < text.index(epochs.summary) < text.index("6 fresh seeds\n")
    assert "Boom: it broke" in text


def test_users_text_stays_text(open_page, tmp_path):
    result = made_up({HOSTILE: (HOSTILE, [64, 64], None)}, lambda value: len(str(value)))
    result = replace(result, name=HOSTILE, settings={HOSTILE: HOSTILE}, importances={})
    page = open_page(write_page(study_page(result), tmp_path / "report.html")[0])
    assert HOSTILE in page.inner_text("body")
    assert page.locator("img[src=x]").count() == 0


def test_a_large_grid_gets_a_map_of_its_uncertainty():
    result = made_up({"actor_epochs": (1, 2), "critic_epochs": tuple(range(1, 21))})
    assert [figure.name for figure in heatmap_figures(result, EPOCHS)] == ["heatmap", "uncertainty"]


@pytest.mark.filterwarnings("error")
def test_equal_scores_of_a_single_seed_can_be_drawn(epochs):
    same = {"state": "complete", "scores": (500.0,), "score": mean_interval([500]), "error": None}
    trials = tuple(replace(trial, **same) for trial in epochs.trials)
    result = replace(epochs, trials=trials, seeds=(0,), held_out=(), importances={})
    assert [figure.name for figure in figures(study_page(result).blocks)] == ["heatmap", "pareto"]


def test_the_csv_holds_every_seed_exactly(epochs, tmp_path):
    (path,) = write_page(study_page(epochs), tmp_path / "report.csv")
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    fresh = [row for row in rows if row["stage"] == "held_out"]
    assert [float(row["score"]) for row in fresh] == [s for e in epochs.held_out for s in e.scores]
    assert [row["seed"] for row in rows if row["state"] == "pruned"] == ["0", "1"]
    assert [row["score"] for row in rows if row["state"] == "failed"] == [""]
