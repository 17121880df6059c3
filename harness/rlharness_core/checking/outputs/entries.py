"""Flatten what a file holds into entries, each under its path: `optimizer/state/0/exp_avg`."""

import base64
import io
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from rlharness_core.checking.outputs.arrays import SavedArray, in_memory
from rlharness_core.checking.outputs.pickles import Inert, as_array, function_values, read_pickle

Entry = SavedArray | float | int | str | None
_FUNCTIONS = ("_make_function", "_create_function")
_LONGEST_PLAIN_LIST = 16


def flatten(
    value: Any, path: str = "", holders: tuple[int, ...] = ()
) -> Iterator[tuple[str, Entry]]:
    """The kind of a container does not matter: a tuple, a list and a deque give the same."""
    if value is None or isinstance(value, SavedArray | float | int | str):
        yield path, value
    elif isinstance(value, bytes | bytearray):
        yield path, f"{len(value):,} bytes with the checksum {zlib.crc32(value):x}"
    elif isinstance(value, type):
        yield path, getattr(value, "name", "")
    elif id(value) not in holders:
        for name, part in _parts(value):
            inner = "/".join(filter(None, (path, name)))
            yield from flatten(part, inner, (*holders, id(value)))


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Inert):
        yield from _object_parts(value)
    elif isinstance(value, Mapping) and ":serialized:" in value:
        # Stable-Baselines3 keeps pickles in its JSON, with a description of each beside it.
        yield "", read_pickle(io.BytesIO(base64.b64decode(value[":serialized:"])))
    elif isinstance(value, Mapping):
        yield from ((_key_text(key, at), item) for at, (key, item) in enumerate(value.items()))
    elif isinstance(value, set | frozenset):
        yield "", ", ".join(sorted(_key_text(member, 0) for member in value))
    elif not isinstance(value, list | tuple):
        yield "", str(value)
    elif len(value) > _LONGEST_PLAIN_LIST and all(type(item) is float for item in value):
        yield "", in_memory(value)
    else:
        yield from ((str(at), item) for at, item in enumerate(value))


def _key_text(key: Any, position: int) -> str:
    plain = key if isinstance(key, tuple) else (key,)
    return (
        str(key) if all(isinstance(p, str | int | float | None) for p in plain) else f"#{position}"
    )


def _object_parts(value: Inert) -> Iterator[tuple[str, Any]]:
    if (array := as_array(value)) is not None:
        yield "", array
    elif value.name in _FUNCTIONS:
        # Its numbers are what it computes with, wherever in the function they are kept.
        found = (entry for _, entry in flatten(function_values(value), "", (id(value),)))
        yield "constants", in_memory(sorted(float(n) for n in found if isinstance(n, int | float)))
    else:
        if value.name != "deque":
            yield "class", value.name
        parts = (("arguments", value.arguments), ("", value.state), ("", value.items))
        yield from ((name, part) for name, part in parts if part is not None)
