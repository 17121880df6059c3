"""The errors that a replay measures. Each is relative, and zero for equal values."""

import math
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlharness_core.probe.messages import Packed

Array = NDArray[Any]

HISTORY_STEPS = 20
LAYER_FLOOR = 0.1
STATE_FLOOR = 0.02
ELEMENT_FLOOR = 0.01
METRIC_FLOOR = 0.01


def unpack(packed: Packed) -> Array:
    dtype, data = packed
    if dtype == "bfloat16":
        return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32)
    stand_ins = {"complex64": "float32", "complex128": "float64"}
    known = dtype in stand_ins or dtype in np.sctypeDict
    array = np.frombuffer(data, stand_ins.get(dtype, dtype) if known else np.uint8)
    return array if array.dtype in (np.float32, np.float64) else array.astype(np.float64)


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


def beyond_last_bits(delta: Array, value: Array) -> Array:
    """max(|Δ_i| − 2 ε |x_i|, 0): what storing x in its dtype cannot account for.

    A small update of a large parameter is coarse: its last bit is worth ε |x|.
    """
    if delta.shape != value.shape:
        return delta
    allowance = 2 * np.finfo(value.dtype).eps * np.abs(np.nan_to_num(value, posinf=0, neginf=0))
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


class RecentScale:
    """scale = max(‖x‖, RMS of ‖x‖ over the last 20 steps): one x may be near zero by chance."""

    def __init__(self) -> None:
        self._squares: deque[float] = deque(maxlen=HISTORY_STEPS)

    def __call__(self, size: float) -> float:
        self._squares.append(size * size)
        return max(size, math.sqrt(sum(self._squares) / len(self._squares)))


class ElementScales:
    """scale_i = max(|x_i|, running RMS of x_i, 0.01 · RMS of x, floor).

    Per element, so that a large component of an observation cannot hide a small one.
    """

    def __init__(self, floor: float = 0.0) -> None:
        self._floor = floor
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
        scales: Array = np.maximum(typical, max(ELEMENT_FLOOR * overall, self._floor))
        return scales
