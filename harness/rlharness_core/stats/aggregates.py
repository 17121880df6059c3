"""Summaries of normalised scores over several tasks, as Agarwal et al. (2021) define them.

Each function takes the seeds' scores on each task, where higher is better. Every interval is a
95% percentile bootstrap that draws the seeds of each task separately.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rlharness_core.records.estimate import Estimate
from rlharness_core.stats.estimates import bootstrap_estimates, middle_means, percentile_estimate

Floats = NDArray[np.float64]

AGGREGATE_NAMES = {
    "interquartile_mean": "Interquartile mean",
    "median": "Median",
    "mean": "Mean",
    "optimality_gap": "Optimality gap",
}
CURVE_RESAMPLES = 2_000


def aggregates(scores: Sequence[Floats]) -> dict[str, Estimate]:
    """For the scores x of all runs, and the mean m of each task:

    interquartile mean   the mean of the middle half of x
    median, mean         those of m
    optimality gap       1 − mean(min(x, 1))
    """
    sizes = np.array([task.size for task in scores])

    def statistics(rows: Floats) -> Floats:
        means = np.add.reduceat(rows, np.cumsum(sizes) - sizes, axis=1) / sizes
        gaps = 1 - np.minimum(rows, 1).mean(axis=1)
        return np.column_stack([middle_means(rows), np.median(means, axis=1), means.mean(1), gaps])

    return dict(zip(AGGREGATE_NAMES, bootstrap_estimates(scores, statistics), strict=True))


def performance_profile(scores: Sequence[Floats], thresholds: Floats) -> list[Estimate]:
    """For each threshold τ, the share of all runs with x > τ."""

    def shares(rows: Floats) -> Floats:
        return np.column_stack([(rows > threshold).mean(axis=1) for threshold in thresholds])

    return bootstrap_estimates(scores, shares, CURVE_RESAMPLES)


def interquartile_mean_curve(scores: Sequence[Floats]) -> list[Estimate]:
    """The interquartile mean at each point of training. A task's scores are [seeds, points]."""
    return [
        bootstrap_estimates(
            [task[:, point] for task in scores],
            lambda rows: middle_means(rows)[:, None],
            CURVE_RESAMPLES,
        )[0]
        for point in range(scores[0].shape[1])
    ]


def mean_probability_of_improvement(
    base: Sequence[Floats], candidate: Sequence[Floats]
) -> Estimate:
    """P(X > Y) + ½ P(X = Y) for a candidate's seed X and a base's Y, averaged over the tasks."""
    generator = np.random.default_rng(0)
    value, resampled = 0.0, np.zeros(CURVE_RESAMPLES)
    for old, new in zip(base, candidate, strict=True):
        wins = (1 + np.sign(np.sort(new)[:, None] - np.sort(old))) / 2
        new_weights, old_weights = (
            generator.multinomial(n, np.full(n, 1 / n), CURVE_RESAMPLES) / n for n in wins.shape
        )
        value += float(wins.mean()) / len(base)
        resampled += ((new_weights @ wins) * old_weights).sum(axis=1) / len(base)
    if min(task.size for task in (*base, *candidate)) < 2:
        return Estimate(value, np.nan, np.nan)
    return percentile_estimate(value, resampled)


def default_reference(values: Floats) -> tuple[float, float]:
    """A task's scores for 0 and 1 where the user gave none: the lowest and the highest value.

    If all values are equal, they count as 1.
    """
    low, high = float(values.min()), float(values.max())
    return (low, high) if low < high else (high - (abs(high) or 1.0), high)
