"""The runs of a check's sides. Each is made once, and some of the base's are kept for later."""

import contextlib
import math
import time
from collections.abc import Sequence

from rlharness_core.checking.gather.cache import TraceCache
from rlharness_core.checking.gather.setup import CheckSetup, RunOrder, SideRun, StartAgainError
from rlharness_core.checking.model.evidence import SideError
from rlharness_core.checking.model.trace import Trace
from rlharness_core.execution.inputs import input_key
from rlharness_core.execution.run import wait_for
from rlharness_core.records.progress import note
from rlharness_core.records.text import listed


class OutOfTimeError(Exception):
    """The deadline has passed."""


class Runs:
    def __init__(
        self, setup: CheckSetup, cache: TraceCache | None = None, parent: "Runs | None" = None
    ) -> None:
        """A trial has the runs of its check as `parent`, and shares those of the base with it."""
        self.setup, self._cache, self._parent = setup, cache, parent
        self.deadline: float = parent.deadline if parent else math.inf
        self._results: dict[RunOrder, Trace | SideError] = {}

    def of(self, *orders: RunOrder) -> list[Trace]:
        """Those that are missing are made at once."""
        missing = [order for order in orders if not self._holder(order)._find(order)]
        if missing:
            self.mind_the_time()
            is_cached = any(self._is_cached(order) for order in orders)
            how = " (the base is cached)" * is_cached
            note(_progress(missing) + " with some edits undone" * bool(self.setup.undone) + how)
            for run in self.setup.run_all(missing, meanwhile=self.mind_the_time):
                self._holder(run.order)._results[run.order] = self.setup.trace_of(run)
        results = [self._holder(order)._results[order] for order in orders]
        for error in (result for result in results if isinstance(result, SideError)):
            raise error
        return [result for result in results if isinstance(result, Trace)]

    def ahead(self, wanted: Sequence[tuple["Runs", RunOrder]]) -> None:
        """Make these side by side. One that fails raises only when it is asked for."""
        missing = [(runs, order) for runs, order in wanted if not runs._find(order)]
        with contextlib.ExitStack() as stack:
            started = (stack.enter_context(SideRun(runs.setup, order)) for runs, order in missing)
            ended = wait_for(started, self.setup.runs_at_once, lambda _: self.mind_the_time())
        for (runs, _), run in zip(missing, ended, strict=True):
            runs._take(run)

    def _take(self, run: SideRun) -> None:
        try:
            run.raise_problem()
            self._results[run.order] = self.setup.trace_of(run)
        except SideError as error:
            self._results[run.order] = error
        except StartAgainError:
            pass  # It is run anew when it is asked for.

    def mind_the_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTimeError

    def _holder(self, order: RunOrder) -> "Runs":
        return self._parent._holder(order) if self._parent and order.side == "base" else self

    def _find(self, order: RunOrder) -> bool:
        key = order not in self._results and self._key(order)
        if (
            key
            and self._cache
            and (trace := self._cache.load(key, self.setup.new_folder("cached")))
        ):
            self._results[order] = trace
        return order in self._results

    def _is_cached(self, order: RunOrder) -> bool:
        return getattr(self._results.get(order), "from_cache", False)

    def forget_cached(self) -> None:
        """Call if a cached run proves to be unlike a fresh one."""
        if self._parent:
            self._parent.forget_cached()
        for order, result in list(self._results.items()):
            key = self._key(order)
            if self._cache and key and isinstance(result, Trace) and result.from_cache:
                self._cache.forget(key)
                del self._results[order]

    def keep_in_cache(self) -> None:
        for order, result in self._results.items():
            key = self._key(order)
            if self._cache and key and isinstance(result, Trace) and not result.from_cache:
                is_cut_by_the_clock = order.conditions.seconds and result.cut_short
                if not is_cut_by_the_clock:
                    self._cache.save(key, result, self.setup.secrets)

    def _key(self, order: RunOrder) -> str | None:
        """Only the base's first run and its first control run have one."""
        conditions, setup = order.conditions, self.setup
        if order.side != "base" or conditions.from_files or order.repeat != order.is_control:
            return None
        side, request, changes = setup.base, setup.request, setup.changes
        run = (setup.commands(side, conditions), side.folder, side.source_roots, side.python)
        lines = sorted(changes.paths) if order.is_control else changes.lines_to_trace(in_base=True)
        probe = (conditions, request.max_episode_steps, order.is_control, lines)
        # A script may write down its commit, so the same files at another commit are another run.
        return input_key(side.tree_id, side.version.commit, run, probe, request.with_ignored)


def _progress(orders: Sequence[RunOrder]) -> str:
    sides, first = " and the ".join(dict.fromkeys(order.side for order in orders)), orders[0]
    conditions = first.conditions
    if first.is_control:
        return "running the base with another clock and commit, to see which outputs are noise"
    if first.disturbed:
        return "running the base with its evaluations falsified, to see which outputs follow them"
    if first.repeat:
        return f"running the {sides} again"
    altered = [str(each) for each in conditions.variation if each.kind != "seed"]
    how = f" with {listed(altered, 4)}" if altered else ""
    how += f" on to their end, for up to {conditions.seconds:g} s" if conditions.seconds else ""
    how += ", with their thread pools in order" if conditions.orders_threads else ""
    how += " in float32" if conditions.in_float32 else ""
    how += ", from the files that the base wrote" if conditions.from_files else ""
    return f"seed {conditions.seed}: running the {sides}{how}"
