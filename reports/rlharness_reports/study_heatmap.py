"""A study's scores over two of its keys: actor and critic epochs, where it searched both."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke

from rlharness_core.records.study_result import (
    ACTOR_EPOCHS,
    CRITIC_EPOCHS,
    HeldOut,
    StudyResult,
    value_text,
)
from rlharness_core.records.text import listed, number
from rlharness_reports import plots
from rlharness_reports.labels import in_words, named
from rlharness_reports.page import Figure
from rlharness_reports.study_cells import Square, axis_values, other_values, squares

_MOST_ROWS_WITH_TEXT = 10
_MOST_COLUMNS_WITH_TEXT = 8
_MOST_TICKS = 12


def heatmap_keys(result: StudyResult) -> tuple[str, str] | None:
    """The keys of the rows and the columns, if the space has two that make a table."""
    if {ACTOR_EPOCHS, CRITIC_EPOCHS} <= set(result.space):
        return ACTOR_EPOCHS, CRITIC_EPOCHS
    keys = [key for key, own in result.space.items() if isinstance(own, tuple) and len(own) > 1]
    return (keys[0], keys[1]) if len(keys) > 1 else None


def heatmap_figures(result: StudyResult, keys: tuple[str, str], task: str = "") -> Iterator[Figure]:
    """A map at the other settings of the winner, or else of the best trial.

    If the default's are others, and trials ran at those too, it gets a map of its own.
    """
    sign = -1 if result.lower_is_better else 1
    scored = {t.number: t.score.value for t in result.trials if t.score and t.state == "complete"}
    best = max(
        (t for t in result.trials if t.number in scored), key=lambda t: sign * scored[t.number]
    )
    held = other_values((result.winner or best).params, keys)
    name, heading = "heatmap", in_words(result.total_name, capital=True)
    if task:
        name, heading = f"heatmap {task}", f"{named(task)}: {in_words(result.score_name)}"
    yield from _figures(result, keys, held, name, heading)
    tried = [other_values(trial.params, keys) for trial in result.trials]
    for default in (other_values(entry.params, keys) for entry in result.held_out[:1]):
        if default != held and default in tried:
            yield from _figures(result, keys, default, f"{name} default", heading)


def _figures(
    result: StudyResult, keys: tuple[str, str], held: dict[str, Any], name: str, heading: str
) -> Iterator[Figure]:
    """The means. Where the cells are too small to hold their uncertainty, a second map has it."""
    cells = squares(result, keys, held)
    if held and len(cells) < 2:
        return
    at = listed(f"{in_words(key)} {value_text(value)}" for key, value in held.items())
    rows, columns = (axis_values(result, key) for key in keys)
    with_text = len(rows) <= _MOST_ROWS_WITH_TEXT and len(columns) <= _MOST_COLUMNS_WITH_TEXT
    means, half_widths = np.full((2, len(rows), len(columns)), np.nan)
    for cell in cells:
        if cell.score and cell.state != "pruned":
            means[cell.row, cell.column] = cell.score.value
            half_widths[cell.row, cell.column] = cell.score.high - cell.score.value

    def draw_means(axes: Axes) -> None:
        reverse = "_r" if result.lower_is_better else ""
        image = _draw_map(axes, means, plots.COLOUR_MAP + reverse, keys, rows, columns)
        plots.title(axes, heading + (f" at {at}" if held else ""))
        for cell in cells if with_text else ():
            red, green, blue, alpha = image.to_rgba(means)[cell.row, cell.column]
            dark = alpha and 0.3 * red + 0.6 * green + 0.1 * blue < 0.5
            style: dict[str, Any] = {
                "color": "white" if dark else "black",
                "ha": "center",
                "va": "center",
            }
            size = matplotlib.rcParams["font.size"] * min(1, 4.6 / max(len(rows), len(columns)))
            axes.text(cell.column, cell.row, _cell_text(cell), fontsize=size, **style)
        entries = [*_mark_diagonal(axes, keys, rows, columns)]
        here = [entry for entry in result.held_out if other_values(entry.params, keys) == held]
        entries += _mark_held_out(axes, here, result.winner, keys, rows, columns)
        if entries:
            plots.legend(axes, entries)

    def draw_half_widths(axes: Axes) -> None:
        _draw_map(axes, half_widths, "Greys", keys, rows, columns)
        plots.title(axes, "Half-width of the 95% interval")

    caption = f"Mean over the {len(result.seeds)} search seeds"
    caption += " ± half its 95% interval." if with_text and len(result.seeds) > 1 else "."
    caption += " The best cell is partly luck: only the fresh seeds can confirm it."
    if held:
        caption += f" Every cell is at {at}, and only settings with those values are marked."
    if any(cell.state == "adjusted" for cell in cells):
        caption += " A cell with ≈ ran at other values, and is adjusted by an additive regression."
    description = f"Heatmap of {result.total_name} by {keys[0]} and {keys[1]}"
    yield plots.figure(
        name, description, draw_means, caption=caption, height_inches=4.4, for_paper=True
    )
    if not with_text and np.isfinite(half_widths).any():
        description = "The uncertainty of each cell of the heatmap"
        yield plots.figure("uncertainty", description, draw_half_widths, height_inches=4.4)


def _draw_map(
    axes: Axes,
    values: Any,
    colours: str,
    keys: tuple[str, str],
    rows: Sequence[Any],
    columns: Sequence[Any],
) -> Any:
    image = axes.imshow(values, cmap=colours, origin="lower", aspect="auto")
    axes.figure.colorbar(image, ax=axes, aspect=28, pad=0.03).outline.set_visible(False)
    axes.grid(False)
    axes.set_facecolor("#F3F5F7")
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    for axis, key, ticks in ((axes.yaxis, keys[0], rows), (axes.xaxis, keys[1], columns)):
        shown = range(0, len(ticks), math.ceil(len(ticks) / _MOST_TICKS))
        axis.set_ticks(shown, [plots.label(value_text(ticks[index]), 16) for index in shown])
        axis.set_label_text(plots.label(in_words(key, capital=True)))
    if sum(len(tick.get_text()) + 1 for tick in axes.get_xticklabels()) > 40:
        axes.tick_params(axis="x", labelrotation=45)
    return image


def _cell_text(cell: Square) -> str:
    if cell.score is None:
        return "failed"
    value, half_width = number(cell.score.value), cell.score.high - cell.score.value
    if cell.state == "pruned":
        return f"{value}\npruned"
    value = f"≈{value}" if cell.state == "adjusted" else value
    return value if math.isnan(half_width) else f"{value}\n±{number(half_width)}"


def _mark_diagonal(
    axes: Axes, keys: tuple[str, str], rows: list[Any], columns: list[Any]
) -> Iterator[tuple[Artist, str]]:
    coupled = [value for value in rows if value in columns]
    if keys != (ACTOR_EPOCHS, CRITIC_EPOCHS) or not coupled:
        return
    for value in coupled:
        corner = columns.index(value) - 0.47, rows.index(value) - 0.47
        frame = Rectangle(corner, 0.94, 0.94, fill=False, edgecolor=plots.VERMILION, linewidth=2)
        frame.set_path_effects([withStroke(linewidth=3.6, foreground="white")])
        axes.add_patch(frame)
    yield frame, "critic = actor"


def _mark_held_out(
    axes: Axes,
    entries: Sequence[HeldOut],
    winner: HeldOut | None,
    keys: tuple[str, str],
    rows: list[Any],
    columns: list[Any],
) -> Iterator[tuple[Artist, str]]:
    marks: dict[str, Line2D] = {}
    for entry in entries:
        row, column = (entry.params.get(key) for key in keys)
        if row not in rows or column not in columns:
            continue
        if entry.is_default:
            name, marker, size, shift = "default", "s", 6, -0.33
        elif entry == winner:
            name, marker, size, shift = "winner", "*", 12, 0.33
        else:
            name, marker, size, shift = "finalist", "o", 6, 0.33
        (marks[name],) = axes.plot(
            columns.index(column) + shift,
            rows.index(row) + 0.32,
            linestyle="none",
            marker=marker,
            markersize=size,
            markerfacecolor="white",
            markeredgecolor="black",
            zorder=4 if name == "winner" else 3,
        )
    yield from ((mark, name) for name, mark in marks.items())
