"""Tell a value that rounding tipped over a threshold from a bug that shows only now and then.

Both sides follow the leader again, with the same small jitter on their parameters, and are
compared with each other at the outlier steps. Jitter moves a value off its threshold, so a flip
is gone. A bug gives the same difference again.
"""

from collections.abc import Collection, Sequence

import numpy as np

from rlharness_core.checking.replay.distances import Array, cosine, subtract, unpack
from rlharness_core.checking.replay.follower import Pair, Update
from rlharness_core.checking.replay.meter import Key, Outlier, thinned
from rlharness_core.checking.trace import Stream, Tensor
from rlharness_core.probe.messages import Packed
from rlharness_core.probe.signals import FORCED_FIELD
from rlharness_core.probe.values import Flat

SAME_DIRECTION = 0.9
CHANCE_TO_STAY = 0.005
"""How often a flip survives one jitter: about rounding (1e-7) over the jitter (3e-5)."""
FALSE_ALARM = 0.01


def more_than_chance(repeated: int, outliers: int, jitters: int) -> bool:
    """Whether P(X ≥ repeated) < 0.01 for X ~ Binomial(outliers, 0.005^jitters)."""
    chance = CHANCE_TO_STAY**jitters
    term, below = (1 - chance) ** outliers, 0.0
    for k in range(repeated):
        below += term
        term *= (outliers - k) / (k + 1) * chance / (1 - chance)
    return 1 - below < FALSE_ALARM


class JitterComparison:
    """Compares the two jittered followers, through one `JitterObserver` each."""

    def __init__(self, outliers: Sequence[Outlier]) -> None:
        self._outliers = outliers
        self._open = {key: outlier for outlier in outliers for key in outlier.error_metrics}
        self._first: dict[Key, Array] = {}
        self._over: set[int] = set()
        self._repeated: set[int] = set()

    @property
    def has_seen_enough(self) -> bool:
        return not self._open

    def wants(self, key: Key) -> bool:
        return key in self._open

    def hear(self, key: Key, value: Array, is_head: bool) -> None:
        if key not in self._first:
            self._first[key] = value
            return
        other, outlier = self._first.pop(key), self._open.pop(key)
        delta = subtract(value, other) if is_head else subtract(other, value)
        if outlier.error_metrics[key](delta) > 1:
            self._over.add(id(outlier))
            if key == outlier.worst and cosine(thinned(delta), outlier.delta) > SAME_DIRECTION:
                self._repeated.add(id(outlier))

    def remaining(self) -> list[Outlier]:
        """The outliers that were over the tolerance again, or were not reached."""
        unexplained = self._over | {id(outlier) for outlier in self._open.values()}
        return [outlier for outlier in self._outliers if id(outlier) in unexplained]

    def repeated(self) -> list[Outlier]:
        """The outliers that differed in the same direction again."""
        return [outlier for outlier in self._outliers if id(outlier) in self._repeated]


class JitterObserver:
    """Passes one follower's own values at the outlier steps to the comparison."""

    def __init__(
        self, comparison: JitterComparison, is_head: bool, forced: Collection[str]
    ) -> None:
        self._retrial, self._is_head, self._forced = comparison, is_head, forced

    def forces(self, old: Stream) -> bool:
        return old.id in self._forced

    def event(
        self, old: Stream, new: Stream, event: int, own: Sequence[Flat], base: Sequence[Flat]
    ) -> None:
        if self._retrial.wants((old.id, event)):
            self._retrial.hear(
                (old.id, event), np.frombuffer(own[FORCED_FIELD].data), self._is_head
            )

    def gradients(self, updates: Sequence[Update]) -> None:
        for update in updates:
            if self._retrial.wants(key := (update.old.id, update.number)):
                self._retrial.hear(key, unpack(update.gradient.own), self._is_head)

    def state(self, old: Tensor, new: Tensor, value: Pair, previous: Packed | None) -> None:
        """Only values that a flip can change are tried again."""

    def results(self, updates: Sequence[Update], own: Sequence[Packed]) -> None:
        """Only values that a flip can change are tried again."""
