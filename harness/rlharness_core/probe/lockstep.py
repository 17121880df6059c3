"""The learner's part in a replay: show its own tensors, then take the leader's.

Gradients are replaced before the optimizer sees them. Its state then follows the leader's by
itself and needs no forcing, so a bug in that state cannot hide.
"""

from dataclasses import dataclass
from typing import Any

from . import tensors
from .inventory import Entry
from .link import Link
from .tensors import Packed


@dataclass
class Update:
    """One parameter's part in one optimizer step."""

    entry: Entry
    group: int
    hyperparameters: dict[str, float]
    gradient_digest: int
    message: tuple[Any, ...] = ()
    leader_result: Packed | None = None


class Lockstep:
    def __init__(self, link: Link, jitter_pattern: int) -> None:
        self._link, self._jitter_pattern = link, jitter_pattern
        self._jittered: dict[int, Any] = {}

    def introduce(self, rank: str) -> None:
        self._link.tell("learner", rank)

    def jitter_once(self, parameter: Any) -> None:
        """Call when a parameter joins an optimizer, so that the first step is jittered too."""
        if id(parameter) not in self._jittered:
            self._jittered[id(parameter)] = parameter
            tensors.jitter(parameter, self._jitter_pattern)

    def share_state(self, update_count: int | None, entries: list[Entry]) -> None:
        """Tensors that changed outside of an optimizer. `update_count` is None at the end."""
        changed = {entry.index: value for entry in entries if (value := _if_changed(entry))}
        if not self._link.follows:
            self._link.tell("state", update_count, changed)
            return
        forced = self._link.ask("state", update_count, changed)
        for entry in entries:
            if entry.index in forced:
                self._force(entry, forced[entry.index])

    def before_step(self, updates: list[Update]) -> None:
        for update in updates:
            entry = update.entry
            gradient = tensors.pack(entry.tensor.grad)
            update.message = (entry.index, _if_changed(entry), gradient, update.hyperparameters)
        if self._link.follows:
            answers = self._link.ask("gradients", [update.message for update in updates])
            for update, (gradient, result) in zip(updates, answers, strict=True):
                update.message, update.leader_result = (), result
                if gradient is not None:
                    tensors.overwrite(update.entry.tensor.grad, gradient)

    def after_step(self, updates: list[Update]) -> None:
        results = [tensors.pack(update.entry.tensor) for update in updates]
        if self._link.follows:
            self._link.tell("results", results)
        else:
            pairs = zip(updates, results, strict=True)
            self._link.tell("step", [(*update.message, result) for update, result in pairs])
        for update in updates:
            self._force(update.entry, update.leader_result)
        updates.clear()

    def _force(self, entry: Entry, value: Packed | None) -> None:
        if value is not None:
            tensors.overwrite(entry.tensor, value)
            if id(entry.tensor) in self._jittered:
                tensors.jitter(entry.tensor, self._jitter_pattern)
        entry.shared_digest = tensors.digest(entry.tensor)


def _if_changed(entry: Entry) -> Packed | None:
    digest = tensors.digest(entry.tensor)
    if digest == entry.shared_digest:
        return None
    entry.shared_digest = digest
    return tensors.pack(entry.tensor)
