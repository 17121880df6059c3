"""Figures in one style, sized to stay readable on a phone. Importing this imports Matplotlib."""

import contextlib
import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import matplotlib.figure
import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, MaxNLocator
from PIL import Image

from rlharness_core.records.text import number, printable
from rlharness_reports import figure_options
from rlharness_reports.figure_options import FigureOptions
from rlharness_reports.labels import named
from rlharness_reports.page import Figure

# Okabe and Ito's palette, which readers with any common colour blindness tell apart.
BLUE, VERMILION, GREEN, PURPLE = "#0072B2", "#D55E00", "#009E73", "#CC79A7"
ORANGE, SKY, BLACK = "#E69F00", "#56B4E9", "#000000"
COLOURS = (BLUE, ORANGE, GREEN, PURPLE, VERMILION, SKY, BLACK)
COLOUR_MAP = "cividis"
INK, GREY = "#1C2330", "#566070"

WIDTH_INCHES = 4.8
COLUMN_WIDTH_INCHES = 3.25
"""One column of a two-column paper."""
_PAPER_SCALE = COLUMN_WIDTH_INCHES / WIDTH_INCHES
_FONT_POINTS = 10.5
_CSS_PIXELS_PER_INCH = 100
_DOTS_PER_INCH = 160
_LEGEND_CHARACTERS, _LEGEND_KEY_CHARACTERS = 66, 6
_DASHES = ("-", "--", "-.", ":")
_STYLE = {
    "pdf.fonttype": 42,  # Publishers refuse Matplotlib's default, Type 3 fonts.
    "svg.hashsalt": "rlharness",
    "text.parse_math": False,
    "text.color": INK,
    "axes.titlesize": "medium",
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.labelcolor": GREY,
    "axes.edgecolor": "#AAB2BD",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.unicode_minus": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "grid.color": "#E9ECF0",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "image.cmap": COLOUR_MAP,
    "legend.frameon": False,
    "legend.fontsize": "small",
    "legend.columnspacing": 1.2,
    "legend.borderaxespad": 0.1,
}


def figure(
    name: str,
    description: str,
    draw: Callable[[Axes], None],
    *,
    caption: str = "",
    height_inches: float = 3.3,
    for_paper: bool = False,
) -> Figure:
    """Call `draw` on fresh axes. Neither pyplot nor the user's Matplotlib settings take part."""
    options, size = figure_options.current(), (WIDTH_INCHES, height_inches)
    if for_paper:
        asked_height = options.height_inches and options.height_inches / _PAPER_SCALE
        size = (WIDTH_INCHES * paper_columns(), asked_height or height_inches)
    with _drawn(draw, size, 1.0) as canvas:
        canvas.draw()
    picture = Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba())
    png = io.BytesIO()
    # A palette makes the file a third of the size.
    picture.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(png, "PNG")
    width, height = (round(side * _CSS_PIXELS_PER_INCH) for side in size)
    vector = partial(_vector, draw, size, options) if for_paper else None
    return Figure(name, description, png.getvalue(), width, height, caption, vector)


def paper_columns() -> float:
    """How wide a figure for a paper is, in columns. Its text has one size at any width."""
    return (figure_options.current().width_inches or COLUMN_WIDTH_INCHES) / COLUMN_WIDTH_INCHES


def _vector(
    draw: Callable[[Axes], None], size: tuple[float, float], options: FigureOptions, suffix: str
) -> bytes:
    """The figure at a paper's size. It carries no date, so the same data give the same file."""
    output = io.BytesIO()
    with figure_options.using(options), _drawn(draw, size, _PAPER_SCALE) as canvas:
        metadata = {"CreationDate" if suffix == "pdf" else "Date": None}
        canvas.figure.savefig(output, format=suffix, metadata=metadata)
    return output.getvalue()


@contextlib.contextmanager
def _drawn(
    draw: Callable[[Axes], None], size: tuple[float, float], scale: float
) -> Iterator[FigureCanvasAgg]:
    """A drawn figure, with its text and lines scaled as its size is."""
    sizes = {"font.size": _FONT_POINTS * scale, "axes.linewidth": 0.8 * scale}
    with matplotlib.style.context(["default", _STYLE, sizes]), warnings.catch_warnings():
        # A name in a script that the font lacks still stands in full in the page's text.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        inches = (size[0] * scale, size[1] * scale)
        sheet = matplotlib.figure.Figure(figsize=inches, dpi=_DOTS_PER_INCH, layout="constrained")
        canvas = FigureCanvasAgg(sheet)
        draw(sheet.add_subplot())
        for line in sheet.findobj(Line2D) if scale != 1 else ():
            line.set(
                linewidth=line.get_linewidth() * scale, markersize=line.get_markersize() * scale
            )
        yield canvas


def split(axes: Axes, rows: int, columns: int) -> list[Axes]:
    """Replace the axes by a grid of panels, in reading order."""
    sheet = axes.figure
    axes.remove()
    return list(sheet.subplots(rows, columns, squeeze=False).flat)


def line_style(index: int) -> dict[str, Any]:
    """The colour and dashes of the `index`th series. Neighbours differ in both."""
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def label(text: str, most_characters: int = 42) -> str:
    """A user's text on one short line. Names tend to differ at their ends, so the middle goes."""
    text = " ".join(printable(text).split())
    if len(text) <= most_characters:
        return text
    kept = (most_characters - 1) // 2
    return f"{text[:kept]}…{text[-kept:]}"


def group_label(name: str, position: int, most_characters: int = 42) -> str:
    """A group's name, or its place in the report if the font lacks its script."""
    text, font = label(named(name), most_characters), get_font(findfont(FontProperties()))
    return text if all(font.get_char_index(ord(c)) for c in text) else f"group {position + 1}"


def title(axes: Axes, text: str) -> None:
    axes.set_title(textwrap.fill(label(text, 76), _characters(axes, 38)))


def legend(axes: Axes, entries: Sequence[tuple[Artist, str]], heading: str = "") -> None:
    """A legend below the axes, where it covers no data."""
    # The space keeps Matplotlib from dropping a name that starts with an underscore.
    names = [f" {label(name)}" for _, name in entries]
    widths = [len(name) + _LEGEND_KEY_CHARACTERS for name in names]
    room = _characters(axes, _LEGEND_CHARACTERS)
    columns = len(names) if sum(widths) <= room else max(1, room // max(widths))
    columns = math.ceil(len(names) / math.ceil(len(names) / columns))  # Rows of equal length.
    handles = [handle for handle, _ in entries]
    axes.figure.legend(
        handles,
        names,
        loc="outside lower center",
        ncols=columns,
        handletextpad=0.2,
        title=textwrap.fill(label(heading, 3 * room), room),
        title_fontsize="small",
    )


def _characters(axes: Axes, at_usual_width: int) -> int:
    """How many characters fit across this figure."""
    scale = matplotlib.rcParams["font.size"] / _FONT_POINTS
    inches = axes.figure.bbox.width / axes.figure.dpi
    return round(at_usual_width * float(inches / scale) / WIDTH_INCHES)


def count_ticks(axis: Axis, most: int = 5) -> None:
    """Ticks for a count of steps: 0, 25k, 50k, 1.5M."""
    axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 2.5, 5, 10], integer=True, min_n_ticks=1))
    axis.set_major_formatter(FuncFormatter(_short_count))


def value_ticks(axis: Axis, most: int = 6) -> None:
    """Ticks that each give their whole value, with no offset in a corner."""
    axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: _tick_value(value, axis)))


def _tick_value(value: float, axis: Axis) -> str:
    low, high = axis.get_view_interval()
    if abs(value) < 1e-9 * abs(high - low):
        return "0"
    if 1e-4 <= abs(value) < 1e9:
        return f"{value:,.12g}"
    mantissa, exponent = f"{value:.11e}".split("e")
    return f"{float(mantissa):.12g}e{int(exponent)}"


def _short_count(value: float, _position: int) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:g}{suffix}"
    return number(value)
