"""The learner's part in a replay: show its own tensors, then take the leader's.

Gradients are replaced before the optimizer sees them. Its state then follows the leader's by
itself and needs no forcing, so a bug in that state cannot hide.
"""

import functools
from dataclasses import dataclass
from typing import Any

from . import tensors
from .inventory import Entry
from .link import Link
from .messages import (
    BaseStep,
    LearnerIs,
    OwnGradients,
    OwnResults,
    Packed,
    UntrainedState,
    UpdateValues,
)


@dataclass
class Update:
    """One parameter's part in one optimizer step."""

    entry: Entry
    group: int
    hyperparameters: dict[str, float]
    gradient_digest: int
    values: UpdateValues | None = None
    leader_result: Packed | None = None


class Lockstep:
    def __init__(self, torch: Any, link: Link) -> None:
        self._link, self._jitter_pattern = link, link.options.jitter_pattern
        self._jittered: dict[int, Any] = {}
        if self._jitter_pattern:
            self._jitter_new_parameters(torch.optim.Optimizer)

    def introduce(self, rank: str) -> None:
        self._link.tell(LearnerIs(rank))

    def _jitter_new_parameters(self, optimizer_class: Any) -> None:
        """Jitter a parameter when it joins an optimizer, so that the first step is jittered too."""
        original = optimizer_class.add_param_group

        @functools.wraps(original)
        def add_param_group(optimizer: Any, param_group: dict[str, Any]) -> None:
            original(optimizer, param_group)
            for parameter in optimizer.param_groups[-1]["params"]:
                if id(parameter) not in self._jittered:
                    self._jittered[id(parameter)] = parameter
                    tensors.jitter(parameter, self._jitter_pattern)

        optimizer_class.add_param_group = add_param_group

    def share_state(self, update_count: int | None, entries: list[Entry]) -> None:
        """Tensors that changed outside of an optimizer. `update_count` is None at the end."""
        changed = {entry.index: value for entry in entries if (value := _if_changed(entry))}
        if not self._link.follows:
            self._link.tell(UntrainedState(update_count, changed))
            return
        forced = self._link.ask(UntrainedState(update_count, changed))
        for entry in entries:
            if entry.index in forced:
                self._force(entry, forced[entry.index])

    def before_step(self, updates: list[Update]) -> None:
        values = [
            UpdateValues(
                u.entry.index,
                _if_changed(u.entry),
                tensors.pack(u.entry.tensor.grad),
                u.hyperparameters,
            )
            for u in updates
        ]
        if not self._link.follows:
            for update, value in zip(updates, values, strict=True):
                update.values = value
            return
        for update, forced in zip(updates, self._link.ask(OwnGradients(values)), strict=True):
            update.leader_result = forced.result
            if forced.gradient is not None:
                tensors.overwrite(update.entry.tensor.grad, forced.gradient)

    def after_step(self, updates: list[Update]) -> None:
        results = [tensors.pack(update.entry.tensor) for update in updates]
        if self._link.follows:
            self._link.tell(OwnResults(results))
        else:
            pairs = zip(updates, results, strict=True)
            self._link.tell(BaseStep([u.values._replace(result=r) for u, r in pairs if u.values]))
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
