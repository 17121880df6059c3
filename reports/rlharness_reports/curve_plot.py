"""Curves over environment steps: each seed, and each group's mean with its band."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from rlharness_core.records.text import count
from rlharness_reports import plots
from rlharness_reports.labels import in_words, named
from rlharness_reports.page import Figure
from rlharness_reports.series import Series, how_drawn

_OUTLIER_FACTOR = 20


def curve_figure(
    env: str | None,
    metric: str,
    series: Sequence[Series],
    *,
    headline: bool = False,
    compared_until: int | None = None,
    legend_heading: str = "",
) -> Figure:
    """The `headline` figure of a report is taller, and says how to read it."""
    series = series[: len(plots.COLOURS)]
    low, high, clipped = _frame(series)

    def draw(axes: Axes) -> None:
        entries = [
            (_draw_group(axes, one, index), _legend_name(one, index, not legend_heading))
            for index, one in enumerate(series)
        ]
        if any(any(one.broke) for one in series):
            cross = Line2D([], [], color=plots.INK, marker="x", linestyle="none")
            entries.append((cross, "diverged or crashed"))
        if compared_until is not None and compared_until < 0.95 * series[0].env_steps[-1]:
            rule = axes.axvline(compared_until, color=plots.GREY, linestyle=":")
            entries.append((rule, "judged up to here"))
        padding = 0.05 * (high - low or abs(high) or 1)
        axes.set_ylim(low - padding, high + padding)
        axes.set_xlabel(plots.label(in_words(series[0].axis, capital=True)))
        if env and headline:
            axes.set_ylabel(plots.label(in_words(metric, capital=True), 32))
        if series[0].env_steps.size == 1:
            axes.set_xlim(0, 1.1 * series[0].env_steps[0] + 1)
        plots.count_ticks(axes.xaxis)
        plots.value_ticks(axes.yaxis)
        plots.title(axes, _title(env, metric, headline))
        plots.legend(axes, entries, legend_heading)

    notes = [f"Thin: single seeds. Thick: their {how_drawn()}"] if headline else []
    if any(any(one.broke) for one in series):
        notes.append("The mean is of the runs that were still going.")
    if clipped:
        notes.append("Some values lie far outside the frame.")
    sides = ", ".join(f"{one.name} ({count(len(one.runs), 'run')})" for one in series)
    return plots.figure(
        f"{'curves' if headline else metric} {env or ''}",
        f"{metric} over {in_words(series[0].axis)}{f' in {env}' if env else ''}: {sides}",
        draw,
        caption=" ".join(notes),
        height_inches=(3.5 if headline else 2.8) + 0.2 * max(0, len(series) - 2),
        for_paper=headline,
    )


def _title(env: str | None, metric: str, headline: bool) -> str:
    """A headline figure has its metric on the axis, so the task alone is its title."""
    words = in_words(metric, capital=True)
    if not env:
        return words
    return named(env) if headline else f"{words} in {named(env)}"


def _legend_name(series: Series, index: int, with_count: bool) -> str:
    if not with_count:
        return plots.group_label(series.name, index)
    return f"{plots.group_label(series.name, index, 30)} ({count(len(series.runs), 'run')})"


def _draw_group(axes: Axes, series: Series, index: int) -> Artist:
    style, grid = plots.line_style(index), series.env_steps
    colour = style["color"]
    faint = float(np.clip(1.1 / np.sqrt(max(len(series.runs), 1)), 0.1, 0.4))
    for values, broke in zip(series.runs, series.broke, strict=True):
        present = np.flatnonzero(np.isfinite(values))
        marker = "." if present.size < 3 else ""
        axes.plot(grid, values, color=colour, alpha=faint, linewidth=0.7, marker=marker)
        if broke and present.size:
            axes.plot(grid[present[-1]], values[present[-1]], "x", color=colour, zorder=5)
    axes.fill_between(grid, series.low, series.high, color=colour, alpha=0.2, linewidth=0)
    marker = "o" if np.isfinite(series.mean).sum() < 3 else ""
    (line,) = axes.plot(grid, series.mean, linewidth=2, marker=marker, zorder=4, **style)
    return line


def _frame(series: Sequence[Series]) -> tuple[float, float, bool]:
    """The range of all seeds, unless one that blew up would flatten the rest."""
    values = np.concatenate([one.runs[np.isfinite(one.runs)] for one in series])
    if not values.size:
        return 0.0, 1.0, False
    low, high = float(values.min()), float(values.max())
    with_values = (one.runs[:, np.isfinite(one.runs).any(axis=0)] for one in series)
    medians = np.concatenate([np.nanmedian(runs, axis=0) for runs in with_values if runs.size])
    size = float(np.abs(medians).max())
    if not size or high - low <= _OUTLIER_FACTOR * size:
        return low, high, False
    return max(low, medians.min() - 2 * size), min(high, medians.max() + 2 * size), True
