"""What an author may choose about a report's figures, and the choices that are in force."""

import contextlib
import math
import re
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from rlharness_core.records.errors import UsageError
from rlharness_core.records.text import count, listed

BANDS = {
    "ci": "its 95% interval",
    "se": "± one standard error",
    "std": "± one standard deviation",
    "quartiles": "the seeds' quartiles",
    "range": "the lowest and the highest seed",
    "none": "no band",
}
_BAND_ALIASES = {"sem": "se", "stderr": "se", "sd": "std", "iqr": "quartiles", "minmax": "range"}
_LEAST_INCHES, _MOST_INCHES = 1.5, 20

Size = str | float | tuple[float, float]


class Window(NamedTuple):
    """The width of a moving average: a number of logged points, or else a share of the steps."""

    points: int = 0
    share: float = 0.0

    def __str__(self) -> str:
        return count(self.points, "point") if self.points else f"{100 * self.share:g}% of the steps"


@dataclass(frozen=True)
class FigureOptions:
    smooth: Window | None = None
    band: str = "ci"
    labels: Mapping[str, str] = field(default_factory=dict)
    """What to write for the name of a group, task, metric, setting or axis."""
    width_inches: float | None = None
    height_inches: float | None = None
    """Both are of the figures for a paper. Without a height, each keeps the one that it needs."""


_in_force: ContextVar[FigureOptions | None] = ContextVar("figure_options", default=None)


def current() -> FigureOptions:
    return _in_force.get() or FigureOptions()


@contextlib.contextmanager
def using(options: FigureOptions) -> Iterator[None]:
    """Draw with these options, as one does under Matplotlib's `rc_context`."""
    token = _in_force.set(options)
    try:
        yield
    finally:
        _in_force.reset(token)


def parse_figure_options(
    smooth: str | int | None,
    band: str | None,
    labels: Mapping[str, str] | None,
    figure_size: Size | None,
) -> FigureOptions:
    return FigureOptions(
        None if smooth is None else _window(str(smooth).strip()),
        _band("ci" if band is None else band),
        {str(name): str(text) for name, text in (labels or {}).items()},
        *(() if figure_size is None else _size(figure_size)),
    )


def figure_flags(
    smooth: str | int | None,
    band: str | None,
    labels: Mapping[str, str] | None,
    figure_size: Size | None,
) -> dict[str, object]:
    """The flags that ask for the same, for `command_line`."""
    size = None if figure_size is None else "x".join(f"{side:g}" for side in _size(figure_size))
    return {"smooth": smooth, "band": band, "label": labels, "figure_size": size}


def _window(text: str) -> Window:
    if re.fullmatch(r"[1-9][0-9]{0,8}", text):
        return Window(points=int(text))
    if text.endswith("%") and 0 < _number(text[:-1]) <= 100:
        return Window(share=_number(text[:-1]) / 100)
    raise UsageError(
        f"--smooth takes the width of a moving average, not {text!r}; give a number of logged "
        "points (10) or a share of the steps (5%)"
    )


def _band(written: str) -> str:
    name = re.sub(r"\W", "", written.lower())
    name = _BAND_ALIASES.get(name, name)
    if name not in BANDS:
        raise UsageError(f"there is no band {written!r}; --band takes {listed(BANDS, 6, 'or')}")
    return name


def _size(written: Size) -> list[float]:
    text = "x".join(map(str, written)) if isinstance(written, tuple | list) else str(written)
    sides = [_number(side) for side in re.split("[x×]", text.lower().removesuffix("in"))]
    if len(sides) > 2 or not all(_LEAST_INCHES <= side <= _MOST_INCHES for side in sides):
        raise UsageError(
            f"--figure-size takes inches from {_LEAST_INCHES} to {_MOST_INCHES}, not {written!r}; "
            "give a width (6.75), or a width and a height (6.75x2.5)"
        )
    return sides


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
