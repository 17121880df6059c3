"""Tables of what differs between sides: settings, packages, platforms."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from rlharness_reports.page import Cell, Inline, Mono, Table

Values = Sequence[Mapping[str, Any]]
"""One side's mappings, one for each of its runs."""

_MOST_VALUES = 4
_MOST_CHARACTERS = 300


def differing(noun: str, sides: Sequence[tuple[Inline, Values]]) -> Table:
    """The keys whose values are not the same on all sides."""
    return _table(noun, sides, same=False)


def shared(noun: str, sides: Sequence[tuple[Inline, Values]]) -> Table:
    """The keys whose values are the same on all sides."""
    table = _table(noun, sides, same=True)
    return Table([noun, "Value"], [row[:2] for row in table.rows])


def _table(noun: str, sides: Sequence[tuple[Inline, Values]], *, same: bool) -> Table:
    flat_sides = [[_flat(mapping) for mapping in mappings] for _, mappings in sides]
    keys = sorted({key for side in flat_sides for mapping in side for key in mapping})
    rows: list[list[Cell]] = []
    for key in keys:
        values = [list(dict.fromkeys(run.get(key) for run in side)) for side in flat_sides]
        if all(set(side) == set(values[0]) for side in values) == same:
            rows.append([Mono(key), *map(_cell, values)])
    return Table([noun, *(name for name, _ in sides)], rows)


def _flat(mapping: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Nested keys joined by dots, with each value as text."""
    flat: dict[str, str] = {}
    for key, value in mapping.items():
        if isinstance(value, Mapping) and value:
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            is_text = isinstance(value, str) and value.strip()
            text = value if is_text else json.dumps(value, default=str, ensure_ascii=False)
            flat[f"{prefix}{key}"] = text
    return flat


def _cell(values: Sequence[str | None]) -> Cell:
    """The distinct values that one side's runs have for a key."""
    if all(value is None for value in values):
        return None
    texts = ["not set" if value is None else value for value in values]
    text = " / ".join(texts[:_MOST_VALUES])
    text = text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…"
    rest = len(texts) - _MOST_VALUES
    return (Mono(text), f" and {rest} more") if rest > 0 else Mono(text)
