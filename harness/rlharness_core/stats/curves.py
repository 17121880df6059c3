"""Learning curves as functions of environment steps.

A curve is the straight lines between its finite points, level before the first and after the
last. Its area is an integral of that function. Its final value is a mean of logged points alone,
because a line from an earlier point would lower it the more, the less often a run logged.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlharness_core.records.histories import EPISODE_RETURN, EVAL_RETURN, Curve

SAME_LENGTH_SHARE = 0.95
"""Runs that cover this much of one another's steps count as equally long."""
OVERFLOW = 1e60
"""Larger values count as infinite: MLflow stores that as the largest float, and powers overflow."""


def finite_part(curve: Curve) -> Curve:
    """The curve without its NaN and infinite points."""
    finite = np.abs(curve.values) < OVERFLOW
    return curve if finite.all() else Curve(curve.env_steps[finite], curve.values[finite])


def has_diverged(curve: Curve) -> bool:
    """Whether the curve reaches infinity, or turns NaN for good."""
    return bool((np.abs(curve.values) >= OVERFLOW).any()) or curve.ends_in_nan


def mean_between(curve: Curve, first_env_step: float, last_env_step: float) -> float:
    """∫ₐᵇ f(s) ds / (b − a), or f(b) where a ≥ b. NaN for a curve with no finite point."""
    curve = finite_part(curve)
    if not curve.values.size:
        return float("nan")
    if first_env_step >= last_env_step:
        return float(np.interp(last_env_step, curve.env_steps, curve.values))
    return float(_window_means(curve, np.array([first_env_step, last_env_step], float))[0])


def area_under_curve(
    curve: Curve, last_env_step: float | None = None, first_env_step: float = 0
) -> float:
    """The area divided by its width, so in the metric's units. By default to the curve's end."""
    return mean_between(curve, first_env_step, _end(curve, last_env_step))


def final_return(
    curve: Curve, last_env_step: float | None = None, points: int | None = None
) -> float:
    """The mean of the points at steps s with 0.9 T ≤ s ≤ T, or the last point if there is none.

    T is `last_env_step`, by default the curve's end. With `points`, it is the mean of that many
    last points instead. NaN for a curve with no finite point.
    """
    curve = finite_part(curve)
    if not curve.values.size:
        return float("nan")
    last = _end(curve, last_env_step)
    values = curve.values[(10 * curve.env_steps >= 9 * last) & (curve.env_steps <= last)]
    if points or not values.size:
        values = points_until(curve, last).values[-(points or 1) :]
    # Averaging the distance from the first value keeps a level curve exactly level.
    return float(values[0] + np.mean(values - values[0]))


def run_score(
    curves: Mapping[str, Curve], metric: str | None = None, points: int | None = None
) -> float | None:
    """One run's final value of the metric, or else of the return. NaN if that has diverged."""
    names = [metric] if metric else [EPISODE_RETURN, EVAL_RETURN]
    curve = next((curves[name] for name in names if name in curves), None)
    if curve is None:
        return None
    return float("nan") if has_diverged(curve) else final_return(curve, points=points)


def points_until(curve: Curve, last_env_step: float) -> Curve:
    """The points up to that step, and at least one. A curve that is about as long stays whole.

    Rollouts seldom divide a budget evenly, so a final evaluation often lies just beyond it.
    """
    if SAME_LENGTH_SHARE * curve.env_steps[-1] <= last_env_step:
        return curve
    nearest = curve.env_steps[np.abs(curve.env_steps - last_env_step).argmin()]
    end = nearest if SAME_LENGTH_SHARE * nearest <= last_env_step else last_env_step
    kept = curve.env_steps <= max(end, curve.env_steps[0])
    return Curve(curve.env_steps[kept], curve.values[kept])


def align(curves: Sequence[Curve], env_steps: ArrayLike) -> NDArray[np.float64]:
    """The curves on one rising grid, shaped [curves, grid]; NaN where a curve has ended.

    Each value is the mean over the stretch that is nearest to its grid point, so a dense, noisy
    curve is averaged rather than sampled.
    """
    grid = np.asarray(env_steps, dtype=np.float64)
    edges = np.concatenate([grid[:1], (grid[1:] + grid[:-1]) / 2, grid[-1:]])
    aligned = np.full((len(curves), grid.size), np.nan)
    for row, curve in zip(aligned, map(finite_part, curves), strict=True):
        if curve.values.size:
            row[:] = _window_means(curve, edges)
            row[edges[:-1] > curve.env_steps[-1]] = np.nan
    return aligned


def _end(curve: Curve, last_env_step: float | None) -> float:
    return float(curve.env_steps.max(initial=0)) if last_env_step is None else last_env_step


def _window_means(curve: Curve, edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """The mean between each two neighbouring edges, by the trapezoid rule, which is exact here."""
    inside = (curve.env_steps > edges[0]) & (curve.env_steps < edges[-1])
    knots = np.union1d(edges, curve.env_steps[inside])
    heights = np.interp(knots, curve.env_steps, curve.values)
    # Integrating the distance from the first height keeps a level curve exactly level.
    rises = heights - heights[0]
    areas = np.concatenate([[0.0], np.cumsum(np.diff(knots) * (rises[1:] + rises[:-1]) / 2)])
    at = np.searchsorted(knots, edges)
    widths = np.diff(edges)
    means = np.divide(np.diff(areas[at]), widths, out=rises[at[1:]], where=widths > 0)
    return np.asarray(heights[0] + means)


def moving_average(curve: Curve, points: int = 0, env_steps: float = 0) -> Curve:
    """Each value becomes the mean of a centred window: that many points, or else steps, wide."""
    steps, index = curve.env_steps, np.arange(curve.values.size)
    if points:
        first, end = index - points // 2, index + (points + 1) // 2
    else:
        first = np.searchsorted(steps, steps - env_steps / 2, "left")
        end = np.searchsorted(steps, steps + env_steps / 2, "right")
    first, end = first.clip(min=0), end.clip(max=index.size)
    sums = np.concatenate([[0.0], np.cumsum(curve.values)])
    return Curve(steps, (sums[end] - sums[first]) / (end - first))
