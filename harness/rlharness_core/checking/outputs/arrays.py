"""A saved tensor or array, which is read from its file only in blocks."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from rlharness_core.checking.replay.blocks import Array, numbers, spans

Opener = Callable[[], AbstractContextManager[IO[bytes]]]

_ELEMENT_BYTES = {"bfloat16": 2, "complex32": 4}


@dataclass(frozen=True)
class SavedArray:
    dtype: str
    shape: tuple[int, ...]
    blocks: Callable[[], Iterator[Array]]
    """Its elements in order, as floats."""

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype or "complex" in self.dtype


def in_memory(values: Any) -> SavedArray:
    array = np.asarray(values)
    flat = array.ravel()

    def blocks() -> Iterator[Array]:
        for span in spans(flat.size):
            yield numbers(flat[span.start : span.stop].tobytes(), flat.dtype.name, flat.itemsize)

    return SavedArray(array.dtype.name, array.shape, blocks)


def element_bytes(dtype: str) -> int:
    return np.dtype(dtype).itemsize if dtype in np.sctypeDict else _ELEMENT_BYTES.get(dtype, 1)


def in_file(
    opener: Opener,
    offset_bytes: int,
    dtype: str,
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None = None,
) -> SavedArray:
    """`strides` count elements. An array that does not lie in order is read at once."""
    size, elements = element_bytes(dtype), math.prod(shape)
    steps = list(zip(shape, strides or (), strict=False))
    in_order = all(
        n == 1 or step == math.prod(shape[at + 1 :]) for at, (n, step) in enumerate(steps)
    )

    def blocks() -> Iterator[Array]:
        with opener() as file:
            file.seek(offset_bytes)
            if in_order or not elements:
                yield from (numbers(file.read(len(s) * size), dtype, size) for s in spans(elements))
                return
            extent = 1 + sum((n - 1) * step for n, step in steps)
            stored = numbers(file.read(extent * size), dtype, size)
        positions = sum(np.ix_(*(np.arange(n) * step for n, step in steps)))
        yield from in_memory(stored[positions]).blocks()

    return SavedArray(dtype, shape, blocks)
