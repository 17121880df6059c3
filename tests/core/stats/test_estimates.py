import numpy as np
import pytest
from scipy import stats

from rlharness_core.stats.estimates import (
    interquartile_mean,
    interquartile_mean_interval,
    mean_band,
    mean_interval,
    probability_of_improvement,
)

SCORES = np.random.default_rng(0).lognormal(size=(2, 30))


def test_mean_interval_is_students():
    expected = stats.ttest_1samp(SCORES[0], 0).confidence_interval(0.9)
    assert mean_interval(SCORES[0], 0.9) == pytest.approx((SCORES[0].mean(), *expected))


def test_a_band_leaves_out_curves_that_have_ended():
    mean, low, high = mean_band(np.array([[1, 1, np.nan], [3, np.nan, np.nan]]))
    np.testing.assert_allclose(mean, [2, 1, np.nan])
    np.testing.assert_allclose(
        [low, high], [[-10.706, *[np.nan] * 2], [14.706, *[np.nan] * 2]], 1e-4
    )


@pytest.mark.parametrize("seeds", [1, 2, 3, 4, 7, 30])
def test_interquartile_mean_is_the_quarter_trimmed_mean(seeds):
    scores = SCORES[0, :seeds]
    assert interquartile_mean(scores) == pytest.approx(stats.trim_mean(scores, 0.25))


def test_its_interval_is_a_bootstrap_within_each_environment():
    envs = [SCORES[0], 10 + SCORES[1, :20]]

    def statistic(*drawn, axis):
        return stats.trim_mean(np.concatenate(drawn, axis), 0.25, axis)

    expected = stats.bootstrap(envs, statistic, method="percentile", rng=1).confidence_interval
    estimate = interquartile_mean_interval(envs)
    assert estimate[1:] == pytest.approx(expected, abs=0.03 * (expected.high - expected.low))
    assert interquartile_mean_interval([scores[::-1] for scores in envs]) == estimate


def test_probability_of_improvement_is_mann_and_whitneys():
    base, candidate = SCORES.round()
    expected = stats.mannwhitneyu(candidate, base).statistic / 30**2
    assert probability_of_improvement([(base, candidate)]).value == pytest.approx(expected)
    two_envs = [(base, candidate), ([0], [1])]
    assert probability_of_improvement(two_envs).value == pytest.approx((expected + 1) / 2)


def test_one_seed_a_side_gives_wilsons_interval_for_one_trial():
    wilson = stats.binomtest(1, 1).proportion_ci(method="wilson")
    assert probability_of_improvement([([0], [1])]) == pytest.approx((1, *wilson), abs=1e-4)


def test_the_probabilitys_interval_covers():
    generator = np.random.default_rng(0)
    truth = stats.norm.cdf(1.5 / np.sqrt(2))
    draws = generator.normal([[0], [1.5]], 1, (400, 2, 6))
    found = [probability_of_improvement([tuple(pair)]) for pair in draws]
    assert 0.93 <= np.mean([each.low <= truth <= each.high for each in found]) < 1
