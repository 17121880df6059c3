"""The trainer under audit, and its runs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from rlharness_core.checking.audit.result import CannotTellError
from rlharness_core.checking.compare.digests import compare_traces
from rlharness_core.checking.compare.rows import Pair
from rlharness_core.checking.decide.alterations import shortenings
from rlharness_core.checking.gather.course import course_of
from rlharness_core.checking.gather.runs import Runs
from rlharness_core.checking.gather.setup import CheckSetup, RunOrder
from rlharness_core.checking.model.evidence import SideError
from rlharness_core.checking.model.orders import Conditions
from rlharness_core.checking.model.trace import Trace
from rlharness_core.execution.trace_files import read_topic
from rlharness_core.probe.wire.records import AUDIT, TimeLimitMade
from rlharness_core.probe.wire.script import Intervention

R = TypeVar("R")
SHORT_BUDGET = 64
"""Two epochs of Stable-Baselines3's PPO, so that each sample of a rollout is seen."""


class Subject:
    def __init__(self, setup: CheckSetup, seed: int) -> None:
        self.setup, self._runs = setup, Runs(setup)
        self.as_given = Conditions(
            seed,
            setup.request.budget,
            intervention=Intervention(),
            by_slot=True,
            has_spare_seeds=False,
        )
        self.short = replace(self.as_given, budget=min(SHORT_BUDGET, self.as_given.budget))

    def start(self, *wanted: Conditions, repeat: int = 0) -> None:
        """Make these runs side by side. One that fails raises only when it is asked for."""
        for _ in range(2):  # A run may have to start again in another way.
            self._runs.ahead([(self._runs, RunOrder("head", each, repeat)) for each in wanted])

    def run(self, conditions: Conditions, repeat: int = 0) -> Trace:
        self.start(conditions, repeat=repeat)
        return self._runs.of(RunOrder("head", conditions, repeat))[0]

    @property
    def plain(self) -> Trace:
        """The user's own command, only watched."""
        return self.run(self.as_given)

    @cached_property
    def has_time_limits(self) -> bool:
        is_made = any(True for _ in recorded(self.plain, TimeLimitMade))
        return is_made or any(stream.time_limits for stream in self.plain.streams.values())

    def scripted(self, conditions: Conditions, intervention: Intervention) -> Conditions:
        """The probe removes chance where it can, so that two such runs can be compared."""
        script = replace(intervention, is_scripted=True, has_time_limits=self.has_time_limits)
        return replace(conditions, intervention=script, has_spare_seeds=True, orders_threads=True)

    @cached_property
    def shortened(self) -> Conditions | None:
        """Where the budget cut the plain run: those under which it ends, as a check finds them."""
        plain = self.plain
        pair = Pair(self.as_given, plain, plain, compare_traces(plain, plain))
        ways = shortenings(course_of(pair, self.setup)) if plain.cut_short else []
        for conditions in map(self.as_given.under, reversed(ways)):
            try:
                if not self.run(conditions).cut_short:
                    return conditions
            except SideError:
                continue
        return None


def recorded(trace: Trace, kind: type[R]) -> Iterator[tuple[int, R]]:
    """The records of one kind, each with its time."""
    for time_ns, _, record in read_topic(trace.folder, AUDIT):
        if isinstance(record, kind) and time_ns <= (trace.stopped_at_budget_ns or time_ns):
            yield time_ns, record


def require(condition: object, reason: str) -> None:
    if not condition:
        raise CannotTellError(reason)
