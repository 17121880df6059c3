import numpy as np
import pytest

from rlharness_core.records.histories import Curve, RunHistory
from rlharness_studies.definition import Objective
from rlharness_studies.scoring import SeedRun, measure

RISING = ([0, 100], [0.0, 100.0])


def seed_run(seed=0, status="finished", steps=None, **curves):
    made = {name: Curve(np.array(x), np.array(y, float)) for name, (x, y) in curves.items()}
    return SeedRun(RunHistory("", made, status, seed=seed, run_id=f"id{seed}"), 2.5, steps)


@pytest.mark.parametrize(
    ("objective", "curves", "expected"),
    [
        (Objective(), {"episode_return": RISING, "eval_return": ([50, 100], [1, 7])}, 7),
        (Objective(), {"episode_return": RISING}, 100),
        (Objective("auc"), {"episode_return": RISING, "eval_return": ([100], [7])}, 50),
        # The last episode ended halfway through the run, and its level holds: (50 + 100) / 2.
        (Objective("auc"), {"episode_return": RISING, "loss": ([200], [1])}, 75),
        (Objective(metric="loss"), {"episode_return": RISING, "loss": ([0, 10], [2, 2])}, 2),
    ],
)
def test_scores_of_hand_worked_curves(objective, curves, expected):
    assert measure([seed_run(**curves)], objective).scores == pytest.approx((expected,))


@pytest.mark.parametrize(
    "bad",
    [
        seed_run(1, "diverged", episode_return=RISING),
        seed_run(1, episode_return=([1, 2], [1, np.inf])),
        seed_run(1, episode_return=([1, 2], [1, np.nan])),
    ],
)
def test_a_seed_that_diverges_is_an_error_and_keeps_its_place(bad):
    found = measure([seed_run(episode_return=RISING), bad], Objective())
    assert (found.scores, found.run_ids) == ((100, None), ("id0", "id1"))
    assert found.error.startswith("seed 1 diverged")


def test_a_run_without_the_metric_is_an_error_that_lists_what_it_logged():
    found = measure([seed_run(loss=RISING, eval_return=([9], [1]))], Objective("auc"))
    assert found.scores == ()
    assert "set the study's metric to one of eval_return, loss" in found.error


def test_compute_is_logged_steps_then_counted_steps_then_seconds():
    logged = {"actor_gradient_steps": ([1, 2], [2, 4]), "critic_gradient_steps": ([1, 2], [5, 10])}
    runs = [{"steps": 99, **logged}, {"steps": 99}, {}]
    found = [measure([seed_run(episode_return=RISING, **run)], Objective()) for run in runs]
    assert [(each.compute, each.compute_unit) for each in found] == [
        (14, "gradient steps"),
        (99, "gradient steps"),
        (2.5, "seconds"),
    ]


def test_the_last_evaluation_and_the_final_return_go_by_different_names():
    run = seed_run(episode_return=RISING, eval_return=([50, 100], [1, 7]))
    found = [measure([run], Objective(summary)) for summary in ("return", "final")]
    assert [(each.score_name, each.scores) for each in found] == [
        ("last evaluation", (7,)),
        ("final return", (100,)),
    ]
