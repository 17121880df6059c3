"""Read a packed tensor in blocks of rows, so that the driver never holds a whole large one."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlharness_core.probe.wire.messages import Packed

Array = NDArray[Any]

BLOCK_ELEMENTS = 1 << 19
_LONGEST_VECTOR = 1 << 14
_FOLDED_WIDTH = 1024


def row_width(shape: Sequence[int], elements: int) -> int:
    """How many elements a row has. Each of a bias's is a row, and a long vector is folded."""
    width = math.prod(shape[1:]) if math.prod(shape) == elements else 1
    too_many = elements // max(width, 1) > _LONGEST_VECTOR and width == 1
    return _FOLDED_WIDTH if too_many or width > BLOCK_ELEMENTS else max(width, 1)


def spans(elements: int, width: int = 1) -> list[range]:
    """The positions of each block's elements."""
    step = max(BLOCK_ELEMENTS // width, 1) * width
    return [range(start, min(start + step, elements)) for start in range(0, elements or 1, step)]


def unpack(packed: Packed, span: range | None = None) -> Array:
    """Some or all of the elements, as float32 or float64."""
    size = packed.size_bytes // max(packed.elements, 1)
    start, stop = (span.start * size, span.stop * size) if span else (0, packed.size_bytes)
    if isinstance(packed.data, bytes):
        data = packed.data[start:stop]
    else:
        with Path(packed.data.path).open("rb") as file:
            file.seek(start)
            data = file.read(stop - start)
    return numbers(data, packed.dtype, size)


def numbers(data: bytes, dtype: str, element_bytes: int) -> Array:
    """Raw elements as floats. Those of a type that NumPy lacks count as whole numbers."""
    if dtype == "bfloat16":
        return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32)
    array = np.frombuffer(data, dtype if dtype in np.sctypeDict else f"u{element_bytes or 1}")
    if array.dtype.kind == "c":  # Weighted so that a change of phase shows too.
        array = array.real + math.e * array.imag
    return array if array.dtype in (np.float32, np.float64) else array.astype(np.float64)
