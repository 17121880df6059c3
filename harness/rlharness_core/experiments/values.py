"""Convert between the plain data of a file and the types that a config declares.

Like `configs`, this needs only the standard library.
"""

import collections.abc
import dataclasses
import difflib
import enum
import math
import sys
import types
import typing
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

from rlharness_core.records.errors import UsageError
from rlharness_core.records.text import unquoted

MAX_NESTING = 50
"""How many lists and tables of a config may lie inside one another."""
NONE_WORDS = ("none", "null")
_SEQUENCES = (tuple, list, collections.abc.Sequence)
_MAPPINGS = (dict, collections.abc.Mapping)
_WORDS: dict[Any, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    types.NoneType: "none",
}


class _MismatchError(Exception):
    """A value does not fit a type."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, or all of them."""
    by_lower_case = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.6)
    initials = {"".join(part[:1] for part in name.split("_")): name for name in by_lower_case}
    if len(word) > 1 and word.lower() in initials:
        near = [initials[word.lower()]]
    if near:
        return f"did you mean {by_lower_case[near[0]]}?"
    return f"choose from {', '.join(sorted(by_lower_case.values()))}"


def nested_too_deeply(value: Any) -> bool:
    """Whether lists and tables go deeper than `MAX_NESTING`, as one that holds itself does."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        holders = {id(item): item for item in level if isinstance(item, Mapping | list | tuple)}
        if not holders:
            return False
        contents = (h.values() if isinstance(h, Mapping) else h for h in holders.values())
        level = [item for items in contents for item in items]
    return True


def plain(key: str, value: Any, *, strict: bool = True) -> Any:
    """A value as JSON-like data, with a class or function as its import path.

    Anything else could not be recorded: it is refused, or shown as text if not `strict`.
    """
    if isinstance(value, enum.Enum):
        return plain(key, value.value, strict=strict)
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {item.name: getattr(value, item.name) for item in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(name): plain(key, item, strict=strict) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(key, item, strict=strict) for item in value]
    path = f"{getattr(value, '__module__', '')}:{getattr(value, '__qualname__', '<')}"
    if "<" not in path and not path.startswith("__main__:"):
        return path
    if strict:
        raise UsageError(
            f"{key} = {value!r} cannot be recorded; give numbers, text, lists or tables, "
            "and put code in a module of its own, named as 'module:Name'"
        )
    return repr(value)


def field_types(config_class: type) -> dict[str, Any]:
    """The declared type of each field that a dataclass takes. One that cannot be read is `Any`."""
    found = {}
    for item in dataclasses.fields(config_class):
        # A subclass shares its bases' fields, so the last class that has this one declared it.
        owner = next(c for c in reversed(config_class.__mro__) if _has_field(c, item))
        holder = types.SimpleNamespace(__annotations__={item.name: item.type})
        namespace = getattr(sys.modules.get(owner.__module__), "__dict__", {})
        try:
            declared = typing.get_type_hints(holder, namespace)[item.name]
        except (NameError, TypeError, AttributeError):
            declared = Any
        if item.init:
            found[item.name] = declared
    return found


def _has_field(owner: type, item: dataclasses.Field[Any]) -> bool:
    return dataclasses.is_dataclass(owner) and item in dataclasses.fields(owner)


def convert(key: str, value: Any, declared: Any) -> Any:
    """Plain data as the declared type: `1e5` as an int, a list as a tuple, `"none"` as None."""
    try:
        return _convert(key, value, declared)
    except _MismatchError:
        message = f"{key} must be {_describe(declared)}, not {value!r}"
        if declared is str and isinstance(value, int | float):
            message += f'; if that is meant as text, write "{value}" with the quotes'
        raise UsageError(message) from None


def _convert(key: str, value: Any, declared: Any) -> Any:
    origin, arguments = typing.get_origin(declared) or declared, typing.get_args(declared)
    if origin in (typing.Union, types.UnionType):
        return _convert_union(key, value, arguments)
    if origin is typing.Literal:
        return _choose(value, {choice: choice for choice in arguments})
    if origin in (int, float):
        return _convert_number(value, origin)
    if origin is bool and isinstance(value, str):
        return _choose(value, {"true": True, "false": False})
    if origin in (bool, str, types.NoneType):
        return _expect(value, origin)
    if origin in _SEQUENCES:
        items = _expect(value, list, tuple)
        fixed = origin is tuple and arguments and arguments[-1] is not Ellipsis
        kinds = arguments if fixed else (arguments[:1] or (Any,)) * len(items)
        if len(kinds) != len(items):
            raise _MismatchError
        converted = [_convert(key, item, kind) for item, kind in zip(items, kinds, strict=True)]
        return converted if origin is list else tuple(converted)
    if origin in _MAPPINGS:
        kind = arguments[1] if arguments else Any
        entries = _expect(value, Mapping).items()
        return {name: convert(f"{key}.{name}", item, kind) for name, item in entries}
    if isinstance(origin, type) and issubclass(origin, enum.Enum):
        return _choose(value, {word: item for item in origin for word in (item.name, item.value)})
    if isinstance(origin, type) and issubclass(origin, PurePath):
        return origin(_expect(value, str))
    if isinstance(origin, type) and dataclasses.is_dataclass(origin):
        return build_dataclass(origin, _expect(value, Mapping), prefix=f"{key}.")
    return value


def _expect(value: Any, *kinds: type) -> Any:
    if not isinstance(value, kinds):
        raise _MismatchError
    return value


def _choose(value: Any, choices: Mapping[Any, Any]) -> Any:
    for word, choice in choices.items():
        if value == word or (value is None and word in NONE_WORDS):
            return choice
    for word, choice in choices.items():
        if isinstance(value, str) and isinstance(word, str) and value.lower() == word.lower():
            return choice
    raise _MismatchError


def _convert_number(value: Any, kind: type) -> Any:
    value = unquoted(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or value != value:
        raise _MismatchError
    if kind is int and isinstance(value, float) and (math.isinf(value) or value % 1):
        raise _MismatchError
    return kind(value)


def _convert_union(key: str, value: Any, members: tuple[Any, ...]) -> Any:
    if types.NoneType in members and isinstance(value, str) and value.lower() in NONE_WORDS:
        return None
    for member in sorted(members, key=lambda member: member is not type(value)):
        try:
            return _convert(key, value, member)
        except _MismatchError:
            continue
    raise _MismatchError


def _describe(declared: Any) -> str:
    origin, arguments = typing.get_origin(declared) or declared, typing.get_args(declared)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(_describe(member) for member in arguments)
    if origin is typing.Literal:
        return f"one of {', '.join(map(str, arguments))}"
    if origin in _SEQUENCES:
        if origin is tuple and arguments and arguments[-1] is not Ellipsis:
            return f"a list [{', '.join(map(_describe, arguments))}]"
        return f"a list [...], each entry {_describe(arguments[0])}" if arguments else "a list"
    if origin in _MAPPINGS or dataclasses.is_dataclass(origin):
        return "a table {key = value}"
    if isinstance(origin, type) and issubclass(origin, enum.Enum):
        return f"one of {', '.join(str(item.value) for item in origin)}"
    if isinstance(origin, type) and issubclass(origin, PurePath):
        return "a path"
    return _WORDS.get(origin, "any value")


def build_dataclass(
    config_class: type, given: Mapping[str, Any], prefix: str = "", also_known: Iterable[str] = ()
) -> Any:
    """A dataclass from plain data. `also_known` are further keys to suggest for an unknown one."""
    declared = field_types(config_class)
    for key in given:
        if key not in declared:
            known = [prefix + name for name in (*declared, *also_known)]
            hint = suggestion(prefix + key, known)
            if isinstance(given[key], Mapping) and declared.keys() & given[key].keys():
                hint = "the settings go directly in the file, not in a section"
            raise UsageError(f"unknown key {prefix + key!r}; {hint}")
    for item in dataclasses.fields(config_class):
        required = item.default is item.default_factory is dataclasses.MISSING
        if item.init and required and item.name not in given:
            key = prefix + item.name
            raise UsageError(f"{key} is not set; add it to the experiment, or pass --set {key}=...")
    values = {key: convert(prefix + key, value, declared[key]) for key, value in given.items()}
    try:
        return config_class(**values)
    except (ValueError, TypeError, AssertionError) as error:
        reason = " ".join(str(error).split()) or f"{config_class.__name__} refuses these settings"
        raise UsageError(reason) from None
