"""The error of each replayed step against the tolerance."""

import math

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from rlharness_core.checking.model.result import Replay
from rlharness_core.records.text import scientific
from rlharness_reports import plots
from rlharness_reports.page import Figure

_COLOURS = tuple(colour for colour in plots.COLOURS if colour != plots.VERMILION)
_MARKERS = "os^Dv<>p"
_MOST_DECADES = 12


def replay_figure(replay: Replay) -> Figure:
    """A logarithmic axis has no place for 0 or infinity, so they stand at its two ends."""
    errors = [error for points in replay.errors.values() for _, error in points]
    sizes = [size for size in (*errors, replay.tolerance) if 0 < size < math.inf] or [1.0]
    middle = math.log10(replay.tolerance if replay.tolerance > 0 else min(sizes))
    lowest = math.floor(max(math.log10(min(sizes)), middle - _MOST_DECADES)) - 1
    highest = math.ceil(min(math.log10(max(sizes)), middle + _MOST_DECADES) + 0.5)
    floor, ceiling = 10.0**lowest, 10.0**highest
    has_zero = any(error <= floor for error in errors)

    def placed(error: float) -> float:
        return ceiling if math.isnan(error) else min(max(error, floor), ceiling)

    def draw(axes: Axes) -> None:
        entries: list[tuple[Artist, str]] = []
        axes.set_yscale("log")
        for index, (signal, points) in enumerate(replay.errors.items()):
            if points:
                (line,) = axes.plot(
                    [optimizer_step for optimizer_step, _ in points],
                    [placed(error) for _, error in points],
                    color=_COLOURS[index % len(_COLOURS)],
                    linewidth=1,
                    marker=_MARKERS[index % len(_MARKERS)],
                    markersize=4,
                    markevery=max(1, len(points) // 12),
                )
                entries.append((line, signal.replace("_", " ")))
        limit = placed(replay.tolerance)
        axes.axhspan(limit, ceiling * 2, color=plots.VERMILION, alpha=0.07, linewidth=0)
        rule = axes.axhline(limit, color=plots.VERMILION, linestyle="--", linewidth=1.3)
        entries.append((rule, f"tolerance {scientific(replay.tolerance)}"))
        for position, optimizer_step in enumerate(replay.explained_steps):
            mark = axes.axvline(optimizer_step, color=plots.GREY, linestyle=":", linewidth=1)
            entries += [] if position else [(mark, "explained flip")]
        axes.set_ylim(floor / 2, ceiling * 2)
        ticks = [10.0**power for power in range(lowest, highest + 1, 1 + (highest - lowest) // 9)]
        axes.set_yticks(ticks, ["0" if t == floor and has_zero else scientific(t) for t in ticks])
        axes.yaxis.set_minor_locator(NullLocator())
        axes.set(xlabel="optimizer step", ylabel="relative error")
        plots.count_ticks(axes.xaxis)
        plots.title(axes, "Error of each step")
        plots.legend(axes, entries)

    notes = ["Each step starts from the base's state. The shaded zone is more than rounding."]
    if has_zero:
        notes.append("The lowest level stands for no error.")
    if any(not error < ceiling for error in errors):
        notes.append(f"A larger or non-finite error is drawn at {scientific(ceiling)}.")
    description = "Relative error of each replayed optimizer step against the tolerance"
    return plots.figure("replay", description, draw, caption=" ".join(notes), height_inches=3.6)
