import csv
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from matplotlib.figure import Figure

from rlharness_core.records.histories import Curve, RunHistory
from rlharness_core.records.study_result import HeldOut, StudyResult, Trial
from rlharness_core.stats.estimates import mean_interval
from rlharness_reports import plots
from rlharness_reports.page import figures
from rlharness_reports.study_cells import squares
from rlharness_reports.study_curves import finalist_curves
from rlharness_reports.study_heatmap import heatmap_figures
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
    assert (axes.get_ylabel(), axes.get_xlabel()) == ("Actor epochs", "Critic epochs")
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


def test_a_map_holds_other_settings_fixed_and_marks_only_what_ran_at_them(monkeypatch):
    space = {"actor_epochs": (1, 2), "critic_epochs": (1, 2), "lr": (0.001, 0.01)}
    result = made_up(space, lambda actor, critic, lr: 50 * actor + 1e5 * lr)
    maps = []
    monkeypatch.setattr(plots, "figure", lambda name, description, draw, **_: maps.append(draw))
    list(heatmap_figures(result, EPOCHS))
    marked = {}
    for draw in maps:
        draw(axes := Figure().add_subplot())
        for mark in axes.lines:
            column, row = np.round(mark.get_xydata()[0]).astype(int)
            marked[mark.get_marker()] = axes.images[0].get_array()[row, column]
    searched = [result.trials[entry.trial].score.value for entry in result.held_out]
    assert len(maps) == 2
    assert marked == pytest.approx(dict(zip("s*o", searched, strict=True)))


def sampled(trials, noise=0.0):
    """Each trial has a learning rate of its own, which matters most and is best at 0.001."""
    generator = np.random.default_rng(1)
    found = []
    for number in range(trials):
        actor, critic, lr = 1 + number % 2, 1 + number // 2 % 2, 10 ** generator.uniform(-5, -1)
        score = 10 * actor + critic - 100 * (np.log10(lr) + 3) ** 2 + noise * generator.normal()
        params = {"actor_epochs": actor, "critic_epochs": critic, "lr": lr}
        found.append(Trial(number, params, "complete", (score,) * 2, mean_interval([score] * 2)))
    space = {"actor_epochs": (1, 2), "critic_epochs": (1, 2), "lr": "1e-5 to 0.1"}
    grid = made_up(dict.fromkeys(EPOCHS, (1, 2)))
    bare = {"held_out": (), "winner": None, "pareto_front": (), "importances": {}}
    return replace(grid, trials=tuple(found), space=space, log_keys=("lr",), **bare)


def test_sampled_settings_are_adjusted_for_or_else_not_mapped():
    cells = squares(sampled(12), EPOCHS, {"lr": 0.001})
    assert [cell.score.value for cell in cells] == pytest.approx([11, 21, 12, 22])
    assert {cell.state for cell in cells} == {"adjusted"}
    names = [figure.name for figure in figures(study_page(sampled(4)).blocks)]
    assert names == ["by-actor_epochs", "by-critic_epochs", "by-lr"]


def test_the_finalists_curves_are_named_by_their_settings(monkeypatch):
    result = made_up({"actor_epochs": (1, 2), "critic_epochs": (1, 4), "lr": (0.001, 0.01)})
    held_out = tuple(
        replace(entry, run_ids=(str(entry.trial), "gone")) for entry in result.held_out
    )
    result = replace(result, held_out=held_out, winner=held_out[2])
    runs = {
        str(entry.trial): RunHistory(
            "run", {"episode_return": Curve(np.arange(2), np.full(2, 1.0 * entry.trial))}
        )
        for entry in held_out
    }
    axes = Figure().add_subplot()
    monkeypatch.setattr(plots, "figure", lambda name, description, draw, **_: draw(axes))
    list(finalist_curves(result, runs, None))
    (legend,) = axes.figure.legends
    assert legend.get_title().get_text() == "actor epochs / critic epochs / learning rate"
    names = [text.get_text().strip() for text in legend.texts]
    assert names == ["1/1/0.001, default", "2/4/0.001, winner", "2/4/0.01"]
    assert [line.get_ydata()[0] for line in axes.lines[1::2]] == [0, 6, 7]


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
