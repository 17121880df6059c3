"""Run the head with some edits undone, and say what that did to a difference."""

import contextlib
import math
import time
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from rlharness_core.checking.causes.edits import Edit
from rlharness_core.checking.causes.search import Outcome, OutOfTimeError
from rlharness_core.checking.causes.undoing import Change
from rlharness_core.checking.deciding.draws import with_shared_draws
from rlharness_core.checking.deciding.finding import Finding
from rlharness_core.checking.deciding.seed import decide
from rlharness_core.checking.deciding.training import compare_training
from rlharness_core.checking.digests import compare_traces
from rlharness_core.checking.evidence import (
    Conditions,
    Evidence,
    MissingEvidenceError,
    Order,
    RunOrder,
    SideError,
)
from rlharness_core.checking.gathering import Gatherer
from rlharness_core.checking.lines.changes import FileChange
from rlharness_core.checking.reasons import question_for
from rlharness_core.checking.setup import CheckSetup, SideRun, StartAgainError
from rlharness_core.checking.trace import Trace
from rlharness_core.execution.run import wait_for
from rlharness_core.execution.watchdog import remove_folder
from rlharness_core.records.progress import note
from rlharness_core.records.text import count

T = TypeVar("T")

_UPDATES_PAST_THE_DIFFERENCE = 2
_CLEAR_FACTOR = 10
_OF_CHANCE = ("head_not_repeatable", "draws_reused", "seed_ignored")
_SECONDS_WORTH_CUTTING = 1.0
"""A run that goes on for less than this is not cut, since then it also shows the rest."""


class Trials:
    """Makes and runs the trials of one check. They all share the runs of the base."""

    def __init__(
        self,
        setup: CheckSetup,
        gatherer: Gatherer,
        conditions: Conditions,
        change: Change,
        deadline: float,
    ) -> None:
        self.setup, self.conditions, self.change = setup, conditions, change
        self.check_gatherer, self.deadline = gatherer, deadline
        self.question = question_for(setup)
        self._trials: dict[frozenset[Edit], Trial] = {}

    def without(self, edits: Sequence[Edit]) -> "Trial":
        if frozenset(edits) not in self._trials:
            self._trials[frozenset(edits)] = Trial(self, edits)
        return self._trials[frozenset(edits)]

    def discard(self, edits: Sequence[Edit]) -> None:
        remove_folder(self._trials.pop(frozenset(edits)).setup.head.tree)

    def mind_the_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTimeError

    def run_at_once(self, trials: Sequence["Trial"], conditions: Conditions) -> None:
        """Gather the first run of each. One that fails keeps that as its result."""
        order = RunOrder("head", conditions)
        with contextlib.ExitStack() as stack:
            started = (stack.enter_context(SideRun(trial.setup, order)) for trial in trials)
            runs = wait_for(started, meanwhile=lambda _: self.mind_the_time())
        for trial, run in zip(trials, runs, strict=True):
            try:
                run.raise_problem()
                trial.evidence.add(order, trial.setup.trace_of(run))
            except SideError as error:
                trial.evidence.add(order, error)
            except StartAgainError:
                continue  # It is run anew when it is asked for.


class Trial:
    """The head with some edits undone, as the head of a check of its own."""

    def __init__(self, trials: Trials, edits: Sequence[Edit]) -> None:
        self._trials, setup = trials, trials.setup
        setup = replace(setup, head=trials.change.head_without(edits, setup.new_folder("undone")))
        # Rewriting a file alters its layout, which gives no new reason for further runs.
        asked, own = trials.question, question_for(setup)
        files = {file for file, _ in asked.set_lines}
        set_lines = frozenset(place for place in own.set_lines if place[0] in files)
        self._question = replace(asked, set_lines=set_lines)
        # Its lines have moved, and a decision looks only at those that may walk a set.
        traced: dict[str, FileChange] = {}
        for file, line in self._question.set_lines:
            traced.setdefault(file, FileChange(file, None)).lines[line] = frozenset([line])
        self.setup = replace(setup, changes=replace(setup.changes, code=tuple(traced.values())))
        self._gatherer = Gatherer(self.setup, None)
        self.evidence = self._gatherer.until_decided(lambda evidence: evidence)

    def trace(self, conditions: Conditions) -> Trace:
        return self._decided(lambda evidence: evidence.of(RunOrder("head", conditions)))

    def finding(self) -> Finding:
        """What a check of it says."""
        conditions = self._trials.conditions
        return self._decided(lambda evidence: decide(evidence, conditions, self._question))

    def training(self, conditions: Conditions) -> Finding:
        """What a check says of its training, taking for granted that it repeats as the head did."""

        def compare(evidence: Evidence) -> Finding:
            training = compare_training(evidence, conditions)
            if training.finding.verdict == "changed":
                training = with_shared_draws(evidence, training, self._question)
            return training.finding

        return self._decided(compare, self.trace(conditions))

    def _decided(self, decision: Callable[[Evidence], T], repeat: Trace | None = None) -> T:
        return self._gatherer.until_decided(
            lambda own: decision(_TrialEvidence(own, self._trials, repeat))
        )


class _TrialEvidence(Evidence):
    """Takes the runs of the base from the check itself, and asks for nothing after the deadline."""

    def __init__(self, own: Evidence, trials: Trials, repeat: Trace | None) -> None:
        super().__init__()
        self._own, self._trials, self._repeat = own, trials, repeat

    def of_all(self, *orders: Order[T]) -> list[T]:
        borrowed: dict[object, Any] = {}
        for order in orders:
            if isinstance(order, RunOrder) and order.side == "base":
                borrowed[order] = self._of_the_check(order)
            elif isinstance(order, RunOrder) and self._repeat and order.repeat:
                plain = Conditions(order.conditions.seed, order.conditions.budget)
                if order.conditions == plain and not order.hash_seed:
                    borrowed[order] = self._repeat
        own = iter(self._in_time(self._own, [order for order in orders if order not in borrowed]))
        return [borrowed[order] if order in borrowed else next(own) for order in orders]

    def derived(self, function: Callable[..., T], *arguments: Hashable) -> T:
        return self._own.derived(function, *arguments)

    def _of_the_check(self, order: Order[T]) -> T:
        return self._trials.check_gatherer.until_decided(lambda e: self._in_time(e, [order]))[0]

    def _in_time(self, evidence: Evidence, orders: Sequence[Order[T]]) -> list[T]:
        try:
            return evidence.of_all(*orders)
        except MissingEvidenceError:
            self._trials.mind_the_time()
            raise


class Oracle:
    """Tells whether undoing edits, beside those that stay undone, removes a finding's difference.

    A difference in training is removed if training agrees with the base's up to a little past it.
    Any other difference is removed if the whole check passes.
    """

    def __init__(
        self, trials: Trials, finding: Finding, head: Trace, undone: Sequence[Edit]
    ) -> None:
        """`head` is the first run of the side that the finding is about."""
        self._trials, self._finding, self._head, self._undone = trials, finding, head, undone
        self._conditions = conditions = trials.conditions
        self._base = trials.check_gatherer.until_decided(
            lambda evidence: evidence.of(RunOrder("base", conditions))
        )
        self.updates = _updates_to_compare(finding, conditions.budget)
        """How many updates a trial must get right, or None if that does not settle it."""
        if self.updates is not None and self.updates < conditions.budget:
            left_seconds = (finding.head.step_times_ns[-1] - (finding.time_ns or 0)) / 1e9
            if left_seconds > _SECONDS_WORTH_CUTTING and not _is_marginal(finding):
                self._conditions = replace(conditions, budget=self.updates)

    def __call__(self, subsets: Sequence[tuple[Edit, ...]]) -> Iterator[Outcome]:
        setup = self._trials.setup
        at_once = 1 if setup.limits.in_turns or setup.request.jobs == 1 else 2
        for at in range(0, len(subsets), at_once):
            batch = subsets[at : at + at_once]
            note(f"looking for the cause: undoing {'; separately, '.join(map(_name, batch))}")
            trials = [self._trials.without([*self._undone, *subset]) for subset in batch]
            self._trials.run_at_once(trials, self._conditions)
            for subset, trial in zip(batch, trials, strict=True):
                try:
                    outcome = self._outcome(trial)
                except SideError:
                    outcome = Outcome.UNKNOWN
                if outcome is not Outcome.REMOVED:
                    self._trials.discard([*self._undone, *subset])
                yield outcome

    def _outcome(self, trial: Trial) -> Outcome:
        if self.updates is None:
            found = trial.finding()
            if found.verdict != "changed":
                return Outcome.REMOVED if found.passes else Outcome.UNKNOWN
            return Outcome.UNTOUCHED if _said(found) == _said(self._finding) else Outcome.ALTERED
        trace = trial.trace(self._conditions)
        if self._agree(self._head, trace, self.updates):
            return Outcome.UNTOUCHED
        if self._agree(self._base, trace, self.updates):
            return Outcome.REMOVED
        found = trial.training(self._conditions)
        if not self._is_right_for(found, self.updates):
            return Outcome.ALTERED if found.verdict == "changed" else Outcome.UNKNOWN
        if self._conditions != self._trials.conditions:
            # A replay this short proves nothing if it also passes with nothing undone.
            control = self._trials.without(self._undone).training(self._conditions)
            if self._is_right_for(control, self.updates):
                self._conditions = self._trials.conditions
                return self._outcome(trial)
        return Outcome.REMOVED

    def _is_right_for(self, found: Finding, updates: int) -> bool:
        is_later = found.head.updates_before(found.time_ns or 0) >= updates
        is_another = found.verdict == "changed" and is_later and not _is_marginal(self._finding)
        return found.passes or is_another

    def _agree(self, whole: Trace, trial: Trace, updates: int) -> bool:
        """Whether the digests of two runs are the same for so many updates."""
        partial = trial.cut_short and self._conditions != self._trials.conditions
        steps = len(trial.step_times_ns)
        if partial and _updates_within(whole, steps) != _updates_within(trial, steps):
            return False
        differences = compare_traces(whole, trial, partial=partial).in_training
        return all(trial.updates_before(d.time_ns(trial)) >= updates for d in differences)


def _is_marginal(finding: Finding) -> bool:
    """Whether the difference is so near the tolerance that other rounding could postpone it."""
    size = finding.divergence.size if finding.divergence else None
    return bool(size and finding.replay and size < _CLEAR_FACTOR * finding.replay.tolerance)


def _updates_to_compare(finding: Finding, budget: int) -> int | None:
    """None for outputs, resumes, other seeds and chance, which one run's training does not show."""
    divergence, time_ns = finding.divergence, finding.time_ns
    is_chance = any(warning.code in _OF_CHANCE for warning in finding.warnings)
    if is_chance or not finding.seeds_may_settle or "training" not in finding.differences:
        return None
    if divergence is None or time_ns is None or divergence.signal == "length":
        return None
    if (
        time_ns > finding.head.step_times_ns[-1]
        or finding.head.second_stage_ns < time_ns < math.inf
    ):
        return None
    updates = finding.head.updates_before(time_ns)
    return updates + _UPDATES_PAST_THE_DIFFERENCE if updates < budget else None


def _updates_within(trace: Trace, steps: int) -> list[int]:
    counts = (bisect_right(tensor.optimizer_steps, steps) for tensor in trace.trained)
    return sorted(filter(None, counts))


def _said(finding: Finding) -> tuple[str, object]:
    return finding.summary, finding.divergence and finding.divergence.detail


def _name(edits: Sequence[Edit]) -> str:
    return edits[0].cause.place if len(edits) == 1 else count(len(edits), "edit")
