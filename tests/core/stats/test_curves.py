import numpy as np
import pytest

from rlharness_core.records.histories import Curve
from rlharness_core.stats.curves import align, area_under_curve, final_return, has_diverged

NAN, INF = np.nan, np.inf


def curve(env_steps, values):
    return Curve(np.array(env_steps, np.int64), np.array(values, float))


def test_area_and_final_value_worked_by_hand():
    ramp = curve([20, 60, 100], [0, 40, 20])
    # Level at 0 for 20 steps, then trapezoids of 800 and 1,200.
    assert area_under_curve(ramp) == pytest.approx(20)
    assert area_under_curve(ramp, 60, 20) == pytest.approx(20)
    assert area_under_curve(ramp, 200) == pytest.approx((2000 + 100 * 20) / 200)
    assert (final_return(ramp), final_return(ramp, 60)) == (20, 40)
    noisy = curve([0, 89, 90, 95, 100], [0, 1000, 1, 2, 6])
    assert final_return(noisy) == 3
    assert [final_return(noisy, points=n) for n in (1, 2, 9)] == [6, 4, 1009 / 5]


def test_the_logging_rate_changes_nothing():
    dense_at_first = [*range(100), 1000]
    for env_steps in ([0, 1000], dense_at_first):
        line = curve(env_steps, env_steps)
        assert area_under_curve(line) == pytest.approx(500)
    for every in (1, 10, 50, 100):
        assert final_return(curve(*[range(0, 1001, every)] * 2)) == 950
    for evaluations in (2, 5, 21):
        env_steps = np.linspace(0, 1000, evaluations)
        assert final_return(curve(env_steps, 480.9 * (env_steps > 850))) == 480.9


@pytest.mark.parametrize(
    ("env_steps", "expected"),
    [
        ([0, 500, 800], 800),
        ([0, 1024], 1024),  # The last rollout passed the budget.
        ([0, 800, 1600, 2400], 800),
        ([0, 510, 1020, 1530], 1020),
    ],
)
def test_without_a_point_in_the_last_tenth_the_last_one_counts(env_steps, expected):
    line = curve(env_steps, env_steps)
    assert final_return(line, 1000) == final_return(line, 1000, points=1) == expected


def test_one_point_and_none():
    assert final_return(curve([50], [7])) == area_under_curve(curve([0], [7])) == 7
    assert np.isnan(final_return(curve([], [])))
    assert np.isnan(area_under_curve(curve([1], [NAN])))


def test_align_averages_dense_curves_and_ends_short_ones():
    zigzag = curve(range(101), [10 * (step % 2) for step in range(101)])
    short = curve([0, 20, 50], [0, NAN, 50])
    aligned = align([zigzag, short, curve([], [])], [0, 40, 80, 100])
    np.testing.assert_allclose(aligned[0], [5, 5, 5, 5])
    np.testing.assert_allclose(aligned[1], [10, (30 * 35 + 10 * 50) / 40, NAN, NAN])
    assert np.isnan(aligned[2]).all()


@pytest.mark.parametrize(
    ("values", "diverged"),
    [
        ([1, 2, 3], False),
        ([NAN, NAN, 1, 2], False),
        ([1, NAN, 2, NAN], False),
        ([], False),
        ([1, 2, NAN], True),
        ([NAN, NAN, 1, 2, NAN], True),
        ([1, NAN, 2, NAN, NAN], True),
        ([NAN], True),
        ([1, -INF, 2], True),
        ([1, 1.797e308], True),
    ],
)
def test_gaps_are_not_divergence(values, diverged):
    assert has_diverged(curve(range(len(values)), values)) is diverged
