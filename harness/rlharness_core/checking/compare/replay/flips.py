"""Tell rounding from a small or rare bug, by whether a difference comes back under jitter.

Rounding can tip a value over a threshold, and some gradients are nothing but rounding. To find
out, both sides follow the leader again with the same small jitter on their parameters, and are
compared with each other at the outliers. Jitter changes all rounding, and leaves a bug as it was.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rlharness_core.checking.compare.difference import Difference
from rlharness_core.checking.compare.replay.blocks import Array, unpack
from rlharness_core.checking.compare.replay.distances import cosine, norm, subtract
from rlharness_core.checking.compare.replay.follower import Observer, Update
from rlharness_core.checking.model.ledger import SAME_DIFFERENCE
from rlharness_core.checking.model.trace import Stream
from rlharness_core.probe.wire.signals import FORCED_FIELD
from rlharness_core.probe.wire.values import Flat

SAME_DIRECTION = 0.9
FLIP_STAYS = 0.005
"""How often a flip survives one jitter: about rounding (1e-7) over the jitter (3e-5)."""
LAST_BIT_STAYS = 0.25
"""How often a last bit differs in the same way again: half of the time, and in either direction."""
FALSE_ALARM = 0.01
_KEPT_ELEMENTS = 1024
_ENOUGH_REPEATS = 12

Key = tuple[object, object, int]
"""The base's tensor or stream, the head's, and the number of the update or event."""
Measure = Callable[[Any, Any], float]
"""The error between the head's value and the base's, as a multiple of the tolerance."""


def more_than_chance(repeated: int, outliers: int, chance: float) -> bool:
    """Whether P(X ≥ repeated) < 0.01 for X ~ Binomial(outliers, chance)."""
    from scipy.special import bdtrc  # Slow to import, and seldom needed.

    return bool(bdtrc(repeated - 1, outliers, chance) < FALSE_ALARM)


@dataclass(frozen=True)
class Pattern:
    """The largest elements of a difference, by which it is known again."""

    span: range | None
    positions: Array
    weights: Array
    values: Array

    @classmethod
    def of(cls, delta: Array, span: range | None = None, scales: Array | None = None) -> Self:
        weights = np.ones(delta.size) if scales is None else 1 / scales.astype(np.float64)
        weighted = delta * weights
        first = max(delta.size - _KEPT_ELEMENTS, 0)
        positions = np.argpartition(np.abs(weighted), first)[first:].copy()
        return cls(span, positions, weights[positions], weighted[positions])

    def within(self, delta: Array) -> Array:
        if delta.size <= self.positions.max():
            return np.full(self.positions.size, np.inf)
        values: Array = delta[self.positions] * self.weights
        return values


@dataclass(frozen=True, eq=False)
class Outlier:
    """A value over the tolerance, of a kind that rounding can cause."""

    difference: Difference
    worst: Key
    pattern: Pattern
    measures: Mapping[Key, Measure] | None = None
    """For each value of this step. A faint outlier has none: it counts only if it comes back."""

    @property
    def size(self) -> float:
        return self.difference.size or 0.0

    @property
    def is_faint(self) -> bool:
        return self.measures is None


class JitterComparison:
    """Compares the two jittered followers, which report through one `JitterObserver` each."""

    def __init__(self, outliers: Sequence[Outlier]) -> None:
        self._outliers = outliers
        self._open: dict[Key, list[Outlier]] = defaultdict(list)
        self._by_base: dict[tuple[object, int], set[Key]] = defaultdict(set)
        for outlier in outliers:
            for key in outlier.measures or [outlier.worst]:
                self._open[key].append(outlier)
                self._by_base[key[0], key[2]].add(key)
        self._first: dict[Key, Any] = {}
        self._over: set[Outlier] = set()
        self._repeated: set[Outlier] = set()

    @property
    def has_seen_enough(self) -> bool:
        return not self._open or sum(not o.is_faint for o in self._repeated) >= _ENOUGH_REPEATS

    def hear(self, key: Key, value: Any, is_head: bool) -> None:
        """One of the base's values stands against that of each of the head's ranks."""
        for wanted in [key] if is_head else self._by_base.get((key[0], key[2]), ()):
            if wanted in self._first:
                other = self._first.pop(wanted)
                self._compare(wanted, *((value, other) if is_head else (other, value)))
            elif wanted in self._open:
                self._first[wanted] = value

    def _compare(self, key: Key, head: Any, base: Any) -> None:
        for outlier in self._open.pop(key):
            if outlier.measures is not None:
                if outlier.measures[key](head, base) <= 1:
                    continue
                self._over.add(outlier)
            if key != outlier.worst:
                continue
            pattern = outlier.pattern
            if pattern.span is None:
                again = pattern.within(subtract(head, base))
            else:
                again = pattern.within(subtract(*(unpack(p, pattern.span) for p in (head, base))))
            if outlier.is_faint:
                is_back = norm(again - pattern.values) < SAME_DIFFERENCE * norm(pattern.values)
            else:
                is_back = cosine(again, pattern.values) > SAME_DIRECTION
            if is_back:
                self._over.add(outlier)
                self._repeated.add(outlier)

    def remaining(self) -> list[Outlier]:
        """The outliers that were over the tolerance again, or were not reached."""
        unexplained = self._over.union(*self._open.values())
        return [outlier for outlier in self._outliers if outlier in unexplained]

    def repeated(self) -> list[Outlier]:
        """The outliers that differed in the same way again."""
        return [outlier for outlier in self._outliers if outlier in self._repeated]


class JitterObserver(Observer):
    """Passes one follower's own values to the comparison."""

    def __init__(
        self, comparison: JitterComparison, is_head: bool, released: Mapping[object, int]
    ) -> None:
        super().__init__(released)
        self._comparison, self._is_head = comparison, is_head

    def event(
        self, old: Stream, new: Stream, event: int, own: Sequence[Flat], base: Sequence[Flat]
    ) -> None:
        action = np.frombuffer(own[FORCED_FIELD].data)
        self._comparison.hear((old.id, new.id, event), action, self._is_head)

    def gradients(self, updates: Sequence[Update]) -> None:
        for update in updates:
            self._comparison.hear(update.key, update.gradient.own, self._is_head)
