"""What differs between sides, and what they share: settings, code, packages, platforms."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rlharness_core.records.text import count, listed
from rlharness_reports.page import Block, Cell, Code, Details, Inline, Mono, Table, Text, plain

Sides = Sequence[tuple[Inline, Sequence[Mapping[str, Any]]]]
"""Each side's name, and a mapping for each of its runs."""

_PLURALS = {"Setting": "settings", "Code": "code", "Package": "packages", "Platform": "platform"}
_MOST_VALUES = 4
_MOST_CHARACTERS = 300
_MOST_UNFOLDED_ROWS = 15
_MOST_UNFOLDED_LINES = 40


def differences(
    kinds: Mapping[str, Sides], *, also_same: Sequence[str] = (), empty_is_unknown: bool = True
) -> Iterator[Block]:
    """A table for each kind that differs. What a side did not record is never called the same."""
    same = list(also_same)
    unknown: dict[tuple[str, ...], list[str]] = {}
    for noun, sides in kinds.items():
        known = [side for side in sides if any(side[1]) or not empty_is_unknown]
        if lacking := tuple(plain(side[0]) for side in sides if side not in known):
            unknown.setdefault(lacking, []).append(_PLURALS[noun])
        rows = _rows(known, same=False)
        if rows:
            yield from _tables(noun, [name for name, _ in known], rows)
        elif len(known) > 1:
            same.append(_PLURALS[noun])
    if same:
        yield Text(f"No difference in {listed(same, conjunction='or')}.")
    for names, nouns in unknown.items():
        yield Text(f"Not recorded for {listed(names)}: {', '.join(nouns)}.", quiet=True)


def folded_shared(sides: Sides, noun: str = "Setting") -> Iterator[Block]:
    """The keys with the same values on all sides, if there are any."""
    if rows := _rows(sides, same=True):
        title = f"shared {_PLURALS[noun]}" if len(sides) > 1 else _PLURALS[noun]
        table = Table([noun, "Value"], [row[:2] for row in rows])
        yield Details(f"{title.capitalize()} ({len(rows)})", [table])


def diff_block(title: str, diff: str, *, fold: bool = False) -> Block:
    lines, code = len(diff.splitlines()), Code(diff, "diff")
    short = lines <= _MOST_UNFOLDED_LINES
    if short and not fold:
        return code
    return Details(f"{title} ({count(lines, 'line')})", [code], open_in_html=short)


def _tables(noun: str, names: Sequence[Inline], rows: list[list[Cell]]) -> Iterator[Block]:
    """The differences. In a long table, the keys that only some sides have are folded away."""
    partial = [row for row in rows if None in row] if len(rows) > _MOST_UNFOLDED_ROWS else []
    main = Table([noun, *names], [row for row in rows if row not in partial])
    if len(main.rows) > _MOST_UNFOLDED_ROWS:
        yield Details(f"{count(len(main.rows), 'difference')} in {_PLURALS[noun]}", [main], True)
    elif main.rows:
        yield main
    if partial:
        title = f"{_PLURALS[noun].capitalize()} that not every side has ({len(partial)})"
        yield Details(title, [Table(main.columns, partial)])


def _rows(sides: Sides, *, same: bool) -> list[list[Cell]]:
    flat_sides = [[_flat(mapping) for mapping in mappings] for _, mappings in sides]
    keys = sorted({key for side in flat_sides for mapping in side for key in mapping})
    rows: list[list[Cell]] = []
    for key in keys:
        values = [list(dict.fromkeys(run.get(key) for run in side)) for side in flat_sides]
        if all(set(side) == set(values[0]) for side in values) == same:
            rows.append([Mono(key), *map(_cell, values)])
    return rows


def _flat(mapping: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Nested keys joined by dots, with each value as text."""
    flat: dict[str, str] = {}
    for key, value in mapping.items():
        if isinstance(value, Mapping) and value:
            flat |= _flat(value, f"{prefix}{key}.")
        elif isinstance(value, str) and value.strip():
            flat[f"{prefix}{key}"] = value
        else:
            flat[f"{prefix}{key}"] = json.dumps(value, default=str, ensure_ascii=False)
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
