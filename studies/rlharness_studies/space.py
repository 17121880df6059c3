"""A search space: for each key, a list of values or a range."""

import itertools
import json
import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from rlharness_core.records.errors import UsageError
from rlharness_core.records.text import unquoted

MAX_GRID_CELLS = 10_000
RANGE_EXAMPLE = "{low = 1e-5, high = 1e-2, log = true}"


@dataclass(frozen=True)
class Choices:
    values: tuple[Any, ...]

    @property
    def size(self) -> float:
        return len(self.values)

    @property
    def extremes(self) -> tuple[Any, ...]:
        return self.values

    def position(self, value: Any) -> float:
        """A place in [0, 1], of which each value has an equal part."""
        return (self.values.index(value) + 0.5) / self.size


@dataclass(frozen=True)
class Range:
    """Both ends are included. It holds whole numbers if `low` is an `int`."""

    low: float
    high: float
    step: float | None = None
    log: bool = False

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int)

    @property
    def size(self) -> float:
        if self.step is None:
            return self.high - self.low + 1 if self.whole else math.inf
        return int((_exact(self.high) - _exact(self.low)) / _exact(self.step)) + 1

    @property
    def values(self) -> tuple[Any, ...]:
        return tuple(self.at(index) for index in range(int(self.size)))

    @property
    def extremes(self) -> tuple[Any, ...]:
        """The ends, and a value next to one: a key may allow only some numbers between them."""
        inner = self.at(1) if self.size < math.inf else (self.low + self.high) / 2
        return tuple(dict.fromkeys((self.low, inner, self.high)))

    def at(self, index: int) -> float:
        """low + index · step, in decimal arithmetic: three steps of 0.1 are 0.3."""
        value = _exact(self.low) + index * _exact(self.step or 1)
        return int(value) if self.whole else float(value)

    def position(self, value: float) -> float:
        """A place in [0, 1], over which random draws spread evenly."""
        margin = (self.step or int(self.whole)) / 2
        scale = math.log if self.log else float
        low, high = scale(self.low - margin), scale(self.high + margin)
        return min(max((scale(value) - low) / (high - low), 0.0), 1.0)

    def __str__(self) -> str:
        steps = f" in steps of {self.step:g}" if self.step else ""
        return f"{self.low:g} to {self.high:g}{steps}{', logarithmic' if self.log else ''}"


Space = Mapping[str, Choices | Range]


def parse_dimension(key: str, written: Any) -> Choices | Range:
    """Read one entry of `[space]`."""
    if isinstance(written, Mapping):
        return _parse_range(key, written)
    if not isinstance(written, list | tuple) or not written:
        raise UsageError(
            f"space: {key} is {written!r}; give a list of values such as [1, 2, 4], "
            f"or a range such as {RANGE_EXAMPLE}"
        )
    try:
        values = json.loads(json.dumps(written, allow_nan=False))
    except (TypeError, ValueError):
        raise UsageError(
            f"space: {key} can list only finite numbers, text, booleans, lists and tables"
        ) from None
    for index, value in enumerate(values):
        if value in values[:index]:
            raise UsageError(f"space: {key} lists {value!r} twice; remove one")
    return Choices(tuple(values))


def _parse_range(key: str, written: Mapping[str, Any]) -> Range:
    def refuse(fault: str) -> UsageError:
        return UsageError(f"space: the range of {key} {fault}")

    if not {"low", "high"} <= set(written) <= {"low", "high", "step", "log"}:
        given = ", ".join(map(str, written)) or "no keys"
        raise refuse(f"has {given}; it takes low, high, and step or log: {RANGE_EXAMPLE}")
    numbers = {name: unquoted(written[name]) for name in ("low", "high", "step") if name in written}
    for name, number in numbers.items():
        if type(number) not in (int, float) or not math.isfinite(number):
            raise refuse(f"has {name} = {number!r}; give a finite number")
    if any(isinstance(number, float) for number in numbers.values()):
        numbers = {name: float(number) for name, number in numbers.items()}
    found = Range(**numbers, log=written.get("log", False))
    if not isinstance(found.log, bool):
        raise refuse(f"has log = {found.log!r}; give true or false")
    if found.low >= found.high:
        raise refuse(f"is empty: low ({found.low}) must be below high ({found.high})")
    if found.log and (found.low <= 0 or found.step is not None):
        raise refuse("is logarithmic, so it needs a low above 0 and takes no step")
    if found.step is not None and (found.step <= 0 or found.at(int(found.size) - 1) != found.high):
        raise refuse(f"needs a positive step that leads from {found.low} exactly to {found.high}")
    return found


def space_size(space: Space) -> float:
    """How many settings the space holds: infinity if a range is continuous."""
    return math.prod(dimension.size for dimension in space.values())


def grid(space: Space) -> list[dict[str, Any]]:
    """Every setting once, the last key changing fastest."""
    for key, dimension in space.items():
        if dimension.size == math.inf:
            raise UsageError(
                f"space: a grid cannot cover the continuous range of {key}; "
                'list its values, give it a step, or set sampler = "tpe"'
            )
    if space_size(space) > MAX_GRID_CELLS:
        raise UsageError(
            f"space: the grid has {space_size(space):,} cells, and {MAX_GRID_CELLS:,} is the most; "
            'list fewer values, or set sampler = "tpe"'
        )
    cells = itertools.product(*(dimension.values for dimension in space.values()))
    return [dict(zip(space, cell, strict=True)) for cell in cells]


def corners(space: Space) -> Iterator[dict[str, Any]]:
    """The settings to validate: all combinations of extremes, or a fixed sample of too many."""
    extremes = {key: Choices(dimension.extremes) for key, dimension in space.items()}
    if space_size(extremes) <= MAX_GRID_CELLS:
        yield from grid(extremes)
        return
    generator = random.Random(0)
    for _ in range(MAX_GRID_CELLS):
        yield {key: generator.choice(choices.values) for key, choices in extremes.items()}


def _exact(number: float) -> Decimal:
    return Decimal(str(number))
