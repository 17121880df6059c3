import numpy as np
import pytest
from scipy import stats

from rlharness_core.stats.bounds import Sample, lower_bound, upper_bound
from rlharness_core.stats.looks import ALPHA, look_alpha, plan_looks


@pytest.mark.parametrize(("seeds", "collapses"), [(8, 0), (30, 0), (48, 1), (96, 5), (40, 20)])
@pytest.mark.parametrize("alpha", [0.05, 0.002])
def test_on_two_values_the_lower_bound_is_clopper_and_pearsons(seeds, collapses, alpha):
    candidate = Sample.of((np.arange(seeds) >= collapses).astype(float))
    loss = -lower_bound(Sample.of(np.ones(seeds)), candidate, 0, 1, alpha)
    exact = stats.binomtest(collapses, seeds, alternative="less").proportion_ci(1 - alpha).high
    assert loss == pytest.approx(exact, rel=1e-6)


def test_the_lower_bound_is_the_quantile_of_randomly_weighted_means():
    generator = np.random.default_rng(0)
    base, candidate = generator.lognormal(4, 0.5, 12), generator.normal(70, 10, 20)

    def weighted(scores):
        return generator.dirichlet(np.ones(len(scores)), 200_000) @ scores

    differences = weighted([*candidate, 0]) - weighted([*base, 150])
    bound = lower_bound(Sample.of(base), Sample.of(candidate), 0, 150, 0.05)
    assert np.mean(differences < bound) == pytest.approx(0.05, abs=0.003)


@pytest.mark.parametrize("spreads", [(1, 9), (9, 1)])
def test_the_upper_bound_is_the_higher_of_welchs_and_students(spreads):
    generator = np.random.default_rng(0)
    base, candidate = generator.normal(0, spreads[0], 6), generator.normal(0, spreads[1], 40)
    expected = max(
        stats.ttest_ind(candidate, base, equal_var=pooled, alternative="less")
        .confidence_interval(0.99)
        .high
        for pooled in (True, False)
    )
    assert upper_bound(Sample.of(base), Sample.of(candidate), 0.01) == pytest.approx(expected)


def test_scores_without_any_spread():
    same = Sample.of(np.full(10, 500.0))
    assert lower_bound(same, same, 500, 500, 0.05) == upper_bound(same, same, 0.05) == 0


def test_looks():
    assert plan_looks(96) == (8, 24, 48, 96)
    assert plan_looks(50) == (8, 24, 50)
    assert plan_looks(300) == (8, 24, 48, 96, 192, 300)
    assert plan_looks(6) == (6,)


def test_the_looks_share_the_error_rate_whatever_the_cap():
    for cap in range(1, 500):
        assert sum(look_alpha(seeds, cap) for seeds in plan_looks(cap)) == pytest.approx(ALPHA)
