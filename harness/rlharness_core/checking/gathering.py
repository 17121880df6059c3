"""Carry out the orders of a decision: run the sides, replay them, and compare their outputs."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from rlharness_core.checking.cache import TraceCache
from rlharness_core.checking.evidence import (
    Evidence,
    MissingEvidenceError,
    Order,
    RunOrder,
    SideError,
)
from rlharness_core.checking.layouts import LayoutOrder, find_parts
from rlharness_core.checking.outputs.comparing import OutputsOrder, compare_outputs
from rlharness_core.checking.replay.orders import JitterOrder, ReplayOrder
from rlharness_core.checking.replay.replaying import replay, replay_with_jitter
from rlharness_core.checking.setup import CheckSetup, StartAgainError
from rlharness_core.checking.trace import Trace
from rlharness_core.execution.inputs import input_key
from rlharness_core.records.progress import note

T = TypeVar("T")


class Gatherer:
    """Holds the evidence on one pair of sides, and adds to it as a decision asks."""

    def __init__(self, setup: CheckSetup, cache: TraceCache | None) -> None:
        self._setup, self._cache = setup, cache
        self._evidence = Evidence()
        self._uncached: dict[str, Trace] = {}

    def until_decided(self, decide: Callable[[Evidence], T]) -> T:
        while True:
            try:
                return decide(self._evidence)
            except MissingEvidenceError as missing:
                orders = missing.orders
            try:
                self._gather(orders)
            except StartAgainError:
                continue
            except SideError as error:
                for order in orders:
                    self._evidence.add(order, error)

    def keep_in_cache(self) -> None:
        """Keep the base's first runs for later checks."""
        for key, trace in self._uncached.items() if self._cache else ():
            assert self._cache is not None
            self._cache.save(key, trace, self._setup.secrets)

    def _gather(self, orders: Sequence[Order[Any]]) -> None:
        setup = self._setup
        if runs := [order for order in orders if isinstance(order, RunOrder)]:
            self._run(runs)
        for order in orders:
            match order:
                case ReplayOrder():
                    self._evidence.add(order, replay(setup, order))
                case JitterOrder():
                    self._evidence.add(order, replay_with_jitter(setup, order))
                case LayoutOrder():
                    self._evidence.add(order, find_parts(order))
                case OutputsOrder():
                    commits = [c for side in (setup.base, setup.head) if (c := side.version.commit)]
                    self._evidence.add(order, compare_outputs(order, setup.repository, commits))

    def _run(self, orders: Sequence[RunOrder]) -> None:
        if not (fresh := [order for order in orders if not self._load(order)]):
            return
        note(_progress(fresh) + (" (the base is cached)" if len(fresh) < len(orders) else ""))
        runs = self._setup.run_all(fresh)
        for order, run in zip(fresh, runs, strict=True):
            self._evidence.add(order, trace := self._setup.trace_of(run))
            if key := self._key(order):
                self._uncached[key] = trace

    def _load(self, order: RunOrder) -> bool:
        key = self._key(order)
        if key is None or self._cache is None:
            return False
        if order.uncached:
            self._cache.forget(key)
        elif trace := self._cache.load(key, self._setup.new_folder("cached")):
            self._evidence.add(order, trace)
            return True
        return False

    def _key(self, order: RunOrder) -> str | None:
        conditions = order.conditions
        if (
            order.side != "base"
            or conditions.from_files
            or (order.repeat and not order.shifted_clock)
        ):
            return None
        setup, side, request = self._setup, self._setup.base, self._setup.request
        run = (setup.commands(side, conditions.seed), side.folder, side.source_roots, side.python)
        lines = order.shifted_clock or setup.changes.base_lines()
        probe = (conditions, request.max_episode_steps, lines)
        # A script may write down its commit, so the same files at another commit are another run.
        return input_key(side.tree_id, side.version.commit, run, probe, request.with_ignored)


def _progress(orders: Sequence[RunOrder]) -> str:
    sides, first = " and the ".join(dict.fromkeys(order.side for order in orders)), orders[0]
    if first.shifted_clock:
        return "running the base on a shifted clock, to see which outputs depend on time"
    if first.hash_seed:
        return f"running the {sides} with another hash seed"
    if first.repeat:
        return f"running the {sides} again"
    how = " in float32" if first.conditions.in_float32 else ""
    how += ", from the files that the base wrote" if first.conditions.from_files else ""
    return f"seed {first.conditions.seed}: running the {sides}{how}"
