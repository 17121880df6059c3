"""The learner's part in a replay: show its own tensors, then take the leader's.

Gradients are replaced before the optimizer sees them. Its state then follows the leader's by
itself and needs no forcing, so a bug in that state cannot hide.
"""

import math
from dataclasses import dataclass
from typing import Any

from ..wire import messages
from ..wire.link import Link
from ..wire.messages import Packed, UpdateValues
from . import tensors
from .inventory import Entry
from .layout import Layout

_LOSS_TOLERANCE = 1e-4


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
    def __init__(self, link: Link, layout: Layout) -> None:
        self._layout = layout
        self._link, self._jitter_pattern = link, link.options.jitter_pattern
        self._jittered: dict[int, Any] = {}
        self.jitter_has_moved = False
        """Whether jitter has changed any parameter. It leaves zeros as they are."""

    def introduce(self, name: str) -> None:
        self._link.tell(messages.LearnerIs(name))

    def jitter_once(self, optimizer: Any) -> None:
        """Jitter parameters when they join an optimizer, so that the first step is jittered too."""
        for group in optimizer.param_groups if self._jitter_pattern else ():
            for parameter in group["params"]:
                if id(parameter) not in self._jittered:
                    self._jittered[id(parameter)] = parameter
                    for view in [p.of(parameter) for p in self._layout.parts_of(parameter)] or [
                        parameter
                    ]:
                        self._jitter(view)

    def _jitter(self, parameter: Any) -> None:
        self.jitter_has_moved |= tensors.jitter(parameter, self._jitter_pattern)

    def share_state(self, update_count: int | None, entries: list[Entry]) -> None:
        """Tensors that changed outside of an optimizer. `update_count` is None at the end."""
        changed = {entry.index: value for entry in entries if (value := self._if_changed(entry))}
        message = messages.UntrainedState(update_count, changed)
        if not self._link.follows:
            self._link.tell(message)
            return
        forced = self._link.ask(message)
        for entry in entries:
            if entry.index in forced:
                self._force(entry, forced[entry.index])

    def before_step(self, updates: list[Update], loss: Any) -> Any:
        """Returns the loss to go on with, since a line search takes its decisions by that."""
        own_loss = float(loss.detach()) if getattr(loss, "shape", None) == () else None
        for update in updates:
            entry = update.entry
            before, gradient = self._if_changed(entry), self._pack(entry.gradient)
            update.values = UpdateValues(
                entry.index, before, gradient, update.hyperparameters, own_loss
            )
        if not self._link.follows:
            return loss
        answers = self._link.ask(messages.OwnGradients([u.values for u in updates if u.values]))
        for update, forced in zip(updates, answers, strict=True):
            update.leader_result = forced.result
            if forced.gradient is not None:
                tensors.overwrite(update.entry.gradient, forced.gradient)
        base_loss = answers[0].loss if answers else None
        if own_loss is None or base_loss is None or own_loss == base_loss:
            return loss
        close = math.isclose(own_loss, base_loss, rel_tol=_LOSS_TOLERANCE)
        return loss.new_tensor(base_loss) if close else loss

    def after_step(self, updates: list[Update]) -> None:
        results = [self._pack(update.entry.tensor) for update in updates]
        if self._link.follows:
            self._link.tell(messages.OwnResults(results))
        else:
            pairs = zip(updates, results, strict=True)
            values = [u.values._replace(result=result) for u, result in pairs if u.values]
            # Files on disk do not fill the socket, so only waiting keeps the leader from racing on.
            waits = not all(isinstance(result.data, bytes) for result in results)
            (self._link.ask if waits else self._link.tell)(messages.BaseStep(values, waits))
        for update, result in zip(updates, results, strict=True):
            forced = update.leader_result
            if self._jitter_pattern or (forced and forced.digest != result.digest):
                self._force(update.entry, forced)
            else:
                update.entry.shared_digest = result.digest

    def _force(self, entry: Entry, value: Packed | None) -> None:
        """Unless it jitters this gathers no shards: another rank may have nothing to force."""
        if value is not None:
            tensors.overwrite(entry.tensor, value)
            entry.shared_digest = value.digest
            if id(entry.found.tensor) in self._jittered:
                self._jitter(entry.tensor)
        if self._jitter_pattern:
            entry.shared_digest = tensors.digest(entry.tensor)

    def _pack(self, tensor: Any) -> Packed:
        return tensors.pack(tensor, self._link.options.spool)

    def _if_changed(self, entry: Entry) -> Packed | None:
        values = tensors.dense(entry.tensor)
        digest = tensors.digest(values)
        if digest == entry.shared_digest:
            return None
        entry.shared_digest = digest
        return self._pack(values)
