"""What a verdict rests on: the runs and replays that were gathered, each under its order.

Deciding starts no process. It looks its evidence up here, and an order that has no result yet is
raised as `MissingEvidenceError`. The caller then gathers that result, and decides again.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from rlharness_core.checking.trace import Trace
from rlharness_core.probe.wire.parts import Part

T = TypeVar("T")
SideName = Literal["base", "head"]


class SideError(Exception):
    """A side crashed, hung or cannot be trusted: the verdict is `error`."""

    def __init__(
        self, summary: str, advice: str = "", output: str = "", side: SideName | None = None
    ) -> None:
        super().__init__(summary)
        self.advice, self.output, self.side = advice, output, side


class Order(Generic[T]):
    """A request for one piece of evidence, of the type T. Equal orders share their result."""


@dataclass(frozen=True)
class Conditions:
    """What the runs of one comparison have in common."""

    seed: int
    budget: int
    resumes: bool = False
    """Whether the head has a second command."""
    in_float32: bool = False
    by_slot: bool = False
    """Record each slot of a vector environment as an environment of its own."""
    parts: tuple[Part, ...] = ()
    """Record these in place of the fused or transposed tensors that they are parts of."""
    keeps_values: bool = False
    from_files: Path | None = None
    """Run only the second command, and start it from these files, which the base's first wrote."""


@dataclass(frozen=True)
class RunOrder(Order[Trace]):
    """Run one side by itself."""

    side: SideName
    conditions: Conditions
    repeat: int = 0
    """Only the first run has its lines traced, and only a first run of the base is cached."""
    uncached: bool = False
    shifted_clock: bool = False
    hash_seed: int = 0


class MissingEvidenceError(Exception):
    """These orders must be carried out before the decision can go on. They may run at once."""

    def __init__(self, orders: list[Order[Any]]) -> None:
        super().__init__(orders)
        self.orders = orders


class Evidence:
    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}

    def add(self, order: Order[T], result: T | SideError) -> None:
        self._results[order] = result

    def of_all(self, *orders: Order[T]) -> list[T]:
        """The results of these orders. One that failed raises its `SideError`."""
        for order in orders:
            if isinstance(failure := self._results.get(order), SideError):
                raise failure
        if missing := [order for order in orders if order not in self._results]:
            raise MissingEvidenceError(missing)
        return [self._results[order] for order in orders]

    def of(self, order: Order[T]) -> T:
        return self.of_all(order)[0]

    def derived(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """The value of a pure function, which is kept so that deciding again is cheap."""
        key = (function, arguments)
        if key not in self._results:
            self._results[key] = function(*arguments)
        result: T = self._results[key]
        return result
