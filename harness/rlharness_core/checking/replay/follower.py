"""Line up one following process with the leader, and answer with the leader's values.

The two may take their steps in another order, so the leader's records wait in a queue for each
tensor and stream until the follower asks for them.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from rlharness_core.checking.pairing import Pairing
from rlharness_core.checking.trace import Stream, Tensor, TensorId, UniqueNames
from rlharness_core.probe import messages
from rlharness_core.probe.messages import Packed
from rlharness_core.probe.signals import FORCED_FIELD
from rlharness_core.probe.values import Flat

WAIT = object()
"""The answer while the leader has not got that far."""
NO_REPLY = object()


@dataclass(frozen=True)
class Pair:
    """A value of the follower's, and the leader's for the same thing."""

    own: Packed
    base: Packed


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


class Observer(Protocol):
    """Sees each of the follower's values beside the leader's, before it is replaced."""

    def event(
        self, old: Stream, new: Stream, event: int, own: Sequence[Flat], base: Sequence[Flat]
    ) -> None: ...
    def state(self, old: Tensor, new: Tensor, value: Pair, previous: Packed | None) -> None: ...
    def gradients(self, updates: Sequence[Update]) -> None: ...
    def results(self, updates: Sequence[Update], own: Sequence[Packed]) -> None: ...
    def forces(self, old: Stream) -> bool: ...


class Names:
    """Gives one run's learners and streams the names that they have in its trace."""

    def __init__(self) -> None:
        self._namer = UniqueNames()
        self.learners: dict[int, str] = {}
        self.streams: dict[tuple[int, int], str] = {}

    def learn(self, pid: int, message: object) -> bool:
        """Whether the message was an introduction."""
        match message:
            case messages.LearnerIs():
                self.learners[pid] = self._namer("rank", message.name)
            case messages.StreamIs():
                self.streams[pid, message.stream] = self._namer(message.kind, message.name)
            case _:
                return False
        return True


class Follower:
    def __init__(self, pairing: Pairing, observer: Observer) -> None:
        self._observer = observer
        self._names = Names()
        self._tensors = {new.id: (old, new) for old, new in pairing.tensors}
        streams = pairing.streams + pairing.guessed_streams
        self._streams = {new.id: (old, new) for old, new in streams}
        self._wanted = {old.id for old, _ in pairing.tensors} | {old.id for old, _ in streams}
        self._learners = {new.id[0]: old.id[0] for old, new in pairing.tensors}
        self._rounds = Counter[str]()
        for old, _ in pairing.tensors:
            self._rounds[old.id[0]] = max(self._rounds[old.id[0]], old.updates)
        self._queues: dict[object, deque[tuple[Any, int]]] = defaultdict(deque)
        self._taken = Counter[object]()
        self._base_values: dict[TensorId, Packed] = {}
        self._own_values: dict[TensorId, Packed] = {}
        self._unfinished: dict[int, list[Update | None]] = {}
        self.queued_bytes = 0
        self.leader_done = False

    def offer(self, names: Names, pid: int, message: object, size: int) -> None:
        """Take one of the leader's messages."""
        match message:
            case messages.EventValues():
                self._put(names.streams[pid, message.stream], message.fields, size)
            case messages.UntrainedState():
                self._put(names.learners[pid], message, size)
            case messages.BaseStep(updates):
                for values in updates:
                    self._put((names.learners[pid], values.tensor), values, size // len(updates))

    def _put(self, key: object, record: Any, size: int) -> None:
        if key in self._wanted or key in self._rounds:
            self._queues[key].append((record, size))
            self.queued_bytes += size

    def _take(self, key: object) -> Any:
        self._taken[key] += 1
        if not self._queues[key]:
            return None
        record, size = self._queues[key].popleft()
        self.queued_bytes -= size
        return record

    def _is_coming(self, key: object, total: int) -> bool:
        """Whether the leader's next record is not here yet, and its own trace says it will be."""
        return not self._queues[key] and not self.leader_done and self._taken[key] < total

    def answer(self, pid: int, message: object) -> Any:
        """The reply to one of the follower's messages, or `WAIT`, or `NO_REPLY`."""
        match message:
            case messages.OwnAction():
                return self._on_action(pid, *message)
            case messages.EventValues():
                return self._on_event(pid, *message)
            case messages.UntrainedState():
                return self._on_state(pid, *message)
            case messages.OwnGradients():
                return self._on_gradients(pid, message.updates)
            case messages.OwnResults():
                return self._on_results(pid, message.results)
        self._names.learn(pid, message)
        return NO_REPLY

    def _peek(self, key: object) -> Any:
        return self._queues[key][0][0] if self._queues[key] else None

    def _on_action(self, pid: int, number: int, own: Flat) -> Any:
        old, _ = self._streams.get(self._names.streams[pid, number], (None, None))
        if old is None or not self._observer.forces(old):
            return None
        if self._is_coming(old.id, len(old.times_ns)):
            return WAIT
        data = fields[FORCED_FIELD].data if (fields := self._peek(old.id)) else own.data
        return data if data != own.data and len(data) == len(own.data) else None

    def _on_event(self, pid: int, number: int, own: Sequence[Flat]) -> Any:
        old, new = self._streams.get(self._names.streams[pid, number], (None, None))
        if old is None or new is None:
            return NO_REPLY
        if not self._observer.forces(old):
            self._wanted.discard(old.id)
            while self._take(old.id) is not None:
                pass
            return NO_REPLY
        if self._is_coming(old.id, len(old.times_ns)):
            return WAIT
        event = self._taken[old.id]
        if (base := self._take(old.id)) is not None:
            self._observer.event(old, new, event, own, base)
        return NO_REPLY

    def _on_state(self, pid: int, update_count: int | None, changed: dict[int, Packed]) -> Any:
        learner = self._names.learners[pid]
        leader = self._learners.get(learner, "")
        pairs = [pair for key, pair in self._tensors.items() if key[0] == learner]
        at_end = update_count is None
        if at_end and any(self._taken[old.id] != old.updates for old, _ in pairs):
            return {}
        if self._is_coming(leader, self._rounds[leader] + at_end):
            return WAIT
        self._own_values.update({(learner, index): value for index, value in changed.items()})
        if not (state := self._peek(leader)) or state.update_count != update_count:
            return {}
        base_changed = self._take(leader).changed
        forced = {}
        for old, new in pairs:
            previous = self._base_values.get(old.id)
            if old.id[1] in base_changed:
                self._base_values[old.id] = base_changed[old.id[1]]
            base, own = self._base_values.get(old.id), self._own_values.get(new.id)
            if base is None or own is None or (base is previous and new.id[1] not in changed):
                continue
            self._observer.state(old, new, Pair(own, base), previous)
            if own != base:
                forced[new.id[1]] = base
            self._own_values[new.id] = base
        return forced

    def _on_gradients(self, pid: int, items: Sequence[messages.UpdateValues]) -> Any:
        learner = self._names.learners[pid]
        pairs = [self._tensors.get((learner, item.tensor)) for item in items]
        if any(pair and self._is_coming(pair[0].id, pair[0].updates) for pair in pairs):
            return WAIT
        updates = [
            pair and self._update(*pair, item) for pair, item in zip(pairs, items, strict=True)
        ]
        self._unfinished[pid] = updates
        self._observer.gradients([update for update in updates if update])
        return [
            messages.Forced(
                u.gradient.base if u.gradient.own != u.gradient.base else None, u.base_result
            )
            if u
            else messages.Forced()
            for u in updates
        ]

    def _update(self, old: Tensor, new: Tensor, item: messages.UpdateValues) -> Update | None:
        number = self._taken[old.id]
        if (record := self._take(old.id)) is None:
            return None
        _, own_before, own_gradient, own_group, _ = item
        _, base_before, base_gradient, base_group, base_result = record
        before = Pair(
            own_before or self._own_values[new.id], base_before or self._base_values[old.id]
        )
        if own_before or base_before:
            self._observer.state(old, new, before, self._base_values.get(old.id))
        self._base_values[old.id] = self._own_values[new.id] = base_result
        gradient = Pair(own_gradient, base_gradient)
        return Update(old, new, number, before, gradient, (base_group, own_group), base_result)

    def _on_results(self, pid: int, own: Sequence[Packed]) -> Any:
        pairs = [pair for pair in zip(self._unfinished.pop(pid), own, strict=True) if pair[0]]
        self._observer.results([update for update, _ in pairs if update], [r for _, r in pairs])
        return NO_REPLY
