import numpy as np
import pytest
from scipy import stats

from rlharness_core.records.estimate import Estimate
from rlharness_core.records.study_result import setting_text
from rlharness_core.records.text import estimate_text
from rlharness_studies.statistics import (
    difference,
    noise_share,
    pareto_front,
    should_prune,
)


def test_difference_is_scipys_paired_interval_at_the_corrected_level():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 9))
    expected = stats.ttest_rel(ours, theirs).confidence_interval(1 - 0.05 / 4)
    found = difference(ours, theirs, comparisons=4)
    assert (found.low, found.high) == pytest.approx(tuple(expected))


def test_a_collapse_that_was_seen_lengthens_its_side_of_the_interval():
    # With the imagined one, 2 of 33 seeds collapse: Clopper and Pearson's bound for 1 of 32.
    gains = np.array([-400.0] + [50.0] * 31)
    rate = stats.binomtest(1, 32).proportion_ci(0.95).high
    assert stats.ttest_1samp(gains, 0).pvalue < 0.05
    assert difference(gains, np.zeros(32)).low == pytest.approx(50 - 450 * rate)
    assert difference(np.zeros(32), gains).high == pytest.approx(450 * rate - 50)


def test_rounding_is_no_difference():
    assert difference([0.1 + 0.2] * 5, [0.3] * 5) == Estimate(0, 0, 0)


def test_unequal_seeds_are_not_paired():
    with pytest.raises(ValueError, match="cannot be paired"):
        difference([1, 2, 3], [1])


def test_pruning_needs_earlier_trials_and_a_clear_gap():
    earlier = [[10, 20, 30], [11, 21, 31], [12, 22, 32]]
    assert should_prune([5, 14, 26], earlier)
    assert not should_prune([5, 14, 26], earlier[:2])
    assert not should_prune([5, 25, 26], earlier)
    assert not should_prune([11, 21, 31], earlier)


def test_pruning_spares_equally_good_trials():
    scores = np.random.default_rng(0).normal(size=(2000, 8, 3))
    rate = np.mean([should_prune(study[0], study[1:]) for study in scores])
    assert rate < 0.05 + 2 * np.sqrt(0.05 * 0.95 / 2000)


def test_pareto_front_drops_what_is_matched_or_beaten():
    scores, costs = [5, 3, 4, 5, 1, 9], [4, 2, 2, 8, 1, 16]
    assert pareto_front(scores, costs) == [4, 2, 0, 5]


def test_noise_share_of_a_hand_worked_table():
    # Means 1 and 5: MS(trials) = 2 · 8. Residuals are ±0.5: MS(residual) = 1.
    assert noise_share([[0, 2], [5, 5]]) == pytest.approx(1 / 16)
    assert noise_share([[0, 2], [2, 0]]) == 1
    assert noise_share([[1], [2]]) is None


def test_only_a_sampled_number_is_shortened():
    setting = {"gamma": 0.99995, "rate": 0.000312345678912, "on": True}
    assert setting_text(setting) == "gamma=0.99995 rate=0.0003123 on=true"


@pytest.mark.parametrize(
    ("value", "signed", "text"),
    [
        (Estimate(412.3, 380.1, 444.4), False, "412.3 (380.1 to 444.4)"),
        (Estimate(1.234, -0.5, 2.968), True, "+1.23 (-0.5 to +2.97)"),
        (Estimate(0.01234, 0.012, 0.01268), False, "0.0123 (0.012 to 0.0127)"),
        (Estimate(500, 500, 500), False, "500 (500 to 500)"),
        (Estimate(7, np.nan, np.nan), False, "7"),
        (Estimate(0, 0, 0), True, "0 (0 to 0)"),
    ],
)
def test_estimates_print_the_digits_that_matter(value, signed, text):
    assert estimate_text(value, signed=signed) == text
