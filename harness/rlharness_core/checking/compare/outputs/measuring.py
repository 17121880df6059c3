"""How far a logged series or a saved value of the head is from the base's."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import zip_longest

import numpy as np

from rlharness_core.checking.compare.outputs.arrays import SavedArray, Unread
from rlharness_core.checking.compare.outputs.content import Point
from rlharness_core.checking.compare.outputs.entries import Entry, GeneratorState
from rlharness_core.checking.compare.replay.distances import norm, subtract
from rlharness_core.checking.model.ledger import Gap
from rlharness_core.records.text import count, scientific

STEPS, VALUES = frozenset([0]), frozenset([1])
"""The two parts of a series. One that is logged against the clock has noise in its steps alone."""
METRIC_FLOOR = 1e-3
"""A metric near zero, such as a KL divergence, is a small difference of numbers near 1."""
_KEPT_PLACES = 64
_MOST_COLUMNS = 16
_WORD_BYTES = 8
_MOST_PRINTED_DIGITS = 6


def _shown(value: Entry) -> str:
    if isinstance(value, SavedArray):
        return f"{value.dtype} of shape {list(value.shape)}"
    if isinstance(value, Unread):
        return "bytes of an unknown format"
    return f"{value:.8g}" if isinstance(value, float) else f"{value!r:.60}"


def _both(base: Entry, head: Entry) -> str:
    return f"is {_shown(head)} in the head and {_shown(base)} in the base"


def scalar(value: Entry) -> Entry:
    """A tensor of one element and a plain number are the same thing."""
    if isinstance(value, SavedArray) and math.prod(value.shape) == 1:
        number = next(value.blocks())[0]
        return float(number) if value.is_float else int(number)
    return value


def entry_gap(base: Entry, head: Entry, tolerance: float, floor: float = 0.0) -> Gap | None:
    """error = |a − b| / max(|a|, floor). Whole numbers and text must be equal."""
    base, head = scalar(base), scalar(head)
    if isinstance(base, Unread) and isinstance(head, Unread):
        return _bytes_gap(base, head)
    if isinstance(base, SavedArray) and isinstance(head, SavedArray):
        if (base.shape, base.dtype) == (head.shape, head.dtype):
            return _array_gap(base, head, tolerance)
    elif base == head or (base != base and head != head):
        return None
    if isinstance(base, GeneratorState):
        return Gap(math.inf, "is another state of a random generator")
    if isinstance(base, str) and isinstance(head, str):
        return Gap(math.inf, _both(base, head), texts=(base, head))
    if not isinstance(base, int | float) or not isinstance(head, int | float):
        return Gap(math.inf, _both(base, head))
    error = math.inf
    if isinstance(base, float) or isinstance(head, float):
        error = abs(base - head) / (max(abs(base), floor) or math.ulp(0.0))
    is_finite = abs(base) < 2**63 > abs(head)
    values: dict[object, tuple[float, float]] = {0: (base, head)} if is_finite else {}
    return Gap(math.inf if math.isnan(error) else error, _both(base, head), values=values)


def _bytes_gap(base: Unread, head: Unread) -> Gap | None:
    """Its places are the words that differ, if those are few, such as a date in a header."""
    gap, words, start = Gap(math.inf, "differs in its bytes", is_unread=True), set[int](), 0
    for old, new in zip_longest(base.blocks(), head.blocks(), fillvalue=np.empty(0)):
        if old.size != new.size:
            return gap
        words.update(np.unique((start + np.flatnonzero(old != new)) // _WORD_BYTES).tolist())
        if len(words) > _KEPT_PLACES:
            return gap
        start += old.size
    return replace(gap, places=frozenset(words)) if words else None


def _array_gap(base: SavedArray, head: SavedArray, tolerance: float) -> Gap | None:
    """error = max_i |Δ_i| / max(|x_i|, RMS of x). The places of a narrow table are its columns."""
    largest, over, start, columns = 0.0, 0, 0, set[int]()
    width = base.shape[-1] if len(base.shape) > 1 and base.shape[-1] <= _MOST_COLUMNS else 1
    values: dict[object, tuple[float, float]] = {}
    for old, new in zip(base.blocks(), head.blocks(), strict=True):
        if (delta := subtract(new, old) if base.is_float else new != old).any():
            errors = np.where(delta, np.inf, 0.0)
            if base.is_float:
                typical = norm(old[np.isfinite(old)]) / math.sqrt(old.size) or math.ulp(0.0)
                with np.errstate(all="ignore"):
                    errors = np.abs(delta) / np.fmax(np.abs(old, dtype=np.float64), typical)
                errors[np.isnan(errors)] = np.inf
            places = np.flatnonzero(errors > tolerance)
            for place in places[: _KEPT_PLACES - len(values)].tolist():
                values[start + place] = float(old[place]), float(new[place])
            columns.update(np.unique((start + np.flatnonzero(errors)) % width).tolist())
            largest, over = max(largest, float(errors.max())), over + places.size
        start += old.size
    if not largest:
        return None
    amount = f", by up to {scientific(largest)}" if largest < 1e6 else ""
    text = f"differs in {over:,} of {count(start, 'element')}{amount}"
    return Gap(largest, text, places=frozenset(columns), values=values, share=over / start)


def _by_place(points: Sequence[Point]) -> dict[tuple[float, int], Entry]:
    """A step can be logged more than once."""
    seen = Counter[float]()
    placed = {}
    for step, value in points:
        placed[step, seen[step]] = value
        seen[step] += 1
    return placed


def _precision(numbers: Sequence[float]) -> tuple[int, int]:
    """The most significant digits and the most decimals that any of them was written with."""
    forms = [Decimal(repr(value)).normalize().as_tuple() for value in numbers]
    digits = max((len(form.digits) for form in forms), default=0)
    return digits, max((-int(form.exponent) for form in forms), default=0)


def _is_tipped_digit(old: float, new: float, digits: int, decimals: int) -> bool:
    """Whether they are neighbours in a series that was printed with few digits."""
    if not 3 <= digits <= _MOST_PRINTED_DIGITS:
        return False
    worth = 10.0 ** max(Decimal(repr(old)).adjusted() - digits + 1, -decimals)
    return decimals > 1 and abs(new - old) <= 1.001 * worth


def series_gap(
    base: Sequence[Point], head: Sequence[Point], tolerance: float, *, after_rounding: bool
) -> Gap | None:
    """error = |Δ| / max(|x|, floor) at each of the base's points, with the floor by its RMS.

    `after_rounding` says that training differs by rounding. The floor is then the RMS itself, or
    up to 100 times that for a series near zero, and otherwise a hundredth of the RMS.
    """
    before, after = _by_place(base), _by_place(head)
    if missing := [step for step, number in before if (step, number) not in after]:
        absent = Gap(math.inf, f"is logged at step {missing[0]:,} only in the base", missing[0])
        if len(base) != len(head):
            return absent
        in_order = [(step, value) for (step, _), (_, value) in zip(base, head, strict=True)]
        other = series_gap(base, in_order, tolerance, after_rounding=after_rounding)
        has_other_values = other and (other.error > tolerance or not after_rounding)
        return replace(absent, places=STEPS | VALUES if has_other_values else STEPS)
    numbers = [v for v in before.values() if isinstance(v, float) and math.isfinite(v)]
    typical = norm(np.array(numbers)) / math.sqrt(len(numbers) or 1)
    floor = max(typical, min(METRIC_FLOOR, 100 * typical)) if after_rounding else typical / 100
    precision = _precision(numbers if after_rounding else [])
    gaps = {}
    for place, old in before.items():
        if old != after[place] and (gap := entry_gap(old, after[place], tolerance, floor)):
            is_tip = isinstance(old, float) and 0 in gap.values
            is_tip = is_tip and _is_tipped_digit(*gap.values[0], *precision)
            gaps[place] = replace(gap, error=min(gap.error, math.ulp(1.0))) if is_tip else gap
    if not gaps:
        return None
    over = [place for place, gap in gaps.items() if gap.error > tolerance]
    step = (first := next(iter(over or gaps)))[0]
    values: dict[object, tuple[float, float]] = {
        (at, k): pair for at in over[:_KEPT_PLACES] for k, pair in gaps[at].values.items()
    }
    return Gap(
        max(gap.error for gap in gaps.values()),
        f"{gaps[first].text}, at step {step:,}",
        step,
        VALUES,
        # Only a difference in numbers can be rounding.
        values=values if all(gaps[place].values for place in over) else {},
        share=len(over) / len(before),
        is_unread=all(gap.is_unread for gap in gaps.values()),
    )


def is_subsequence(short: Sequence[Entry], long: Sequence[Entry], tolerance: float = 0.0) -> bool:
    """Whether all of the first come in the second, in their order."""
    rest = iter(long)

    def is_same(one: Entry, other: Entry) -> bool:
        gap = entry_gap(one, other, tolerance, METRIC_FLOOR)
        return gap is None or gap.error <= tolerance

    return all(any(is_same(value, other) for other in rest) for value in short)
