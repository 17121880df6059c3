"""The statistics of a study, as pure functions. Higher scores are better throughout.

Every setting runs on the same seeds, so settings are compared seed by seed.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlharness_core.records.estimate import Estimate
from rlharness_core.stats.bounds import Sample, lower_bound
from rlharness_core.stats.estimates import mean_interval

ALPHA = 0.05
MIN_HELD_OUT_SEEDS = 3
"""With two, a score that takes few values gives equal differences, and so a winner, by chance."""
SEEDS_TO_SEE_A_COLLAPSE = 32
"""So many miss a collapse of one seed in ten with probability 0.9³² = 3.4%, which is below α."""
MIN_TRIALS_TO_PRUNE = 3
ROUNDING = 1e-6
"""Scores that agree to this relative size are equal: trainers compute in float32."""


def difference(scores: ArrayLike, reference: ArrayLike, *, comparisons: int = 1) -> Estimate:
    """The mean of xᵢ − rᵢ over seeds i, with an interval at level 1 − α / comparisons.

    By Bonferroni's inequality, that many intervals hold together with probability 1 − α. A winner
    needs an interval above zero, which equally good settings give with probability α / 2.

    Each end is Student's or Gaffke's, whichever is further out. Gaffke's imagines one more seed
    like the most extreme, since Student's is too short on the side of a rare collapse.
    """
    paired, alpha = _paired(scores, reference), ALPHA / comparisons
    mean, low, high = mean_interval(paired, 1 - alpha)
    zero = Sample.of(np.zeros(1))
    lowest, negated_highest = (
        lower_bound(zero, Sample.of(side), float(side.min()), 0.0, alpha / 2)
        for side in (paired, -paired)
    )
    return Estimate(mean, min(low, lowest), max(high, -negated_highest))


def should_prune(scores: Sequence[float], earlier: Sequence[Sequence[float]]) -> bool:
    """Whether a trial's first seeds are below the earlier trials' medians, one-sided at α.

    The reference is the median and not the best trial, which is the luckiest, and there is one
    look and not one a seed. Either would prune many trials that are as good as the rest.
    """
    if len(earlier) < MIN_TRIALS_TO_PRUNE:
        return False
    return mean_interval(_paired(scores, np.median(earlier, axis=0)), 1 - 2 * ALPHA).high < 0


def pareto_front(scores: Sequence[float], costs: Sequence[float]) -> list[int]:
    """The indexes of the points that score higher than every point that costs no more."""
    front: list[int] = []
    for index in sorted(range(len(scores)), key=lambda i: (costs[i], -scores[i])):
        if not front or scores[index] > scores[front[-1]]:
            front.append(index)
    return front


def noise_share(scores: Sequence[Sequence[float]]) -> float | None:
    """The part of the variance between trials' means that seed noise explains: min(1, 1 / F).

    `scores` is trials × seeds, and F = MS(trials) / MS(residual) of their two-way analysis of
    variance. None where there is too little to tell.
    """
    table = np.asarray(scores, dtype=float)
    if table.ndim != 2 or min(table.shape) < 2:
        return None
    trials, seeds = table.shape
    means = table.mean(axis=1)
    residuals = table - means[:, None] - table.mean(axis=0) + table.mean()
    between = seeds * means.var(ddof=1)
    within = np.square(residuals).sum() / ((trials - 1) * (seeds - 1))
    return float(within / between) if between > within else 1.0


def _paired(scores: ArrayLike, reference: ArrayLike) -> NDArray[np.float64]:
    ours, theirs = np.asarray(scores, dtype=float), np.asarray(reference, dtype=float)
    if ours.shape != theirs.shape:
        raise ValueError(f"scores of {ours.shape} seeds cannot be paired with {theirs.shape}")
    return np.where(np.isclose(ours, theirs, rtol=ROUNDING, atol=0), 0.0, ours - theirs)
