"""What the seeds scored, and the difference between two groups against the margin."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from rlharness_core.records.text import number
from rlharness_core.stats.comparison import CRITERION_NAMES, ComparisonRow, SideSummary
from rlharness_reports import plots
from rlharness_reports.labels import named
from rlharness_reports.page import Figure

_GOLDEN_RATIO = 0.618034


class Judged(NamedTuple):
    """A row of a comparison, with its candidate's name and place among the report's groups."""

    position: int
    name: str
    row: ComparisonRow


def difference_figure(metric: str, lower_is_better: bool, judged: Sequence[Judged]) -> Figure:
    """One environment's differences. An end that is not bounded is an arrow at the frame."""
    judged = [one for one in judged if one.position < len(plots.COLOURS)] or judged[:2]
    env = judged[0].row.env
    where = f" in {named(env)}" if env else ""
    is_welch = judged[0].row.p_value is not None
    several = len({one.position for one in judged}) > 1
    marks = [x for *_, row in judged for x in (row.difference, *row.interval, row.limit)]
    finite = [0.0, *filter(math.isfinite, marks)]
    padding = 0.15 * (max(finite) - min(finite) or 1)
    left, right = min(finite) - padding, max(finite) + padding
    shade: dict[str, Any] = {"color": plots.VERMILION, "alpha": 0.1, "linewidth": 0}

    def draw(axes: Axes) -> None:
        for line, (position, name, row) in enumerate(judged):
            top, bottom = line - 0.65, line + 0.35
            axes.fill_betweenx(
                [top, bottom], row.limit, right if lower_is_better else left, **shade
            )
            axes.plot([row.limit] * 2, [top, bottom], "--", color=plots.VERMILION, linewidth=1.3)
            _draw_interval(axes, line, row, plots.line_style(position)["color"], left, right)
            what = f"{plots.group_label(name, position, 18)}, {row.criterion}" if several else None
            axes.text(
                0.02,
                line - 0.33,
                f"{what or CRITERION_NAMES[row.criterion]}: {row.verdict}",
                transform=axes.get_yaxis_transform(),
                verticalalignment="center",
                bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.9, "pad": 2},
            )
        axes.axvline(0, color=plots.GREY, linewidth=1, zorder=1)
        better = "← better" if lower_is_better else "better →"
        axes.set(xlim=(left, right), ylim=(len(judged) - 0.65, -0.65), yticks=[])
        axes.set_xlabel(f"difference from the base ({better})")
        axes.spines["left"].set_visible(False)
        plots.value_ticks(axes.xaxis, most=5)
        plots.title(axes, f"Difference{where}")
        margins = {number(row.margin) for *_, row in judged}
        size = f" of {margins.pop()}" if len(margins) == 1 else ""
        zone = Patch(facecolor=(plots.VERMILION, 0.1), edgecolor=plots.VERMILION, linestyle="--")
        worse = "worse than the base" if is_welch else f"worse than the margin{size}"
        plots.legend(axes, [(zone, worse)])

    return plots.figure(
        f"difference {env or ''}",
        f"Difference of {metric}{where}, with its interval, against the margin",
        draw,
        caption="A difference is significant where its interval does not hold 0."
        if is_welch
        else "To pass, every interval must stay clear of the shaded zone.",
        height_inches=max(3.5, 1.2 + 0.55 * len(judged)),
    )


def _draw_interval(
    axes: Axes, line: int, row: ComparisonRow, colour: str, left: float, right: float
) -> None:
    inset = 0.02 * (right - left)
    low, high = row.interval
    ends = [
        (low, "|") if math.isfinite(low) else (left + inset, "<"),
        (high, "|") if math.isfinite(high) else (right - inset, ">"),
    ]
    axes.plot([x for x, _ in ends], [line, line], color=colour, linewidth=2.5, zorder=4)
    for x, marker in ends:
        axes.plot(x, line, marker=marker, color=colour, markersize=9, markeredgewidth=2, zorder=4)
    axes.plot(row.difference, line, "o", color=colour, markeredgecolor=plots.INK, ms=8, zorder=5)


def seeds_figure(
    env: str | None, what: str, sides: Sequence[tuple[int, str, SideSummary]]
) -> Figure:
    """Each seed's score as a dot. `sides` holds each group's position, name and scores."""
    sides = sides[: len(plots.COLOURS)]

    def draw(axes: Axes) -> None:
        for line, (position, name, side) in enumerate(sides):
            colour = plots.line_style(position)["color"]
            scores, collapsed = np.array(side.scores), np.array(side.collapsed, dtype=bool)
            heights = line + 0.4 * ((np.arange(scores.size) * _GOLDEN_RATIO + 0.5) % 1 - 0.5)
            dots: dict[str, Any] = {
                "color": colour,
                "alpha": 0.7,
                "markersize": 5,
                "markeredgewidth": 0,
            }
            axes.plot(scores[~collapsed], heights[~collapsed], "o", **dots)
            axes.plot(scores[collapsed], heights[collapsed], "x", color=plots.INK)
            axes.plot([side.mean.value] * 2, [line - 0.27, line + 0.27], color=plots.INK)
            place = axes.get_yaxis_transform()
            axes.text(
                0.01, line - 0.42, plots.group_label(name, position), transform=place, va="center"
            )
        axes.set(ylim=(len(sides) - 0.6, -0.65), yticks=[])
        axes.spines["left"].set_visible(False)
        plots.value_ticks(axes.xaxis, most=5)
        plots.title(axes, f"{what} in {named(env)}" if env else what)
        entries: list[tuple[Artist, str]] = [
            (Line2D([], [], color=plots.GREY, marker="o", linestyle="none"), "seed"),
            (Line2D([], [], color=plots.INK, marker="|", markersize=12, linestyle="none"), "mean"),
        ]
        if any(any(side.collapsed) for *_, side in sides):
            cross = Line2D([], [], color=plots.INK, marker="x", linestyle="none")
            entries.append((cross, "diverged or crashed"))
        plots.legend(axes, entries)

    description = f"{what} of each seed{f' in {env}' if env else ''}"
    name = f"seeds {what} {env or ''}"
    return plots.figure(
        name, description, draw, height_inches=1.3 + 0.7 * len(sides), for_paper=True
    )
