"""How far a logged series or a saved value of the head is from the base's."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

import numpy as np

from rlharness_core.checking.outputs.arrays import SavedArray
from rlharness_core.checking.outputs.entries import Entry
from rlharness_core.checking.outputs.files import Point
from rlharness_core.checking.replay.distances import norm, subtract
from rlharness_core.records.text import count, scientific

METRIC_FLOOR = 1e-3
"""A metric near zero, such as a KL divergence, is a small difference of numbers near 1."""
_RATE = re.compile(r"(^|[^a-z])(lr|learning.?rate|eps(ilon)?)([^a-z]|$)")
_KEPT_PLACES = 64
_MOST_PRINTED_DIGITS = 6


@dataclass(frozen=True)
class Gap:
    """How one entry or series differs."""

    error: float
    """Relative. It is infinite where rounding cannot be the reason."""
    text: str
    step: float | None = None
    deltas: Mapping[object, float] = field(default_factory=dict)
    """Head minus base at some of the places that are over the tolerance."""
    share: float = 1.0
    """Of all points or elements, those that are over the tolerance."""


def _shown(value: Entry) -> str:
    if isinstance(value, SavedArray):
        return f"{value.dtype} of shape {list(value.shape)}"
    return f"{value:.8g}" if isinstance(value, float) else f"{value!r:.60}"


def _scalar(value: Entry) -> Entry:
    """A tensor of one element and a plain number are the same thing."""
    if isinstance(value, SavedArray) and math.prod(value.shape) == 1:
        number = float(next(value.blocks())[0])
        return number if value.is_float else int(number)
    return value


def _error(base: Entry, head: Entry, floor: float, resolution: float = 0.0) -> float:
    """|a − b| / max(|a|, floor). Whole numbers and text must be equal."""
    if base == head or (base != base and head != head):
        return 0.0
    if not isinstance(base, int | float) or not isinstance(head, int | float):
        return math.inf
    if isinstance(base, int) and isinstance(head, int):
        return math.inf
    difference = abs(base - head)
    if difference <= 1.001 * resolution:
        return math.ulp(1.0)
    error = difference / (max(abs(base), floor) or math.ulp(0.0))
    return math.inf if math.isnan(error) else error


def entry_gap(base: Entry, head: Entry, tolerance: float) -> Gap | None:
    base, head = _scalar(base), _scalar(head)
    both = f"is {_shown(head)} in the head and {_shown(base)} in the base"
    if isinstance(base, SavedArray) and isinstance(head, SavedArray):
        if (base.shape, base.dtype) != (head.shape, head.dtype):
            return Gap(math.inf, both)
        return _array_gap(base, head, tolerance)
    if not (error := _error(base, head, 0.0)):
        return None
    numeric = isinstance(base, float) and isinstance(head, float)
    return Gap(error, both, deltas={0: head - base} if numeric else {})  # type: ignore[operator]


def _array_gap(base: SavedArray, head: SavedArray, tolerance: float) -> Gap | None:
    """error = max_i |Δ_i| / max(|x_i|, RMS of x). Whole numbers must be equal."""
    largest, over, start = 0.0, 0, 0
    deltas: dict[object, float] = {}
    for old, new in zip(base.blocks(), head.blocks(), strict=True):
        if (delta := subtract(new, old)).any():
            typical = norm(old) / math.sqrt(old.size) or math.ulp(0.0)
            errors = np.abs(delta) / np.fmax(np.abs(old, dtype=np.float64), typical)
            errors = (
                np.nan_to_num(errors, nan=np.inf) if base.is_float else np.where(delta, np.inf, 0)
            )
            places = np.flatnonzero(errors > tolerance)
            kept = places[: _KEPT_PLACES - len(deltas)]
            deltas.update(zip((start + kept).tolist(), delta[kept].tolist(), strict=True))
            largest, over = max(largest, float(errors.max())), over + places.size
        start += old.size
    if not largest:
        return None
    amount = f", by up to {scientific(largest)}" if largest < 1e6 else ""
    text = f"differs in {over:,} of {count(start, 'element')}{amount}"
    return Gap(largest, text, deltas=deltas, share=over / start)


def _by_place(points: Sequence[Point]) -> dict[tuple[float, int], Entry]:
    """A step can be logged more than once."""
    seen = Counter[float]()
    placed = {}
    for step, value in points:
        placed[step, seen[step]] = _scalar(value)
        seen[step] += 1
    return placed


def _printed_resolution(value: Entry, digits: int, decimals: int) -> float:
    """The worth of the last digit, in a series that was printed with few of them."""
    if (
        not isinstance(value, float)
        or not 3 <= digits <= _MOST_PRINTED_DIGITS
        or not math.isfinite(value)
    ):
        return 0.0
    return 10.0 ** max(Decimal(repr(value)).adjusted() - digits + 1, -decimals)


def series_gap(
    name: str,
    base: Sequence[Point],
    head: Sequence[Point],
    last_step: float,
    tolerance: float,
    *,
    after_rounding: bool,
) -> Gap | None:
    """error = |Δ| / max(|x|, RMS of the series, floor), at each of the base's points.

    `after_rounding` says that training differs by rounding, which can tip a printed last digit.
    """
    before, after = _by_place(base), _by_place(head)
    numbers = [v for v in before.values() if isinstance(v, float) and math.isfinite(v)]
    typical = norm(np.array(numbers)) / math.sqrt(len(numbers) or 1)
    floor = max(typical, 0.0 if _RATE.search(name.lower()) else METRIC_FLOOR)
    forms = [Decimal(repr(value)).normalize().as_tuple() for value in numbers if after_rounding]
    digits = max((len(form.digits) for form in forms), default=0)
    decimals = max((-int(form.exponent) for form in forms), default=0)
    largest, first = 0.0, None
    deltas: dict[object, float] = {}
    over = 0
    for place, old in before.items():
        if place[0] > last_step:
            continue
        if place not in after:
            return Gap(math.inf, f"is logged at step {place[0]:,} only in the base", place[0])
        new = after[place]
        if isinstance(old, SavedArray):
            error = gap.error if (gap := entry_gap(old, new, tolerance)) else 0.0
        else:
            error = _error(
                old, new, floor, _printed_resolution(old, digits, decimals) * (decimals > 1)
            )
        if error > tolerance:
            over += 1
            if (
                isinstance(old, int | float)
                and isinstance(new, int | float)
                and over <= _KEPT_PLACES
            ):
                deltas[place] = new - old
        if error and (first is None or (largest <= tolerance < error)):
            first = (place[0], f"is {_shown(new)} in the head and {_shown(old)} in the base")
        largest = max(largest, error)
    if first is None:
        return None
    return Gap(largest, f"{first[1]}, at step {first[0]:,}", first[0], deltas, over / len(before))
