from itertools import product

import numpy as np
import pytest
from scipy import stats

from rlharness_core.stats import aggregates

SCORES = [np.array([0.0, 0.2, 1.6]), np.array([0.4, 0.8, 0.9]), np.array([1.0, 3.0, 0.5])]


def test_aggregates_worked_by_hand():
    found = {name: each.value for name, each in aggregates.aggregates(SCORES).items()}
    assert found == pytest.approx(
        {
            "interquartile_mean": (0.4 + 0.5 + 0.8 + 0.9 + 1.0) / 5,
            "median": 0.7,
            "mean": (0.6 + 0.7 + 1.5) / 3,
            "optimality_gap": (1 + 0.8 + 0.6 + 0.2 + 0.1 + 0.5) / 9,
        }
    )


def test_a_task_with_more_seeds_does_not_weigh_more_in_the_mean():
    assert aggregates.aggregates([np.zeros(8), np.ones(2)])["mean"].value == 0.5


def test_the_intervals_are_those_of_a_bootstrap_within_each_task():
    generator = np.random.default_rng(1)
    scores = [generator.normal(level, 0.1, 8) for level in (0, 0.5, 2, 3)]

    def trimmed(*tasks, axis):
        return stats.trim_mean(np.concatenate(tasks, axis=axis), 0.25, axis=axis)

    expected = stats.bootstrap(scores, trimmed, method="percentile", rng=2).confidence_interval
    found = aggregates.aggregates(scores)["interquartile_mean"]
    assert found[1:] == pytest.approx(tuple(expected), abs=0.003)


def test_the_profile_counts_runs_strictly_above():
    profile = aggregates.performance_profile(SCORES, np.array([-1, 0, 1, 3]))
    assert [each.value for each in profile] == pytest.approx([1, 8 / 9, 2 / 9, 0])


def test_the_probability_of_improvement_and_its_exact_bootstrap():
    base, candidate = np.array([0.0, 1, 2]), np.array([1.0, 3, 4])
    found = aggregates.mean_probability_of_improvement([base], [candidate])
    shares = [
        stats.mannwhitneyu(new, old).statistic / 9
        for old, new in product(product(base, repeat=3), [*product(candidate, repeat=3)])
    ]
    assert found.value == pytest.approx(7.5 / 9)
    assert found[1:] == pytest.approx(np.quantile(shares, [0.025, 0.975]), abs=0.06)
