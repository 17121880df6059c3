"""Pair a follower's random draws with the leader's, by what they are drawn from and used for."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable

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
        self.states: dict[tuple[object, int], tuple[int, int]] = {}
        """For each pair, the states of the base's generator and the head's before it."""
        self.replaced = 0
        """How many of the follower's draws differed from the ones that it was given."""
        self.unpaired = 0
        self.reused: str | None = None
        """The family of a draw for which only the head went back to an earlier state."""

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
            self.unpaired += 1
            return None
        base = self._queues[key].popleft()
        if not self._queues[key]:
            del self._queues[key]
        if self._shared_lines is not None:
            self._note(key, base, own)
        return base

    def _note(self, key: object, base: Draw, own: Draw) -> None:
        self.replaced += base.state != own.state
        if own.state in self._seen[1] and base.state not in self._seen[0]:
            self.reused = self.reused or own.family
        if len(self.states) < _KEPT_STATES:
            self._taken[key] += 1
            self.states[key, self._taken[key]] = (base.state, own.state)
            self._seen[0].add(base.state)
            self._seen[1].add(own.state)

    @property
    def left_over(self) -> int:
        return sum(map(len, self._queues.values()))
