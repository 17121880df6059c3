"""Summaries of scores over seeds, with their intervals. No verdict rests on these."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from rlharness_core.records.estimate import Estimate

CONFIDENCE = 0.95
BOOTSTRAP_RESAMPLES = 10_000
_RESAMPLED_VALUES_AT_ONCE = 1_000_000


def mean_interval(scores: ArrayLike, confidence: float = CONFIDENCE) -> Estimate:
    """Student's interval: x̄ ± t(n − 1) · s / √n."""
    column = np.asarray(scores, dtype=np.float64).reshape(-1, 1)
    return Estimate(*(float(part[0]) for part in mean_band(column, confidence)))


def mean_band(
    aligned: NDArray[np.float64], confidence: float = CONFIDENCE
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """(mean, low, high): `mean_interval` of each column of [seeds, points], leaving NaN out."""
    present = ~np.isnan(aligned)
    counts = present.sum(axis=0).astype(np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = aligned.sum(axis=0, where=present) / counts
        variance = np.square(aligned - mean).sum(axis=0, where=present) / (counts - 1)
        half_width = special.stdtrit(counts - 1, (1 + confidence) / 2) * np.sqrt(variance / counts)
    return mean, mean - half_width, mean + half_width


def spread_band(
    aligned: NDArray[np.float64], kind: str
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """As `mean_band`, with the ends of `ci`, `se`, `std`, `quartiles`, `range` or `none`."""
    mean, low, high = mean_band(aligned)
    if kind == "ci" or not aligned.size:
        return mean, low, high
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # A column without values gives NaN.
        if kind in ("quartiles", "range"):
            low, high = np.nanquantile(aligned, [0, 1] if kind == "range" else [0.25, 0.75], axis=0)
            return mean, low, high
        deviation = np.nanstd(aligned, axis=0, ddof=1)
        error = deviation / np.sqrt(np.isfinite(aligned).sum(axis=0))
    half_width = {"std": deviation, "se": error, "none": np.nan}[kind]
    return mean, mean - half_width, mean + half_width


def interquartile_mean(scores: ArrayLike) -> float:
    """The mean without the lowest and the highest ⌊n / 4⌋ scores."""
    return float(middle_means(np.asarray(scores, dtype=np.float64).reshape(1, -1))[0])


def interquartile_mean_interval(
    scores_by_env: Sequence[ArrayLike], confidence: float = CONFIDENCE
) -> Estimate:
    """The interquartile mean of all scores, with a percentile bootstrap within each task."""
    return bootstrap_estimates(
        scores_by_env, lambda rows: middle_means(rows)[:, None], confidence=confidence
    )[0]


def bootstrap_estimates(
    scores_by_env: Sequence[ArrayLike],
    statistics: Callable[[NDArray[np.float64]], NDArray[np.float64]],
    resamples: int | None = None,
    confidence: float = CONFIDENCE,
) -> list[Estimate]:
    """Statistics with percentile intervals, from drawing each task's seeds with replacement.

    `statistics` maps rows of scores, task after task, to a row of figures for each. The resampling
    is seeded, and does not depend on the order of the seeds.
    """
    strata = [np.sort(np.asarray(scores, dtype=np.float64)) for scores in scores_by_env]
    values = statistics(np.concatenate(strata)[None])[0]
    if min(stratum.size for stratum in strata) < 2:
        return [Estimate(float(value), np.nan, np.nan) for value in values]
    generator, resamples = np.random.default_rng(0), resamples or BOOTSTRAP_RESAMPLES
    at_once = max(1, _RESAMPLED_VALUES_AT_ONCE // sum(stratum.size for stratum in strata))
    figures = []
    for done in range(0, resamples, at_once):
        count = min(at_once, resamples - done)
        drawn = [generator.choice(stratum, (count, stratum.size)) for stratum in strata]
        figures.append(statistics(np.hstack(drawn)))
    columns = zip(values, np.concatenate(figures).T, strict=True)
    return [percentile_estimate(value, resampled, confidence) for value, resampled in columns]


def percentile_estimate(
    value: float, resampled: NDArray[np.float64], confidence: float = CONFIDENCE
) -> Estimate:
    low, high = np.quantile(resampled, [(1 - confidence) / 2, (1 + confidence) / 2])
    return Estimate(float(value), float(low), float(high))


def probability_of_improvement(
    pairs: Sequence[tuple[ArrayLike, ArrayLike]], confidence: float = CONFIDENCE
) -> Estimate:
    """θ = P(candidate > base) + ½ P(candidate = base), averaged over (base, candidate) pairs.

    The interval holds every θ with |θ̂ − θ| ≤ z √V(θ), where for m and n seeds and N = (m + n) / 2

        V(θ) = θ (1 − θ) / (m n) · (1 + (N − 1) ((1 − θ) / (2 − θ) + θ / (1 + θ)))

    This is Newcombe's score interval. Unlike a bootstrap's, it does not shrink to a point when a
    few seeds of one side all beat the other's.
    """
    grid = np.linspace(0, 1, 10_001)
    shape = (1 - grid) / (2 - grid) + grid / (1 + grid)
    shares, variance = [], np.zeros_like(grid)
    for base_scores, candidate_scores in pairs:
        base, candidate = np.sort(base_scores), np.asarray(candidate_scores)
        beaten = np.searchsorted(base, candidate, "left") + np.searchsorted(
            base, candidate, "right"
        )
        shares.append(beaten.mean() / (2 * base.size))
        seeds = (base.size + candidate.size) / 2
        variance += grid * (1 - grid) * (1 + (seeds - 1) * shape) / (base.size * candidate.size)
    value = float(np.mean(shares))
    half_width = special.ndtri((1 + confidence) / 2) * np.sqrt(variance) / len(pairs)
    inside = grid[np.abs(grid - value) <= half_width]
    return Estimate(value, float(inside.min(initial=value)), float(inside.max(initial=value)))


def middle_means(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """The interquartile mean of each row."""
    cut = rows.shape[1] // 4
    return np.asarray(np.sort(rows, axis=1)[:, cut : rows.shape[1] - cut].mean(axis=1))
