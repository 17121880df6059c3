"""Record optimizer steps and stop the run at its budget."""

import contextlib
import functools
import gc
import io
import math
import os
import sys
import threading
import time
import weakref
import zlib
from pathlib import Path
from typing import Any

from ..libraries.autograd import Leaves
from ..libraries.precision import uses_tf32
from ..libraries.seeding import Seeder
from ..libraries.steps import StepListener
from ..wire import records
from ..wire.log import Log, now
from ..wire.options import BUDGET_MARKER, ProbeOptions
from . import tensors
from .exits import at_exit
from .identity import in_pool, process_name, rank, world_size
from .inventory import Entry, Inventory
from .layout import Layout
from .lockstep import Lockstep, Update

# They choose a kernel or serve a scheduler; their effect shows in the update.
_NOT_HYPERPARAMETERS = {*records.KERNEL_CHOICES, "initial_lr"}
_UNUSED_POSITION = 624  # Of a Mersenne Twister that has just been seeded.
_WAIT_FOR_RANKS_NS = 10**10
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

    def __init__(
        self,
        torch: Any,
        log: Log,
        options: ProbeOptions,
        layout: Layout,
        lockstep: Lockstep | None,
        seeder: Seeder | None,
    ) -> None:
        assert options.tracing is not None
        self._seeder = seeder
        self._deadline_ns = now() + (options.tracing.seconds or math.inf) * 1e9
        self._torch, self._log, self._lockstep = torch, log, lockstep
        self._options, self._tracing = options, options.tracing
        self._inventory = Inventory(log, torch, layout, self._tracing.keeps_values)
        self._step, self._leaves = _Step(), Leaves(torch)
        self._pid: int | None = None
        self._optimizer_steps = 0
        self._updates_before = self._tracing.updates_before or 0
        self._most_updates = 0
        self._groups: dict[int, dict[str, float]] = {}
        self._has_stepped: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
        self._reported: set[type] = set()
        self._seed_at_start = torch.initial_seed()
        self._finish_before_ranks_part()

    def optimizer_made(self, optimizer: Any) -> None:
        self._has_stepped.setdefault(optimizer, False)
        if self._lockstep is not None:
            self._lockstep.jitter_once(optimizer)

    def step_delegated(self, optimizer: Any) -> None:
        self._has_stepped[optimizer] = True

    def gradients_ready(self, optimizer: Any, loss: Any) -> Any:
        if self._pid != os.getpid():
            self._introduce()
        _unscale(optimizer)
        pending = []
        for group in optimizer.param_groups:
            entries = self._entries_of(group["params"])
            pending.append((group, [entry for entry in entries if entry.gradient is not None]))
        self._take_leaves(at_the_end=False)
        if not self._has_stepped.get(optimizer):
            self._has_stepped[optimizer] = True
            if uses_tf32(self._torch, [entry.tensor for _, found in pending for entry in found]):
                self._log.write(records.CoarseArithmetic("TF32"))
        count = max((entry.updates + 1 for _, found in pending for entry in found), default=0)
        if (budget := self._tracing.budget) and (
            count + self._updates_before > budget
            or self._optimizer_steps >= budget * _STEPS_PER_BUDGET
            or (now() > self._deadline_ns and self._optimizer_steps)
        ):
            self._stop_at_budget()
        if self._lockstep is not None:
            if self._lockstep.jitter_has_moved:
                self._report_once(records.Jittered())
            if count > self._most_updates:
                untrained = [entry for entry in self._inventory.entries if not entry.updates]
                self._lockstep.share_state(count + self._updates_before, untrained)
        self._most_updates = max(self._most_updates, count)
        self._optimizer_steps += 1
        self._step.updates = updates = []
        for number, (group, entries) in enumerate(pending):
            values = hyperparameters(group)
            if self._groups.get(number) != values:
                self._groups[number] = values
                self._log.write(records.Hyperparameters(number, values))
            updates += [self._update(entry, number, values) for entry in entries]
        return loss if self._lockstep is None else self._lockstep.before_step(updates, loss)

    def step_done(self, optimizer: Any) -> None:
        updates, self._step.updates = self._step.updates, None
        if updates is None:
            return
        rows = [
            f"[{u.entry.index},{u.group},{u.gradient_digest},{tensors.digest(u.entry.tensor)}]"
            for u in updates
        ]
        if updates:  # One tensor a step, in turn: NaN spreads to the others at the next anyway.
            self._look_for_non_finite([updates[self._optimizer_steps % len(updates)].entry])
        self._log.write_encoded(records.OptimizerStep, f"[{','.join(rows)}]")
        if self._lockstep is not None:
            self._lockstep.after_step(updates)
            self._lockstep.jitter_once(optimizer)

    # Each further call of a closure counts as a step, and so does whatever a failed step did.
    closure_called_again = step_failed = step_done

    def _entries_of(self, parameters: list[Any]) -> list[Entry]:
        entries = self._inventory.entries_of(parameters)
        for entry in entries:
            if not entry.in_optimizer and entry.found.tensor.requires_grad:
                entry.in_optimizer = True
                self._log.write(records.InOptimizer(entry.index))
        return entries

    def _take_leaves(self, *, at_the_end: bool) -> None:
        """Those that no optimizer holds may be updated by hand."""
        if leaves := self._leaves.take(at_the_end=at_the_end):
            groups = (group for optimizer in self._has_stepped for group in optimizer.param_groups)
            held = {id(parameter) for group in groups for parameter in group["params"]}
            others = {id(leaf): leaf for leaf in leaves if id(leaf) not in held}
            for entry in self._inventory.entries_of(list(others.values())):
                if not entry.outside_optimizers:
                    entry.outside_optimizers = True
                    self._log.write(records.OutsideOptimizers(entry.index))

    def _update(self, entry: Entry, group: int, values: dict[str, float]) -> Update:
        entry.updates += 1
        gradient = tensors.dense(entry.gradient)
        if not entry.had_gradient and (sketch := tensors.sketch(gradient))[0] != 0:
            entry.had_gradient = True
            self._log.write(records.FirstGradient(entry.index, sketch))
        return Update(entry, group, values, tensors.digest(gradient))

    def _report_once(self, record: tuple[Any, ...]) -> None:
        if type(record) not in self._reported:
            self._reported.add(type(record))
            self._log.write(record)

    def _look_for_non_finite(self, entries: list[Entry]) -> None:
        for entry in entries:
            if records.NonFinite not in self._reported and not tensors.is_finite(entry.tensor):
                self._report_once(records.NonFinite(f"parameter {entry.found.name}"))

    def _introduce(self) -> None:
        self._pid, torch = os.getpid(), self._torch
        name = process_name(self._options)
        if in_pool() and torch.initial_seed() != self._seed_at_start:
            name += f" seed {torch.initial_seed()}"
        continues = self._tracing.updates_before is not None
        generators, stage = _generator_digests(torch), self._tracing.stage
        self._log.write(
            records.NewLearner(rank(), generators, name, stage, continues, world_size())
        )
        if self._seeder is not None:
            self._seeder.note_unseeded(generators)
        if self._lockstep is not None:
            self._lockstep.introduce(name)
        at_exit(self._finish)

    def _finish_before_ranks_part(self) -> None:
        """Shards can be gathered only while the process group lives."""
        distributed = self._torch.distributed
        if not distributed.is_available():
            return
        original = distributed.destroy_process_group

        @functools.wraps(original)
        def destroy_process_group(group: Any = None) -> None:
            sharded = any(tensors.is_sharded(entry.tensor) for entry in self._inventory.entries)
            if group is None and sharded and sys.exc_info()[0] is None:
                self._finish()
            original(group)

        distributed.destroy_process_group = destroy_process_group

    def _finish(self) -> None:
        entries = self._inventory.entries
        if self._pid != os.getpid() or records.FinalValues in self._reported:
            return
        crashed = hasattr(sys, "last_value")
        if any(tensors.is_sharded(entry.tensor) for entry in entries) and (
            crashed or not self._torch.distributed.is_initialized()
        ):
            return
        self._take_leaves(at_the_end=True)
        self._report_once(records.FinalValues([tensors.digest(entry.tensor) for entry in entries]))
        self._look_for_non_finite([entry for entry in entries if entry.updates])
        if self._lockstep is not None and not crashed:
            self._lockstep.share_state(None, entries)

    def _stop_at_budget(self) -> None:
        """Leave at once: an exception could be caught, or run the trainer's saving code."""
        self._finish()
        idle = [
            optimizer
            for optimizer, has_stepped in self._has_stepped.items()
            if not has_stepped and _has_trainable(optimizer)
        ]
        self._log.write(records.StoppedAtBudget(len(idle)))
        _flush_files()
        folder = Path(self._log.folder)
        (folder / f"{BUDGET_MARKER}-{os.getpid()}").touch()
        # A rank that left early would break the last collective of the others.
        deadline = now() + _WAIT_FOR_RANKS_NS
        ranks = int(os.environ.get("LOCAL_WORLD_SIZE") or world_size())
        while len(list(folder.glob(f"{BUDGET_MARKER}-*"))) < ranks and now() < deadline:
            time.sleep(0.01)
        os._exit(0)


def _unscale(optimizer: Any) -> None:
    """A scaler leaves it to a fused optimizer to divide the gradients by their scale."""
    if getattr(optimizer, "grad_scale", None) is not None:
        scale, optimizer.grad_scale = float(optimizer.grad_scale), None
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.grad.div_(scale)


def _has_trainable(optimizer: Any) -> bool:
    return any(p.requires_grad for group in optimizer.param_groups for p in group["params"])


def _flush_files() -> None:
    """Write out what the trainer has logged so far, so that it can be compared."""
    for thing in gc.get_objects():
        kind = type(thing)
        if (
            kind in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
            or kind.__name__ == "SummaryWriter"
        ):
            with contextlib.suppress(Exception):
                thing.flush()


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
