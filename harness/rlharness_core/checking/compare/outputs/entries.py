"""Flatten what a file holds into entries, each under its path: `optimizer/state/0/exp_avg`."""

import base64
import io
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rlharness_core.checking.compare.outputs.arrays import SavedArray, Unread, in_memory
from rlharness_core.checking.compare.outputs.pickles import (
    Inert,
    as_array,
    function_values,
    read_pickle,
)
from rlharness_core.probe.wire.records import KERNEL_CHOICES

Entry = SavedArray | Unread | float | int | str | None
_FUNCTIONS = ("_make_function", "_create_function")
_GENERATORS = ("__generator_ctor", "__bit_generator_ctor", "__randomstate_ctor")
_LONGEST_PLAIN_LIST = 16


class GeneratorState(str):
    """Stands for the whole state of a random generator."""


def flatten(
    value: Any, path: str = "", holders: tuple[int, ...] = (), *, in_generator: bool = False
) -> Iterator[tuple[str, Entry]]:
    """The kind of a container does not matter: a tuple, a list and a deque give the same."""
    if not in_generator and _is_generator_state(value):
        checksum = _checksum(flatten(value, "", holders, in_generator=True))
        yield path, GeneratorState(f"a generator's state with the checksum {checksum}")
    elif value is None or isinstance(value, SavedArray | Unread | float | int | str):
        yield path, value
    elif isinstance(value, bytes | bytearray):
        yield path, Unread.of(bytes(value))
    elif isinstance(value, type):
        yield path, getattr(value, "name", "")
    elif id(value) not in holders:
        for name, part in _parts(value):
            inside = (*holders, id(value))
            yield from flatten(part, joined(path, name), inside, in_generator=in_generator)


def joined(*names: str) -> str:
    return "/".join(filter(None, names))


def _is_generator_state(value: Any) -> bool:
    """By the form in which torch, NumPy and `random` give it."""
    match value:
        case SavedArray("uint8", (5056,)) | {"bit_generator": str(), "state": _}:
            return True
        case ["MT19937", _, int(), int(), float()]:
            return True
        case [3, [*words], None | float()]:
            return len(words) == 625
    return isinstance(value, Inert) and value.name in _GENERATORS


def _checksum(entries: Iterable[tuple[str, Entry]]) -> str:
    total = 0
    for name, entry in entries:
        data: object = entry
        if isinstance(entry, SavedArray | Unread):
            data = [block.tobytes() for block in entry.blocks()]
        total = zlib.crc32(ascii((name, data)).encode(), total)
    return f"{total:08x}"


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Inert):
        yield from _object_parts(value)
    elif isinstance(value, Mapping) and ":serialized:" in value:
        # Stable-Baselines3 keeps pickles in its JSON, with a description of each beside it.
        yield "", read_pickle(io.BytesIO(base64.b64decode(value[":serialized:"])))
    elif isinstance(value, Mapping):
        is_parameter_group = "params" in value and "lr" in value
        for position, (key, item) in enumerate(value.items()):
            if not _is_plain(key):
                yield from ((f"key {position}", key), (f"value {position}", item))
            elif not (is_parameter_group and key in KERNEL_CHOICES):
                yield str(key), item
    elif isinstance(value, set | frozenset):
        yield (
            "",
            ", ".join(sorted(str(m) if _is_plain(m) else _checksum(flatten(m)) for m in value)),
        )
    elif not isinstance(value, list | tuple):
        yield "", str(value)
    elif len(value) > _LONGEST_PLAIN_LIST and all(type(item) is float for item in value):
        yield "", in_memory(value)
    else:
        yield from ((str(at), item) for at, item in enumerate(value))


def _is_plain(key: Any) -> bool:
    parts = key if isinstance(key, tuple) else (key,)
    return all(isinstance(part, str | int | float | None) for part in parts)


def _object_parts(value: Inert) -> Iterator[tuple[str, Any]]:
    if (array := as_array(value)) is not None:
        yield "", array
    elif value.name in _FUNCTIONS:
        # Its numbers are what it computes with, wherever in the function they are kept.
        found = (entry for _, entry in flatten(function_values(value), "", (id(value),)))
        yield "constants", in_memory(sorted(float(n) for n in found if isinstance(n, int | float)))
    else:
        if value.name not in ("deque", ""):
            yield "class", value.name
        parts = (("arguments", value.arguments), ("", value.state), ("", value.items))
        yield from ((name, part) for name, part in parts if part is not None)
