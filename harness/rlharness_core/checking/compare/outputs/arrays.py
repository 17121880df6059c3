"""Saved arrays and unread bytes, which are read from their file only in blocks."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, Self

import numpy as np

from rlharness_core.checking.compare.replay.blocks import BLOCK_ELEMENTS, Array, numbers, spans

Opener = Callable[[], AbstractContextManager[IO[bytes]]]

_ELEMENT_BYTES = {"bfloat16": 2, "complex32": 4}


@dataclass(frozen=True)
class SavedArray:
    dtype: str
    shape: tuple[int, ...]
    blocks: Callable[[], Iterator[Array]]
    """Its elements in order."""

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype or "complex" in self.dtype


@dataclass(frozen=True)
class Unread:
    """Bytes whose meaning no reader knows, from an offset to the end of their file."""

    opener: Opener
    offset_bytes: int = 0

    @classmethod
    def of(cls, data: bytes) -> Self:
        return cls(partial(io.BytesIO, data))

    def blocks(self) -> Iterator[Array]:
        with self.opener() as file:
            file.seek(self.offset_bytes)
            while data := file.read(BLOCK_ELEMENTS):
                yield np.frombuffer(data, np.uint8)


def _elements(data: bytes, dtype: str, size: int) -> Array:
    """Whole numbers stay whole, since a float cannot hold all 64 bits."""
    return (
        np.frombuffer(data, dtype)
        if dtype.startswith(("int", "uint"))
        else numbers(data, dtype, size)
    )


def in_memory(values: Any) -> SavedArray:
    array = np.asarray(values)
    flat = array.ravel()

    def blocks() -> Iterator[Array]:
        for span in spans(flat.size):
            yield _elements(flat[span.start : span.stop].tobytes(), flat.dtype.name, flat.itemsize)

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
                yield from (
                    _elements(file.read(len(s) * size), dtype, size) for s in spans(elements)
                )
                return
            extent = 1 + sum((n - 1) * step for n, step in steps)
            stored = _elements(file.read(extent * size), dtype, size)
        positions = sum(np.ix_(*(np.arange(n) * step for n, step in steps)))
        yield from in_memory(stored[positions]).blocks()

    return SavedArray(dtype, shape, blocks)
