"""The errors that a replay measures. Each is relative, and zero for equal values."""

import math
from collections import deque

import numpy as np

from rlharness_core.checking.compare.replay.blocks import Array

HISTORY_STEPS = 20
LAYER_FLOOR = 0.1
STATE_FLOOR = 0.02
ELEMENT_FLOOR = 0.01
_SAMPLED_ELEMENTS = 4096


def norm(array: Array) -> float:
    """‖x‖₂ over the finite elements."""
    squared = float(np.einsum("i,i->", array, array))
    if 1e-25 < squared < 1e25:
        return math.sqrt(squared)
    finite = array[np.isfinite(array)]
    largest = float(np.abs(finite).max(initial=0.0))
    return largest * float(np.linalg.norm(finite / largest)) if largest else 0.0


def subtract(own: Array, base: Array) -> Array:
    """own − base: zero where both are NaN or the same infinity, infinite where only one is."""
    if own.shape != base.shape:
        return np.array([np.inf])
    with np.errstate(all="ignore"):
        delta: Array = own - base
    unusual = ~np.isfinite(delta)
    if unusual.any():
        same = (own == base) | (np.isnan(own) & np.isnan(base))
        delta[unusual] = np.where(same[unusual], 0.0, np.inf)
    return delta


def relative_norm(delta: Array, scale: float) -> float:
    """‖Δ‖ / scale."""
    if not np.isfinite(delta).all():
        return math.inf
    size = norm(delta)
    return size / scale if scale else math.inf if size else 0.0


def relative_maximum(delta: Array, scales: Array) -> float:
    """max_i |Δ_i| / scale_i."""
    if not np.isfinite(delta).all():
        return math.inf
    with np.errstate(all="ignore"):
        return float(np.where(delta == 0, 0.0, np.abs(delta) / scales).max(initial=0.0))


def beyond_last_bits(delta: Array, value: Array, steps: int = 1) -> Array:
    """max(|Δ_i| − 2 n ε |x_i|, 0): what storing x in its dtype n times cannot account for.

    A small update of a large parameter is coarse: its last bit is worth ε |x|.
    """
    if delta.shape != value.shape:
        return delta
    allowance = (
        2 * steps * np.finfo(value.dtype).eps * np.abs(np.nan_to_num(value, posinf=0, neginf=0))
    )
    excess: Array = np.maximum(np.abs(delta) - allowance, 0)
    return excess


def cosine(left: Array, right: Array) -> float:
    """⟨a, b⟩ / (‖a‖ ‖b‖), and 1 if both hold an infinity."""
    if not (np.isfinite(left).all() and np.isfinite(right).all()):
        return float(not np.isfinite(left).all() and not np.isfinite(right).all())
    sizes = norm(left), norm(right)
    if left.shape != right.shape or not all(sizes):
        return 0.0
    return float(np.dot(left / sizes[0], right / sizes[1]))


def thinned(array: Array) -> Array:
    """Evenly spread elements. The odd stride keeps them from falling into one column."""
    return array[:: (array.size // _SAMPLED_ELEMENTS) | 1].copy()


class SummedError:
    """error = ‖Σ_t Δx_t beyond its last bits‖ / max(Σ_t ‖x_t − x_t−1‖, 0.02 ‖x‖).

    Forcing erases each step's error, so a small one that always has the same sign needs this sum.
    """

    def __init__(self) -> None:
        self._sum: Array | float = 0.0
        self._steps, self._moved = 0, 0.0

    def add(self, delta: Array, value: Array, moved: float) -> float:
        self._sum = total = self._sum + thinned(delta)
        self._steps, self._moved = self._steps + 1, self._moved + moved
        excess = beyond_last_bits(total, thinned(value), self._steps)
        scale = max(self._moved, STATE_FLOOR * norm(value))
        return relative_norm(excess, scale * math.sqrt(total.size / max(value.size, 1)))


class FactoredScale:
    """s_ij = max(|g_ij|, √(R_i C_j / mean R)), as in Adafactor.

    R and C are running means of g² over each row and column. They take little memory, and a large
    row or column cannot hide a small one.
    """

    def __init__(self, width: int) -> None:
        self._width, self._steps = width, 0
        self._rows: Array = np.zeros(1)
        self._columns: Array = np.zeros(1)

    def add(self, gradient: Array) -> float:
        """Take one step's gradient into the means, and return its norm."""
        squares = np.square(gradient, dtype=np.float64)
        if not math.isfinite(total := squares.sum()):
            squares[~np.isfinite(squares)] = 0.0
            total = squares.sum()
        if squares.size % self._width:
            squares = np.pad(squares, (0, -squares.size % self._width))
        matrix = squares.reshape(-1, self._width)
        self._steps += 1
        rate = 1 / min(self._steps, HISTORY_STEPS)
        self._rows = (1 - rate) * self._rows + matrix.sum(axis=1) * (rate / self._width)
        self._columns = (1 - rate) * self._columns + matrix.sum(axis=0) * rate
        return math.sqrt(total)

    def scales(self, gradient: Array) -> Array:
        typical = math.sqrt(self._rows.sum() / max(self._rows.size, 1))
        rows, total = np.sqrt(self._rows), self._columns.sum()
        columns = np.sqrt(self._columns * (self._width / total)) if total else self._columns
        factored = np.outer(rows, columns).ravel()[: gradient.size]
        scales: Array = np.fmax(np.fmax(factored, np.abs(gradient)), 1e-12 * typical or 1e-30)
        return scales


class RecentScale:
    """scale = max(‖x‖, RMS of ‖x‖ over the last 20 steps): one x may be near zero by chance."""

    def __init__(self) -> None:
        self._squares: deque[float] = deque(maxlen=HISTORY_STEPS)

    def __call__(self, size: float) -> float:
        self._squares.append(size * size)
        return max(size, math.sqrt(sum(self._squares) / len(self._squares)))


class ElementScales:
    """scale_i = max(|x_i|, running RMS of x_i, 0.01 · RMS of x).

    Per element, so that a large component of an observation cannot hide a small one.
    """

    def __init__(self) -> None:
        self._recent: deque[bytes] = deque(maxlen=HISTORY_STEPS)

    def add(self, data: bytes) -> None:
        if self._recent and len(self._recent[-1]) != len(data):
            self._recent.clear()
        self._recent.append(data)

    def scales(self) -> Array:
        rows = np.frombuffer(b"".join(self._recent)).reshape(len(self._recent), -1)
        rows = np.nan_to_num(rows, posinf=0.0, neginf=0.0)
        typical = np.maximum(np.abs(rows[-1]), np.sqrt(np.mean(rows**2, axis=0)))
        overall = norm(typical) / math.sqrt(max(typical.size, 1))
        scales: Array = np.maximum(typical, ELEMENT_FLOOR * overall)
        return scales
