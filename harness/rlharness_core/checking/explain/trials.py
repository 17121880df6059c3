"""Run the head with some edits undone, and say what that did to a difference."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rlharness_core.changes.edits import Edit
from rlharness_core.checking.compare.digests import compare_traces
from rlharness_core.checking.decide.decision import decide
from rlharness_core.checking.decide.training import compare_training, with_shared_draws
from rlharness_core.checking.decide.verdict import Finding, judge
from rlharness_core.checking.explain.search import Outcome
from rlharness_core.checking.explain.setting_edits import SettingEdit
from rlharness_core.checking.gather.gatherer import Gatherer
from rlharness_core.checking.gather.runs import Runs
from rlharness_core.checking.gather.setup import RunOrder
from rlharness_core.checking.model.evidence import Evidence, Question, SideError
from rlharness_core.checking.model.ledger import Ledger
from rlharness_core.checking.model.orders import Conditions
from rlharness_core.checking.model.trace import Trace
from rlharness_core.execution.watchdog import remove_folder
from rlharness_core.records.progress import note
from rlharness_core.records.text import count

_UPDATES_PAST_THE_DIFFERENCE = 2
_CLEAR_FACTOR = 10
_SECONDS_WORTH_CUTTING = 1.0
"""A run that goes on for less than this is not cut, since then it also shows the rest."""


class Trials:
    """Each is the head with some edits undone, as the head of a check of its own."""

    def __init__(self, check: Gatherer, conditions: Conditions, question: Question) -> None:
        self.check, self.conditions, self.question = check, conditions, question
        self._trials = {frozenset[Edit](): check}

    def without(self, edits: Sequence[Edit]) -> Gatherer:
        if frozenset(edits) not in self._trials:
            setup = self.check.runs.setup.without(edits)
            for edit in (edit for edit in edits if isinstance(edit, SettingEdit)):
                setup = replace(setup, head=edit.restore(setup.head))
            self._trials[frozenset(edits)] = Gatherer(Runs(setup, parent=self.check.runs))
        return self._trials[frozenset(edits)]

    def discard(self, edits: Sequence[Edit]) -> None:
        remove_folder(self._trials.pop(frozenset(edits)).runs.setup.head.tree)

    def finding(self, trial: Gatherer) -> Finding:
        """What a check of it says."""
        return judge(trial.until_decided(lambda e: decide(e, self.conditions, self.question)))

    def training(self, trial: Gatherer, conditions: Conditions, *, tries_draws: bool) -> Finding:
        """What a check says of its training, taking for granted that it repeats as the head did."""
        question = replace(self.question, head_repeats=True, tries_draws=tries_draws)

        def compare(evidence: Evidence) -> Ledger:
            ledger = compare_training(evidence, conditions, question)
            return with_shared_draws(evidence, ledger, question)

        ledger = trial.until_decided(compare)
        return judge(ledger.with_rows(row for row in ledger.rows if row.kind == "training"))


class Oracle:
    """Tells whether undoing edits, beside those that stay undone, removes a finding's difference.

    A difference in training is removed if training agrees with the base's up to a little past it.
    Any other difference is removed if the whole check passes.
    """

    def __init__(self, trials: Trials, finding: Finding, undone: Sequence[Edit]) -> None:
        self._trials, self._finding, self._undone = trials, finding, undone
        self._conditions = conditions = trials.conditions
        side = trials.without(undone)
        first_runs = RunOrder("base", conditions), RunOrder("head", conditions)
        self._base, self._head = side.runs.of(*first_runs)
        self._tries_draws = bool(finding.ledger.draws and finding.ledger.draws.replaced)
        self.updates = _updates_to_compare(finding, self._head, conditions)
        """How many updates a trial must get right, or None if that does not settle it."""
        if self.updates is not None and self.updates < conditions.budget:
            left_ns = self._head.step_times_ns[-1] - self._head.time_after(self.updates)
            if left_ns / 1e9 > _SECONDS_WORTH_CUTTING and not _is_marginal(finding):
                self._conditions = replace(conditions, budget=self.updates)

    def __call__(self, subsets: Sequence[tuple[Edit, ...]]) -> Iterator[Outcome]:
        at_once = min(self._trials.check.runs.setup.runs_at_once, 2)
        for at in range(0, len(subsets), at_once):
            batch = subsets[at : at + at_once]
            note(f"looking for the cause: undoing {'; separately, '.join(map(_name, batch))}")
            trials = [self._trials.without([*self._undone, *subset]) for subset in batch]
            head = RunOrder("head", self._conditions)
            self._trials.check.runs.ahead([(trial.runs, head) for trial in trials])
            for subset, trial in zip(batch, trials, strict=True):
                try:
                    outcome = self._outcome(trial)
                except SideError:
                    outcome = Outcome.UNKNOWN
                if outcome is not Outcome.REMOVED:
                    self._trials.discard([*self._undone, *subset])
                yield outcome

    def _outcome(self, trial: Gatherer) -> Outcome:
        if self.updates is None:
            found = self._trials.finding(trial)
            if found.verdict != "changed":
                return Outcome.REMOVED if found.passes else Outcome.UNKNOWN
            return Outcome.UNTOUCHED if _said(found) == _said(self._finding) else Outcome.ALTERED
        (trace,) = trial.runs.of(RunOrder("head", self._conditions))
        if self._agree(self._head, trace, self.updates):
            return Outcome.UNTOUCHED
        if self._agree(self._base, trace, self.updates):
            return Outcome.REMOVED
        found = self._training(trial)
        if not self._is_right_for(found, self.updates):
            return Outcome.ALTERED if found.verdict == "changed" else Outcome.UNKNOWN
        # A replay this short proves nothing if it also passes with nothing undone.
        is_short = self._conditions != self._trials.conditions
        control = self._trials.without(self._undone)
        if is_short and self._is_right_for(self._training(control), self.updates):
            self._conditions = self._trials.conditions
            return self._outcome(trial)
        return Outcome.REMOVED

    def _training(self, trial: Gatherer) -> Finding:
        return self._trials.training(trial, self._conditions, tries_draws=self._tries_draws)

    def _is_right_for(self, found: Finding, updates: int) -> bool:
        is_later = found.row and (found.row.updates or 0) >= updates
        is_another = found.verdict == "changed" and is_later and not _is_marginal(self._finding)
        return found.passes or bool(is_another)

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
    size, replay = finding.divergence and finding.divergence.size, finding.ledger.replay
    return bool(size and replay and size < _CLEAR_FACTOR * replay.tolerance)


def _updates_to_compare(finding: Finding, head: Trace, conditions: Conditions) -> int | None:
    """None for outputs, resumes, other seeds and chance, which one run's training does not show."""
    row = finding.row
    if not row or row.kind != "training" or row.is_indirect or not row.seeds_may_settle:
        return None
    if row.updates is None or not row.divergence or row.divergence.signal == "length":
        return None
    is_inside = row.updates < min(head.most_updates, conditions.budget)
    return row.updates + _UPDATES_PAST_THE_DIFFERENCE if is_inside else None


def _updates_within(trace: Trace, steps: int) -> list[int]:
    counts = (bisect_right(tensor.optimizer_steps, steps) for tensor in trace.trained)
    return sorted(filter(None, counts))


def _said(finding: Finding) -> tuple[str, object]:
    """Without its source, whose name may hold a time."""
    row = finding.row
    return (row.name, row.gap.text) if row and row.gap else (finding.summary, finding.divergence)


def _name(edits: Sequence[Edit]) -> str:
    return edits[0].cause.place if len(edits) == 1 else count(len(edits), "edit")
