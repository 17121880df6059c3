import itertools

import numpy as np
import pytest
from scipy import stats

from rlharness_core.stats.stratified import van_elteren


def test_on_one_task_it_is_mann_and_whitneys_test():
    base, candidate = np.array([1.0, 2, 2, 5, 7, 8]), np.array([2.0, 6, 9, 9, 11])
    expected = stats.mannwhitneyu(candidate, base, method="asymptotic").pvalue
    assert van_elteren([(base, candidate)]).p_value == pytest.approx(expected)


def test_tasks_of_unequal_size_worked_by_hand():
    # T = 2/5 + 9/14, V = 1/15 + 3/28, and the larger step is 1/5.
    pairs = [(np.arange(2.0), np.arange(2.0) + 9), (np.arange(3.0), np.arange(3.0) + 9)]
    assert van_elteren(pairs).z == pytest.approx((2 / 5 + 9 / 14 - 0.1) / (1 / 15 + 3 / 28) ** 0.5)


def test_the_rounding_of_a_mean_is_a_tie():
    assert van_elteren([(np.full(3, 0.3), np.full(3, 0.1 + 0.2))] * 13).p_value == 1


@pytest.mark.parametrize(
    ("scores", "tasks"), [([0, 1, 2, 3], 2), ([0, 1, 2, 3], 4), ([0, 0, 0, 1], 4), (range(6), 2)]
)
def test_of_all_ways_to_split_few_seeds_at_most_alpha_are_significant(scores, tasks):
    scores = np.array(scores, float)
    chosen = map(list, itertools.combinations(range(scores.size), scores.size // 2))
    splits = [(np.delete(scores, some), scores[some]) for some in chosen]
    p_values = np.array([van_elteren(p).p_value for p in itertools.product(splits, repeat=tasks)])
    assert np.mean(p_values < 0.025) <= 0.025
