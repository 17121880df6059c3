"""Record optimizer steps and stop the run at its budget."""

import contextlib
import os
import sys
import threading
import zlib
from pathlib import Path
from typing import Any

from . import records, tensors
from .exits import at_exit
from .inventory import Entry, Inventory
from .lockstep import Lockstep, Update
from .log import Log
from .options import BUDGET_MARKER
from .steps import StepListener

# They choose an implementation or serve a scheduler; their effect shows in the update.
_NOT_HYPERPARAMETERS = {"foreach", "fused", "capturable", "differentiable", "initial_lr"}
_UNUSED_POSITION = 624  # Of a Mersenne Twister that has just been seeded.
_STEPS_PER_BUDGET = 10  # For runs that spread their steps over ever new parameters.


def hyperparameters(group: dict[str, Any]) -> dict[str, float]:
    """The numbers and switches of a parameter group, flat: `betas` gives `betas[0]`, `betas[1]`."""
    found = {}
    for key, value in group.items():
        if key == "params" or key in _NOT_HYPERPARAMETERS:
            continue
        if hasattr(value, "tolist"):
            value = value.tolist()
        if isinstance(value, int | float):
            found[key] = value
        elif isinstance(value, list | tuple):
            for position, item in enumerate(value):
                if hasattr(item, "__float__"):
                    found[f"{key}[{position}]"] = float(item)
    return found


class _Step(threading.local):
    updates: list[Update] | None = None


class Learner(StepListener):
    """Counts updates per parameter, so one optimizer or two make no difference."""

    def __init__(self, torch: Any, log: Log, budget: int | None, lockstep: Lockstep | None) -> None:
        self._torch, self._log, self._budget, self._lockstep = torch, log, budget, lockstep
        self._inventory = Inventory(log, torch)
        self._step = _Step()
        self._pid: int | None = None
        self._optimizer_steps = 0
        self._most_updates = 0
        self._groups: dict[int, dict[str, float]] = {}
        self._all_finite = True

    def step_done(self, optimizer: Any) -> None:
        updates, self._step.updates = self._step.updates, None
        if updates is None:
            return
        rows = [
            f"[{u.entry.index},{u.group},{u.gradient_digest},{tensors.digest(u.entry.tensor)}]"
            for u in updates
        ]
        self._log.write_encoded(records.OptimizerStep, f"[{','.join(rows)}]")
        if self._all_finite:
            self._look_for_non_finite(updates)
        if self._lockstep is not None:
            self._lockstep.after_step(updates)

    def gradients_ready(self, optimizer: Any) -> None:
        if self._pid != os.getpid():
            self._introduce()
        pending = []
        for group in optimizer.param_groups:
            entries = self._entries_of(group["params"])
            pending.append((group, [entry for entry in entries if entry.tensor.grad is not None]))
        count = max((entry.updates + 1 for _, found in pending for entry in found), default=0)
        budget = self._budget
        if budget and (count > budget or self._optimizer_steps >= budget * _STEPS_PER_BUDGET):
            self._stop_at_budget()
        if count > self._most_updates and self._lockstep is not None:
            self._lockstep.share_state(count, self._untrained())
        self._most_updates = max(self._most_updates, count)
        self._optimizer_steps += 1
        self._step.updates = updates = []
        for number, (group, entries) in enumerate(pending):
            values = hyperparameters(group)
            if self._groups.get(number) != values:
                self._groups[number] = values
                self._log.write(records.Hyperparameters(number, values))
            updates += [self._update(entry, number, values) for entry in entries]
        if self._lockstep is not None:
            self._lockstep.before_step(updates)

    def _entries_of(self, parameters: list[Any]) -> list[Entry]:
        entries = self._inventory.entries_of(parameters)
        for entry in entries:
            if not entry.in_optimizer and entry.tensor.requires_grad:
                entry.in_optimizer = True
                self._log.write(records.InOptimizer(entry.index))
        return entries

    def _update(self, entry: Entry, group: int, values: dict[str, float]) -> Update:
        entry.updates += 1
        gradient = entry.tensor.grad
        if not entry.had_gradient and (sketch := tensors.sketch(gradient))[0] != 0:
            entry.had_gradient = True
            self._log.write(records.FirstGradient(entry.index, sketch))
        return Update(entry, group, values, tensors.digest(gradient))

    def _look_for_non_finite(self, updates: list[Update]) -> None:
        """One tensor a step, in turn: NaN spreads to the others at the next step anyway."""
        if updates:
            entry = updates[self._optimizer_steps % len(updates)].entry
            if not tensors.is_finite(entry.tensor):
                self._all_finite = False
                self._log.write(records.NonFinite(f"parameter {entry.found.name}"))

    def _untrained(self) -> list[Entry]:
        return [entry for entry in self._inventory.entries if not entry.updates]

    def _introduce(self) -> None:
        self._pid = os.getpid()
        rank = os.environ.get("RANK", "0")
        self._log.write(records.NewLearner(rank, _generator_digests(self._torch)))
        if self._lockstep is not None:
            self._lockstep.introduce(rank)
        at_exit(self._finish)

    def _finish(self) -> None:
        if self._pid != os.getpid():
            return
        entries = self._inventory.entries
        self._log.write(records.FinalValues([tensors.digest(entry.tensor) for entry in entries]))
        for entry in entries:
            if self._all_finite and entry.updates and not tensors.is_finite(entry.tensor):
                self._all_finite = False
                self._log.write(records.NonFinite(f"parameter {entry.found.name}"))
        if self._lockstep is not None:
            self._lockstep.share_state(None, entries)

    def _stop_at_budget(self) -> None:
        """Leave at once: an exception could be caught, or run the trainer's saving code."""
        self._finish()
        self._log.write(records.StoppedAtBudget())
        Path(self._log.folder, f"{BUDGET_MARKER}-{os.getpid()}").touch()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        os._exit(0)


def _generator_digests(torch: Any) -> dict[str, int]:
    """The global generators that were drawn from. One that differs between runs is unseeded."""
    found = {}
    digest = tensors.digest(torch.get_rng_state())
    if digest != tensors.digest(torch.Generator().manual_seed(torch.initial_seed()).get_state()):
        found["torch"] = digest
    if "numpy.random" in sys.modules:
        state = sys.modules["numpy.random"].get_state(legacy=False)["state"]
        keys, position = state.get("key"), state.get("pos", _UNUSED_POSITION)
        # Seeded from entropy, its first word is 2³¹ until the first draw.
        if position != _UNUSED_POSITION and keys[0] != 2**31:
            found["numpy"] = zlib.crc32(keys.tobytes(), position)
    if "random" in sys.modules:
        words = sys.modules["random"].getstate()[1]
        if words[-1] != _UNUSED_POSITION:
            found["random"] = zlib.crc32(repr(words).encode())
    return found
