"""Carry out the orders of a decision: run the sides, replay them, and keep the base's trace."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from rlharness_core.checking.cache import TraceCache, cache_key
from rlharness_core.checking.evidence import (
    Evidence,
    MissingEvidenceError,
    Order,
    RunOrder,
    SideError,
)
from rlharness_core.checking.replay.orders import JitterOrder, ReplayOrder
from rlharness_core.checking.replay.replaying import replay, replay_with_jitter
from rlharness_core.checking.setup import CheckSetup
from rlharness_core.checking.trace import Trace
from rlharness_core.records.progress import note

T = TypeVar("T")


class Gatherer:
    """Holds the evidence on one pair of sides, and adds to it as a decision asks."""

    def __init__(self, setup: CheckSetup, cache: TraceCache | None) -> None:
        self._setup, self._cache = setup, cache
        self._evidence = Evidence()
        self._uncached: dict[Trace, str] = {}

    def until_decided(self, decide: Callable[[Evidence], T]) -> T:
        while True:
            try:
                return decide(self._evidence)
            except MissingEvidenceError as missing:
                orders = missing.orders
            try:
                self._gather(orders)
            except SideError as error:
                for order in orders:
                    self._evidence.add(order, error)

    def keep_in_cache(self, base: Trace) -> None:
        if self._cache and base in self._uncached:
            self._cache.save(self._uncached.pop(base), base)

    def _gather(self, orders: Sequence[Order[Any]]) -> None:
        if runs := [order for order in orders if isinstance(order, RunOrder)]:
            self._run(runs)
        for order in orders:
            match order:
                case ReplayOrder():
                    self._evidence.add(order, replay(self._setup, order))
                case JitterOrder():
                    self._evidence.add(order, replay_with_jitter(self._setup, order))

    def _run(self, orders: Sequence[RunOrder]) -> None:
        fresh = [order for order in orders if not self._load(order)]
        sides = " and the ".join(dict.fromkeys(order.side for order in fresh))
        if fresh and fresh[0].repeat:
            note(f"running the {sides} again, to see it repeat")
        elif fresh:
            cached = " (the base is cached)" if len(fresh) < len(orders) else ""
            note(f"seed {fresh[0].conditions.seed}: running the {sides}{cached}")
        for order, run in zip(fresh, self._setup.run_all(fresh), strict=True):
            trace = self._setup.trace_of(run)
            self._evidence.add(order, trace)
            if key := self._key(order):
                self._uncached[trace] = key

    def _load(self, order: RunOrder) -> bool:
        key = self._key(order)
        if key is None or self._cache is None:
            return False
        if order.uncached:
            self._cache.forget(key)
        elif trace := self._cache.load(key, self._setup.new_folder("cached")):
            trace.from_cache = True
            self._evidence.add(order, trace)
            return True
        return False

    def _key(self, order: RunOrder) -> str | None:
        if order.side != "base" or order.repeat:
            return None
        setup, side, request = self._setup, self._setup.base, self._setup.request
        run = (setup.command(side, order.conditions), side.folder, side.source_roots, side.python)
        probe = (order.conditions, request.max_episode_steps, setup.changes.base_lines())
        return cache_key(side.tree_id, run, probe, request.with_ignored)
