"""From groups of runs to what is drawn: the runs of each environment, on one grid of steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import RunGroup, RunHistory
from rlharness_core.records.metric_names import axis_of
from rlharness_core.stats.curves import align, finite_part, has_diverged, moving_average
from rlharness_core.stats.estimates import spread_band
from rlharness_core.stats.scoring import Remarks, counted_runs, runs_by_env
from rlharness_reports import figure_options
from rlharness_reports.numbers import Number

GRID_POINTS = 160
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Panel:
    """Every group's runs in one environment. A group with none there is present, and empty."""

    env: str | None
    groups: tuple[RunGroup, ...]


@dataclass(frozen=True)
class Series:
    """One metric of one group, on the grid `env_steps`."""

    name: str
    env_steps: Floats
    runs: Floats
    """Shaped [runs, grid]; NaN before a run's first point and after its last."""
    broke: tuple[bool, ...]
    """For each run, whether it diverged or crashed."""
    mean: Floats
    """NaN where fewer than half of the runs have a value."""
    low: Floats
    high: Floats
    axis: str
    """What the steps count."""


def panels(groups: Sequence[RunGroup], metric: str) -> list[Panel]:
    """The runs that a verdict counts, by environment, as the statistics assign them."""
    counted = [RunGroup(group.name, tuple(_counted(group, metric))) for group in groups]
    return [Panel(env, on_env) for env, on_env in runs_by_env(counted).items()]


def _counted(group: RunGroup, metric: str) -> Sequence[RunHistory]:
    try:
        return counted_runs(group, metric, Remarks([], []))
    except UsageError:  # No run has ended yet, and there is still something to look at.
        return group.runs


def broke(run: RunHistory, metric: str) -> bool:
    """Whether the run crashed or diverged, or this metric of it stopped being a number."""
    curve = run.curves.get(metric)
    return run.status in ("diverged", "failed") or (curve is not None and has_diverged(curve))


def has_values(run: RunHistory, metric: str) -> bool:
    return metric in run.curves and bool(finite_part(run.curves[metric]).values.size)


def series_of(panel: Panel, metric: str) -> list[Series]:
    """One series for each group, or none at all if no run has a finite value."""
    drawn = [[run for run in group.runs if has_values(run, metric)] for group in panel.groups]
    curves = [[finite_part(run.curves[metric]) for run in runs] for runs in drawn]
    ends = [curve.env_steps[end] for group in curves for curve in group for end in (0, -1)]
    if not ends:
        return []
    grid = np.unique(np.linspace(min(ends), max(ends), GRID_POINTS).round())
    half_step = (grid[-1] - grid[0]) / max(2 * (grid.size - 1), 1)
    options, axis = figure_options.current(), axis_of(run for runs in drawn for run in runs)
    if window := options.smooth:
        width = window.share * grid[-1]
        curves = [[moving_average(curve, window.points, width) for curve in own] for own in curves]
    series = []
    for group, runs, group_curves in zip(panel.groups, drawn, curves, strict=True):
        aligned = align(group_curves, grid)
        for row, curve in zip(aligned, group_curves, strict=True):
            row[grid + half_step + 0.5 < curve.env_steps[0]] = np.nan
        enough = 2 * np.isfinite(aligned).sum(axis=0) >= len(runs)
        mean, low, high = (
            np.where(enough, part, np.nan) for part in spread_band(aligned, options.band)
        )
        broken = tuple(broke(run, metric) for run in runs)
        series.append(Series(group.name, grid, aligned, broken, mean, low, high, axis))
    return series


def how_drawn() -> str:
    """The caption's words for a mean curve's band and smoothing."""
    options = figure_options.current()
    smoothed = f" Each run is a moving average over {options.smooth}." if options.smooth else ""
    return f"mean, with {figure_options.BANDS[options.band]}.{smoothed}"


def curve_numbers(env: str | None, metric: str, series: Sequence[Series]) -> Iterator[Number]:
    for one in series:
        for env_steps, mean, low, high in zip(
            one.env_steps, one.mean, one.low, one.high, strict=True
        ):
            if not np.isnan(mean):
                place = Number("", one.name, env, metric, env_steps=int(env_steps))
                yield place.of("curve", mean, low, high)
