"""Pair a follower's random draws with the leader's, by what they are drawn from and used for."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable

from rlharness_core.checking.model.ledger import Draws
from rlharness_core.probe.wire.messages import Draw

_KEPT_STATES = 200_000


class DrawQueues:
    """The leader's draws wait here until the follower makes one like them."""

    def __init__(self, shared_lines: Callable[[str], bool] | None) -> None:
        """`shared_lines` picks the lines of a call site that say what a draw is for.

        Without it, a draw is paired only with one from a generator in the same state.
        """
        self._shared_lines = shared_lines
        self._queues: dict[object, deque[Draw]] = defaultdict(deque)
        self._taken = Counter[object]()
        self._seen: tuple[set[int], set[int]] = (set(), set())
        self._states: dict[object, tuple[int, int]] = {}
        self._replaced, self._unpaired = 0, False
        self._reused: str | None = None

    def _key(self, draw: Draw) -> object:
        what = (draw.family, draw.rank, draw.values.elements)
        if self._shared_lines is None:
            return what, draw.state
        return what, tuple(filter(self._shared_lines, draw.site))

    def put(self, draw: Draw) -> None:
        self._queues[self._key(draw)].append(draw)

    def has_partner(self, own: Draw) -> bool:
        return self._key(own) in self._queues

    def take(self, own: Draw) -> Draw | None:
        if (key := self._key(own)) not in self._queues:
            self._unpaired = True
            return None
        base = self._queues[key].popleft()
        if not self._queues[key]:
            del self._queues[key]
        if self._shared_lines is not None:
            self._note(key, base, own)
        return base

    def _note(self, key: object, base: Draw, own: Draw) -> None:
        self._replaced += base.state != own.state
        if own.state in self._seen[1] and base.state not in self._seen[0]:
            self._reused = self._reused or own.family
        if len(self._states) < _KEPT_STATES:
            self._taken[key] += 1
            self._states[key, self._taken[key]] = (base.state, own.state)
            self._seen[0].add(base.state)
            self._seen[1].add(own.state)

    def summary(self) -> Draws:
        return Draws(
            self._replaced, self._unpaired and bool(self._queues), self._reused, self._states
        )
