"""Line up one following run with the leader, and answer it with the leader's values.

The two may take their steps in another order, so the leader's records wait in a queue for each of
the follower's tensors and streams until it asks for them. One of the leader's tensors may feed
several queues, as when each of two ranks follows a single process.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rlharness_core.checking.compare.pairing import Pairing
from rlharness_core.checking.compare.replay.draws import DrawQueues
from rlharness_core.checking.model.trace import Stream, Tensor, TensorId, Trace, UniqueNames
from rlharness_core.probe.wire import messages
from rlharness_core.probe.wire.messages import Packed
from rlharness_core.probe.wire.signals import FORCED_FIELD
from rlharness_core.probe.wire.values import Flat

WAIT = object()
"""The answer while the leader has not got that far."""
NO_REPLY = object()
_BYTES_PER_RECORD = 200


@dataclass(frozen=True)
class Pair:
    """A value of the follower's, and the leader's for the same thing."""

    own: Packed
    base: Packed

    @property
    def differs(self) -> bool:
        return (self.own.digest, self.own.dtype) != (self.base.digest, self.base.dtype)


@dataclass(frozen=True)
class Update:
    old: Tensor
    new: Tensor
    number: int
    """How many updates this parameter had before."""
    before: Pair
    gradient: Pair
    hyperparameters: tuple[Mapping[str, float], Mapping[str, float]]
    """The base's, then the follower's."""
    base_result: Packed
    base_loss: float | None

    @property
    def key(self) -> tuple[object, object, int]:
        return self.old.id, self.new.id, self.number


class Observer:
    """Sees each of the follower's values beside the leader's, before it is replaced."""

    def __init__(self, released: Mapping[object, int]) -> None:
        self.released = dict(released)
        """For some of the base's streams, the event from which on they are left alone."""

    def forces(self, old: Stream, event: int) -> bool:
        return event < self.released.get(old.id, math.inf)

    def before_action(
        self, old: Stream, new: Stream, event: int, updates: int, was_reset: bool
    ) -> None:
        """The follower, whose parameters have had so many updates, is about to take a step."""

    def event(
        self, old: Stream, new: Stream, event: int, own: Sequence[Flat], base: Sequence[Flat]
    ) -> None:
        """The follower has taken a step in an environment."""

    def state(self, old: Tensor, new: Tensor, value: Pair, previous: Packed | None) -> None:
        """A tensor is seen for the first time, or has changed outside of an optimizer."""

    def drawn_otherwise(self, family: str, error: float) -> None:
        """The follower draws from a distribution with other parameters than the leader does."""

    def gradients(self, updates: Sequence[Update]) -> None:
        """The follower is about to take an optimizer step."""

    def results(self, updates: Sequence[Update], own: Sequence[Packed]) -> None:
        """The follower has taken that step, with the leader's gradients."""


class Names:
    """Gives one run's learners, tensors and streams the names that they have in its trace."""

    def __init__(self, aliases: Mapping[Any, Any]) -> None:
        self._aliases, self._unique = aliases, UniqueNames()
        self._learners: dict[int, str] = {}
        self._streams: dict[tuple[int, int], str] = {}

    def learn(self, pid: int, message: object) -> bool:
        """Whether the message was an introduction."""
        match message:
            case messages.LearnerIs():
                self._learners[pid] = self._unique(message.name)
            case messages.StreamIs():
                self._streams[pid, message.stream] = self._unique(message.name, message.process)
            case _:
                return False
        return True

    def _known_as(self, name: Any) -> Any:
        return self._aliases.get(name, name)

    def learner(self, pid: int) -> Any:
        return self._known_as(self._learners[pid])

    def tensor(self, pid: int, number: int) -> Any:
        return self._known_as((self._learners[pid], number))

    def stream(self, pid: int, number: int) -> Any:
        return self._known_as(self._streams[pid, number])


class Follower:
    def __init__(
        self, pairing: Pairing, trace: Trace, observer: Observer, draws: DrawQueues, *, exact: bool
    ) -> None:
        """`trace` is an earlier run of the follower's side.

        `exact` says that the leader repeats its trace, and so that its length is known.
        """
        self._observer, self._names, self._exact = observer, Names(trace.aliases), exact
        self._tensors = {new.id: (old, new) for old, new in pairing.tensors}
        self._streams = {new.id: (old, new) for old, new in pairing.streams}
        learners = {new.id[0]: old.id[0] for old, new in pairing.tensors}
        self._fed_by: dict[object, list[object]] = defaultdict(list)
        """The queues that each of the leader's learners, tensors and streams feeds."""
        for key, (old, _) in (self._tensors | self._streams).items():
            self._fed_by[old.id].append(key)
        for own, leading in learners.items():
            self._fed_by[leading].append(own)
        self._rounds = Counter[str]()
        for old, new in pairing.tensors:
            self._rounds[new.id[0]] = max(self._rounds[new.id[0]], old.updates)
        self._queues: dict[object, deque[tuple[Any, int]]] = defaultdict(deque)
        self._taken = Counter[object]()
        self._base_values: dict[TensorId, Packed] = {}
        self._own_values: dict[TensorId, Packed] = {}
        self._numbers: dict[int, dict[TensorId, int]] = defaultdict(dict)
        """For each process, the numbers by which it knows its tensors."""
        self._unfinished: dict[int, list[Update | None]] = {}
        self._draws = draws
        self._updates = self._leader_updates = 0
        self._lent: dict[int, messages.Draw | None] = {}
        """The last draw that each process was given. Its files must last until it has read them."""
        self.queued_bytes = 0
        self.leader_done = False

    def offer(self, names: Names, pid: int, message: object) -> None:
        """Take one of the leader's messages."""
        match message:
            case messages.EventValues():
                size = sum(len(field.data) for field in message.fields)
                self._put(names.stream(pid, message.stream), message.fields, size)
            case messages.UntrainedState():
                changed = {names.tensor(pid, n): value for n, value in message.changed.items()}
                self._leader_updates = message.update_count or self._leader_updates
                size = sum(value.size_bytes for value in changed.values())
                self._put(names.learner(pid), (message.update_count, changed), size)
            case messages.Draw():
                self._draws.put(message)
            case messages.BaseStep():
                for values in message.updates:
                    size = 2 * values.gradient.size_bytes
                    self._put(names.tensor(pid, values.tensor), values, size)

    def _put(self, source: object, record: Any, size: int) -> None:
        for key in self._fed_by.get(source, ()):
            self._queues[key].append((record, size + _BYTES_PER_RECORD))
            self.queued_bytes += size + _BYTES_PER_RECORD

    def _peek(self, key: object) -> Any:
        return self._queues[key][0][0] if self._queues[key] else None

    def _take(self, key: object) -> Any:
        self._taken[key] += 1
        if not self._queues[key]:
            return None
        record, size = self._queues[key].popleft()
        self.queued_bytes -= size
        return record

    def _is_coming(self, key: object, total: int) -> bool:
        """Whether the leader's next record is not here yet, and may still come."""
        expected = self._taken[key] < total or not self._exact
        return not self._queues[key] and not self.leader_done and expected

    def answer(self, pid: int, message: object) -> Any:
        """The reply to one of the follower's messages, or `WAIT`, or `NO_REPLY`."""
        match message:
            case messages.OwnAction():
                return self._on_action(pid, message)
            case messages.EventValues():
                return self._on_event(pid, message)
            case messages.UntrainedState():
                return self._on_state(pid, message)
            case messages.OwnGradients():
                return self._on_gradients(pid, message.updates)
            case messages.OwnResults():
                return self._on_results(pid, message.results)
            case messages.Draw():
                return self._on_draw(pid, message)
            case messages.DrawnOtherwise():
                self._observer.drawn_otherwise(message.family, message.error)
        self._names.learn(pid, message)
        return NO_REPLY

    def _on_draw(self, pid: int, own: messages.Draw) -> Any:
        leader_is_past = self.leader_done or self._leader_updates > self._updates + 1
        if not self._draws.has_partner(own) and not leader_is_past:
            return WAIT
        self._lent[pid] = self._draws.take(own)
        return self._lent[pid]

    def _stream(self, pid: int, number: int) -> tuple[Stream, Stream] | None:
        """A stream is named by its seed, and one that is drawn at random may now be the base's."""
        name = self._names.stream(pid, number)
        if name not in self._streams and name in self._fed_by:
            name = self._fed_by[name][0]
        return self._streams.get(name)

    def _on_action(self, pid: int, message: messages.OwnAction) -> Any:
        if (pair := self._stream(pid, message.stream)) is None:
            return None
        (old, new), own = pair, message.action.data
        event = self._taken[new.id]
        if self._exact and self._observer.forces(old, event):
            self._observer.before_action(old, new, event, self._updates, message.was_reset)
        if not self._observer.forces(old, event):
            return None
        if self._is_coming(new.id, len(old.times_ns)):
            return WAIT
        data = fields[FORCED_FIELD].data if (fields := self._peek(new.id)) else own
        return data if data != own and len(data) == len(own) else None

    def _on_event(self, pid: int, message: messages.EventValues) -> Any:
        if (pair := self._stream(pid, message.stream)) is None:
            return NO_REPLY
        old, new = pair
        event = self._taken[new.id]
        if not self._observer.forces(old, event):
            self._fed_by.pop(old.id, None)
            while self._take(new.id) is not None:
                pass
        elif (base := self._take(new.id)) is not None:
            self._observer.event(old, new, event, message.fields, base)
        return NO_REPLY

    def _on_state(self, pid: int, message: messages.UntrainedState) -> Any:
        learner, at_end = self._names.learner(pid), message.update_count is None
        if learner not in self._rounds:
            return {}
        if self._is_coming(learner, self._rounds[learner] + at_end):
            return WAIT
        self._updates = max(self._updates, message.update_count or 0)
        numbers = self._numbers[pid]
        changed = {self._names.tensor(pid, n): value for n, value in message.changed.items()}
        numbers.update(zip(changed, message.changed, strict=True))
        self._own_values.update(changed)
        pairs = [self._tensors[key] for key in numbers if key in self._tensors]
        behind = at_end and any(self._queues[new.id] for _, new in pairs)
        if behind or not (state := self._peek(learner)) or state[0] != message.update_count:
            return {}
        _, base_changed = self._take(learner)
        forced = {}
        for old, new in pairs:
            previous = self._base_values.get(new.id)
            base = base_changed.get(old.id, previous)
            if base is None or (base is previous and new.id not in changed):
                continue
            value = Pair(self._own_values[new.id], base)
            self._observer.state(old, new, value, previous)
            if value.differs:
                forced[numbers[new.id]] = base
            self._base_values[new.id] = self._own_values[new.id] = base
        # The head may build a model later than the base does, and needs its values then.
        for key, value in base_changed.items():
            for own in self._fed_by.get(key, ()):
                if own not in numbers:
                    self._base_values[own] = value  # type: ignore[index]
        return forced

    def _on_gradients(self, pid: int, items: Sequence[messages.UpdateValues]) -> Any:
        keys = [self._names.tensor(pid, item.tensor) for item in items]
        self._numbers[pid].update(zip(keys, (item.tensor for item in items), strict=True))
        pairs = [self._tensors.get(key) for key in keys]
        if any(pair and self._is_coming(pair[1].id, pair[0].updates) for pair in pairs):
            return WAIT
        updates = [
            pair and self._update(*pair, item) for pair, item in zip(pairs, items, strict=True)
        ]
        self._unfinished[pid] = updates
        self._observer.gradients([update for update in updates if update])
        return [
            messages.Forced(
                u.gradient.base if u.gradient.differs else None, u.base_result, u.base_loss
            )
            if u
            else messages.Forced()
            for u in updates
        ]

    def _update(self, old: Tensor, new: Tensor, own: messages.UpdateValues) -> Update | None:
        number = self._taken[new.id]
        if own.before:
            self._own_values[new.id] = own.before
        base: messages.UpdateValues | None = self._take(new.id)
        if base is None or base.result is None:
            return None
        previous = self._base_values.get(new.id)
        before = Pair(self._own_values[new.id], base.before or self._base_values[new.id])
        if own.before or base.before:
            self._observer.state(old, new, before, previous)
        self._base_values[new.id] = self._own_values[new.id] = base.result
        gradient = Pair(own.gradient, base.gradient)
        groups = (base.hyperparameters, own.hyperparameters)
        return Update(old, new, number, before, gradient, groups, base.result, base.loss)

    def _on_results(self, pid: int, own: Sequence[Packed]) -> Any:
        pairs = [pair for pair in zip(self._unfinished.pop(pid), own, strict=True) if pair[0]]
        self._observer.results([update for update, _ in pairs if update], [r for _, r in pairs])
        return NO_REPLY
