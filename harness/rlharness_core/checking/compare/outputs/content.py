"""What a file, a logger or the standard output holds."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from rlharness_core.checking.compare.outputs.entries import Entry, flatten, joined
from rlharness_core.records import metric_names

Point = tuple[float, Entry]
"""A step, and the value that was logged at it."""
COLUMN = "column "
"""Begins the name of a series that is known only by its position."""


@dataclass
class Content:
    entries: dict[str, Entry] = field(default_factory=dict)
    series: dict[str, list[Point]] = field(default_factory=lambda: defaultdict(list))
    prose: list[str] = field(default_factory=list)
    """Lines of text."""

    def add(self, value: Any, path: str) -> None:
        for name, entry in flatten(value, path):
            self.entries[unused(name, self.entries)] = entry

    def add_point(self, name: str, step: float | None, value: Entry) -> None:
        """Where there is no step, the count of the earlier points stands in."""
        self.series[name].append((len(self.series[name]) if step is None else step, value))

    def add_rows(self, rows: Iterable[Mapping[str, Any]], path: str) -> None:
        counters = (*metric_names.ENV_STEPS, *metric_names.OTHER_COUNTERS)
        for row in rows:
            cells: dict[str, Any] = {}
            for name, cell in flatten(row):
                cells |= {} if cell is None else {unused(name, cells): cell}
            numeric = [name for name, cell in cells.items() if type(cell) in (int, float)]
            counter = metric_names.find(counters, numeric) if len(cells) > 1 else None
            step = cells.pop(counter) if counter else None
            for name, cell in cells.items():
                self.add_point(joined(path, name), step, cell)

    def take_in(self, other: "Content") -> None:
        for name, entry in other.entries.items():
            self.entries[unused(name, self.entries)] = entry
        for name, points in other.series.items():
            self.series[name] += points
        self.prose += other.prose


def unused(name: str, taken: Mapping[str, object]) -> str:
    """Two things can have one name, such as the keys 1 and "1". Neither may hide the other."""
    while name in taken:
        name += "'"
    return name
