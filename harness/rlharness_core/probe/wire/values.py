"""Actions, observations, rewards and metrics as flat numbers, whatever holds them.

A refactor may turn a float into a NumPy scalar, or `[n]` into `[n, 1]`: the numbers stay the same.
"""

import struct
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple


class Flat(NamedTuple):
    data: bytes
    """The numbers as float64."""
    bits: int
    """Of the coarsest float among them, or 0 for whole numbers."""


_LARGEST_INTEGER_ARRAY = 4096  # Images cannot differ by rounding, so a checksum stands in.
_pack = struct.Struct("d").pack


def flatten(value: Any) -> Flat:
    if isinstance(value, float):
        return Flat(_pack(value), 64)
    if isinstance(value, int):
        return Flat(_pack(value), 0)
    if hasattr(value, "astype"):
        kind = value.dtype.kind
        if kind == "f":
            return Flat(value.astype("f8").tobytes(), value.itemsize * 8)
        if kind not in "biu":
            return flatten(value.tolist())
        if value.size > _LARGEST_INTEGER_ARRAY:
            return Flat(_pack(zlib.crc32(value.tobytes())), 0)
        return Flat(value.astype("f8").tobytes(), 0)
    if hasattr(value, "detach"):
        bits = value.element_size() * 8 if value.is_floating_point() else 0
        numbers = value.detach().cpu().double().flatten().tolist()
        return Flat(struct.pack(f"{len(numbers)}d", *numbers), bits)
    if isinstance(value, Mapping | list | tuple):
        parts = [flatten(item) for item in _items(value)]
        return Flat(b"".join(data for data, _ in parts), min((b for _, b in parts if b), default=0))
    if isinstance(value, str):
        value = value.encode(errors="replace")
    # Any other object is opaque: it shows through the gradients that it causes.
    return Flat((_pack(zlib.crc32(value)) if isinstance(value, bytes) else b""), 0)


def slot_of(batch: Any, slot: int) -> Any:
    """One environment's part of what a vector environment takes or gives."""
    if isinstance(batch, Mapping):
        return {key: slot_of(value, slot) for key, value in batch.items()}
    return tuple(slot_of(part, slot) for part in batch) if type(batch) is tuple else batch[slot]


def refill(value: Any, data: bytes) -> Any:
    """A copy of `value` with the numbers that `flatten` gave for a value of its shape."""
    return _refill(value, (number for (number,) in struct.iter_unpack("d", data)))


def _refill(value: Any, numbers: Iterator[float]) -> Any:
    if isinstance(value, Mapping):
        filled = {key: _refill(value[key], numbers) for key in sorted(value, key=str)}
        return {key: filled[key] for key in value}
    if isinstance(value, list | tuple):
        items = [_refill(item, numbers) for item in value]
        return getattr(value, "_make", type(value))(items)
    own = [next(numbers) for _ in range(len(flatten(value).data) // 8)]
    if hasattr(value, "detach"):
        return value.new_tensor(own).reshape(value.shape)
    if hasattr(value, "astype") and value.dtype.kind in "fbiu" and value.size == len(own):
        copy = value.reshape(-1).copy()
        copy[:] = own
        return copy.reshape(value.shape) if hasattr(value, "__len__") else copy[0]
    return type(value)(own[0]) if isinstance(value, int | float) else value


def _items(container: Any) -> list[Any]:
    if isinstance(container, Mapping):
        return [container[key] for key in sorted(container, key=str)]
    return list(container)
