"""Figures of several tasks: aggregates, performance profiles, sample efficiency and each curve."""

import itertools
import math
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from rlharness_core.records.estimate import Estimate
from rlharness_core.records.text import count, estimate_text, listed
from rlharness_core.stats.across_tasks import TRAINING_SHARES, AcrossTasks
from rlharness_core.stats.aggregates import AGGREGATE_NAMES, Floats
from rlharness_reports import plots
from rlharness_reports.labels import in_words, named
from rlharness_reports.page import Figure
from rlharness_reports.series import Series, how_drawn

_GRID_COLUMNS, _TASKS_IN_A_GRID = 3, 12

TaskCurves = Sequence[tuple[str, Sequence[Series]]]


def across_tasks_figures(across: AcrossTasks) -> Iterator[Figure]:
    yield _aggregates_figure(across)
    yield _profile_figure(across)
    if across.sample_efficiency:
        yield _efficiency_figure(across)
    if across.improvements:
        yield _improvement_figure(across)


def curve_grids(metric: str, tasks: TaskCurves) -> Iterator[Figure]:
    """Panels of one size, twelve to a figure. Less than a row of them joins the figure before."""
    usual = min(_GRID_COLUMNS, math.ceil(math.sqrt(len(tasks))))
    columns = min(len(tasks), max(1, round(usual * plots.paper_columns())))
    size = columns * math.ceil(_TASKS_IN_A_GRID / columns)
    starts = range(0, len(tasks) - columns + 1, size)
    for page, (start, end) in enumerate(itertools.pairwise([*starts, len(tasks)]), 1):
        yield _curve_grid(page, metric, tasks[start:end], columns)


def _curve_grid(page: int, metric: str, tasks: TaskCurves, columns: int) -> Figure:
    """Each group's mean curve and band, on a small panel for each task."""
    rows, share = math.ceil(len(tasks) / columns), plots.paper_columns() / columns
    axis = in_words(tasks[0][1][0].axis, capital=True)

    def draw(axes: Axes) -> None:
        entries: dict[int, tuple[Artist, str]] = {}
        panels = plots.split(axes, rows, columns)
        for panel, (task, series) in zip(panels, tasks, strict=False):
            for index, one in enumerate(series[: len(plots.COLOURS)]):
                line = _draw_band(panel, index, one.env_steps, one.mean, one.low, one.high, 1.2)
                entries[index] = line, plots.group_label(one.name, index, 30)
            _frame_the_means(panel, series)
            title = textwrap.fill(plots.label(named(task), round(120 * share)), round(63 * share))
            panel.set_title(title, fontsize="x-small", fontweight="normal", pad=2)
            panel.tick_params(labelsize="x-small", length=2, pad=1)
            plots.count_ticks(panel.xaxis, most=2)
            plots.value_ticks(panel.yaxis, most=3)
        for panel in panels[len(tasks) :]:
            panel.remove()
        for panel in panels[(rows - 1) * columns : len(tasks)]:
            panel.set_xlabel(plots.label(axis, round(63 * share)), fontsize="x-small")
        words = plots.label(in_words(metric, capital=True))
        panels[0].figure.supylabel(words, fontsize="small", color=plots.GREY)
        plots.legend(panels[0], list(entries.values()))

    return plots.figure(
        f"curves {page}",
        f"Mean {metric} over {axis.lower()} in {listed(task for task, _ in tasks)}",
        draw,
        caption=f"The seeds' {how_drawn()}" if page == 1 else "",
        height_inches=0.6 + rows * (1.25 if share < 0.4 else 1.5),
        for_paper=True,
    )


def _frame_the_means(axes: Axes, series: Sequence[Series]) -> None:
    """With few seeds a band can be far wider than any run, so the runs set the frame."""
    values = np.concatenate([one.runs[np.isfinite(one.runs)] for one in series])
    low, high = np.quantile(values, [0.005, 0.995])
    padding = 0.06 * (high - low or abs(high) or 1)
    axes.set_ylim(low - padding, high + padding)


def _aggregates_figure(across: AcrossTasks) -> Figure:
    variants = across.variants[: len(plots.COLOURS)]

    def draw(axes: Axes) -> None:
        panels = plots.split(axes, 2, 2)
        for index, (panel, name) in enumerate(zip(panels, AGGREGATE_NAMES, strict=True)):
            labels = [
                plots.group_label(v, i, 18) * (index % 2 == 0) for i, v in enumerate(variants)
            ]
            estimates = [found[name] for found in across.aggregates[: len(variants)]]
            _draw_intervals(panel, estimates, labels)
            panel.set_title(AGGREGATE_NAMES[name], fontsize="medium")
            plots.value_ticks(panel.xaxis, most=3)
        panels[0].figure.supxlabel("Normalised score", fontsize="medium", color=plots.GREY)

    return plots.figure(
        "aggregates",
        f"Aggregates over {count(len(across.tasks), 'task')}, with their intervals",
        draw,
        caption="With 95% intervals. A lower optimality gap is better.",
        height_inches=2.2 + 0.35 * len(variants),
        for_paper=True,
    )


def _improvement_figure(across: AcrossTasks) -> Figure:
    base, *others = across.variants[: len(plots.COLOURS)]

    def draw(axes: Axes) -> None:
        labels = [plots.group_label(name, index, 18) for index, name in enumerate(others, 1)]
        _draw_intervals(axes, across.improvements[: len(others)], labels, first_colour=1)
        for line, (value, low, high) in enumerate(across.improvements[: len(others)]):
            colour = plots.line_style(line + 1)["color"]
            axes.barh(line, value - 0.5, 0.56, 0.5, color=colour, alpha=0.25, zorder=0.9)
            text = estimate_text((value, low, high) if low < high else (value, math.nan, math.nan))
            side, place = ("right", 0.48) if value >= 0.5 else ("left", 0.52)
            axes.text(place, line, f"P = {text}", ha=side, va="center", fontsize="x-small")
        axes.axvline(0.5, color=plots.INK, linestyle="--", linewidth=1)
        axes.set(xlim=(-0.03, 1.03), xticks=[0, 0.25, 0.5, 0.75, 1])
        axes.set_xlabel(f"that a seed beats one of {plots.group_label(base, 0, 18)}")
        plots.title(axes, "Probability of improvement")

    return plots.figure(
        "improvement",
        f"The probability that each variant improves on {base}",
        draw,
        caption="Averaged over the tasks, with 95% intervals. It needs no normalisation.",
        height_inches=1.2 + 0.35 * len(others),
        for_paper=True,
    )


def _profile_figure(across: AcrossTasks) -> Figure:
    def draw(axes: Axes) -> None:
        _draw_curves(axes, across.variants, *across.profiles)
        axes.set(xlabel="Normalised score τ", ylabel="Runs with a score above τ", ylim=(0, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        plots.title(axes, "Performance profile")

    caption = "A curve that is above another everywhere is better by any threshold."
    description = "The share of each variant's runs that score above each threshold"
    return plots.figure("profile", description, draw, caption=caption, for_paper=True)


def _efficiency_figure(across: AcrossTasks) -> Figure:
    ends = [task.env_steps[1] for task in across.tasks]
    is_one_budget = min(ends) == max(ends)

    def draw(axes: Axes) -> None:
        places = TRAINING_SHARES * (ends[0] if is_one_budget else 1)
        _draw_curves(axes, across.variants, places, across.sample_efficiency)
        if is_one_budget:
            plots.count_ticks(axes.xaxis)
        else:
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        axis = plots.label(in_words(across.tasks[0].axis, capital=True))
        axes.set_xlabel(axis if is_one_budget else "Share of each task's steps")
        axes.set_ylabel("Interquartile mean")
        plots.title(axes, "Sample efficiency")

    caption = "The interquartile mean of the normalised scores, had training stopped there."
    description = "The interquartile mean over all tasks as training goes on"
    return plots.figure("sample efficiency", description, draw, caption=caption, for_paper=True)


def _draw_intervals(
    axes: Axes, estimates: Sequence[Estimate], labels: Sequence[str], first_colour: int = 0
) -> None:
    for line, (value, low, high) in enumerate(estimates):
        colour = plots.line_style(first_colour + line)["color"]
        if not math.isnan(low):
            axes.fill_betweenx([line - 0.28, line + 0.28], low, high, color=colour, linewidth=0)
        if not low < high:
            axes.plot(value, line, "o", color=colour, markersize=7)
        axes.plot([value] * 2, [line - 0.36, line + 0.36], color=plots.INK, linewidth=1.3)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")


def _draw_curves(
    axes: Axes, variants: Sequence[str], places: Floats, curves: Sequence[Sequence[Estimate]]
) -> None:
    entries = []
    for index, (name, curve) in enumerate(
        zip(variants[: len(plots.COLOURS)], curves, strict=False)
    ):
        values, lows, highs = np.array(curve).T
        line = _draw_band(axes, index, places, values, lows, highs, 2)
        entries.append((line, plots.group_label(name, index, 30)))
    plots.legend(axes, entries)


def _draw_band(
    axes: Axes,
    index: int,
    places: Floats,
    values: Floats,
    lows: Floats,
    highs: Floats,
    width: float,
) -> Artist:
    style = plots.line_style(index)
    axes.fill_between(places, lows, highs, color=style["color"], alpha=0.09 * width, linewidth=0)
    return axes.plot(places, values, linewidth=width, marker="o" * (places.size < 3), **style)[0]
