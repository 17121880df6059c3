"""Carry out the orders of a decision. Each gives a ledger."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from rlharness_core.changes.edits import Edit
from rlharness_core.checking.compare.digests import compare_traces
from rlharness_core.checking.compare.evaluations import evaluation_starts
from rlharness_core.checking.compare.layouts import find_parts, may_be_rearranged
from rlharness_core.checking.compare.outputs.comparing import Measure, compare_outputs
from rlharness_core.checking.compare.outputs.files import Written
from rlharness_core.checking.compare.pairing import pair_as_in
from rlharness_core.checking.compare.replay.flips import JitterComparison, Outlier
from rlharness_core.checking.compare.replay.judging import (
    Replayed,
    doubted,
    gross_errors,
    judge_replay,
)
from rlharness_core.checking.compare.rows import Pair, against_itself
from rlharness_core.checking.compare.tolerances import FLOAT32_TOLERANCE
from rlharness_core.checking.gather.course import course_of
from rlharness_core.checking.gather.replaying import Plan, replay, replay_with_jitter
from rlharness_core.checking.gather.runs import Runs
from rlharness_core.checking.gather.setup import RunOrder, StartAgainError
from rlharness_core.checking.gather.sides import Side
from rlharness_core.checking.gather.trace_reader import used_packages
from rlharness_core.checking.model.evidence import Evidence, MissingEvidenceError, SideError
from rlharness_core.checking.model.ledger import TRAINING, Ledger, Row, Status
from rlharness_core.checking.model.orders import (
    UPDATES_PAST_A_CHANGE,
    Alone,
    Conditions,
    Control,
    Digests,
    Jitter,
    Lockstep,
    NumbersUndone,
    Order,
    Outputs,
    Repeat,
    Unseen,
)
from rlharness_core.checking.model.trace import FIRST_STAGE_OUTPUTS, Trace
from rlharness_core.records.progress import note

T = TypeVar("T")
_LARGEST_COPIED_SOURCE_BYTES = 1 << 21


class Gatherer:
    """Holds the evidence on one pair of sides, and adds to it as a decision asks."""

    def __init__(self, runs: Runs) -> None:
        self.runs, self._setup, self._evidence = runs, runs.setup, Evidence()
        self._pairs: dict[Conditions, Pair] = {}
        self._replays: dict[Lockstep, tuple[Plan, Replayed]] = {}
        self._orders_threads = False

    def until_decided(self, decide: Callable[[Evidence], T]) -> T:
        while True:
            try:
                return decide(self._evidence)
            except MissingEvidenceError as missing:
                order = missing.order
            self.runs.mind_the_time()
            try:
                self._evidence[order] = self._carry_out(order)
            except StartAgainError:
                continue
            except SideError as error:
                self._evidence[order] = error

    def _carry_out(self, order: Order) -> Ledger:
        match order:
            case Digests(conditions):
                return self._digests(conditions)
            case Unseen(conditions):
                return Ledger(tuple(self.pair(conditions).unseen(bool(self._setup.head.then))))
            case Alone(side, conditions):
                (trace,) = self.runs.of(RunOrder(side, conditions))
                return Ledger(tuple(Row("training", TRAINING, t.name) for t in trace.trained))
            case Repeat():
                return self._repeat(order)
            case Lockstep():
                return self._lockstep(order)
            case Jitter(first):
                return self._jitter(first)
            case Outputs():
                return self._outputs(order)
            case Control():
                return self._control(order)
            case NumbersUndone(conditions):
                return self._numbers_undone(conditions)

    def pair(self, conditions: Conditions) -> Pair:
        """The first run of each side, recorded in such a way that they line up."""
        if conditions not in self._pairs:
            in_order = conditions.orders_threads or self._orders_threads
            self._pairs[conditions] = self._lined_up(replace(conditions, orders_threads=in_order))
        return self._pairs[conditions]

    def _lined_up(self, conditions: Conditions) -> Pair:
        base, head = self.runs.of(RunOrder("base", conditions), RunOrder("head", conditions))
        if not base.trained and not head.trained and not conditions.from_files:
            raise SideError("no parameter had a gradient at any optimizer step")
        widths = [sorted(s.width for s in trace.training_environments) for trace in (base, head)]
        if widths[0] != widths[1] and sum(widths[0]) == sum(widths[1]) and not conditions.by_slot:
            return self.pair(replace(conditions, by_slot=True))
        agreement = compare_traces(base, head)
        if not conditions.parts and may_be_rearranged(base, head, agreement.pairing):
            start = replace(conditions, budget=1, keeps_values=True)
            starts = self.runs.of(RunOrder("base", start, 1), RunOrder("head", start, 1))
            if parts := find_parts(*starts):
                return self.pair(replace(conditions, parts=parts))
        pair = Pair(conditions, base, head, agreement)
        if agreement.differences and pair.took_other_spare_seeds:
            return self.pair(replace(conditions, has_spare_seeds=False))
        # Pools that only the head has stay as they are, since a race in those is a change.
        same_pools = base.pool_tasks and len(base.pool_tasks) == len(head.pool_tasks)
        if agreement.differences and same_pools and not conditions.orders_threads:
            self._orders_threads = True
            return self.pair(replace(conditions, orders_threads=True))
        return pair

    def _digests(self, conditions: Conditions) -> Ledger:
        base = (pair := self.pair(conditions)).base
        went_on = not base.cut_short or base.second_stage_ns < (base.stopped_at_budget_ns or 0)
        has_files = self._setup.base.then and went_on and not conditions.from_files
        first_files = base.folder / FIRST_STAGE_OUTPUTS if has_files else None
        return replace(pair.digests(), first_files=first_files, course=course_of(pair, self._setup))

    def _repeat(self, order: Repeat) -> Ledger:
        """The leader of a replay was a second run of the base, and its follower in part one too."""
        pair = self.pair(order.conditions)
        first = pair.base if order.side == "base" else pair.head
        replayed = next((r for plan, r in self._replays.values() if plan.pair is pair), None)
        if replayed and order.side == "base":
            again, is_partial = replayed.leader, not replayed.complete
        elif replayed and order.updates is not None and _follower_repeats(pair, replayed, order):
            return Ledger()
        else:
            updates = math.inf if order.updates is None else order.updates + UPDATES_PAST_A_CHANGE
            shorter = replace(pair.conditions, budget=int(min(updates, pair.conditions.budget)))
            wanted = [RunOrder(order.side, shorter, 1)]
            if order.side == "base" and not self._setup.undone:  # The head's turn comes next.
                wanted.append(RunOrder("head", shorter, 1))
            elif order.updates is None and pair.base.logged and not self._setup.undone:
                # A logger nearly always has a time, for which a control run comes next.
                note("running the head again, and the base with another clock and commit")
                coming = Control(Digests(order.conditions))
                control, _ = _control_runs(coming, pair.conditions, pair.base)
                self.runs.ahead([(self.runs, wanted[0]), (self.runs, control)])
            again = self.runs.of(*wanted)[0]
            is_partial = again.cut_short and shorter != pair.conditions
        ledger = against_itself(
            pair.conditions, order.side, first, again, order.released, is_partial
        )
        if ledger.open_rows and first.from_cache:
            self.runs.forget_cached()
            for kept in (self._evidence, self._pairs, self._replays):
                kept.clear()
            raise StartAgainError
        return ledger

    def _lockstep(self, order: Lockstep) -> Ledger:
        pair = self.pair(order.conditions)
        if order.follower == "base":
            pair = replace(pair, head=pair.base, agreement=compare_traces(pair.base, pair.base))
        plan = Plan(order, pair, pair.agreement.pairing)
        replayed = replay(self._setup, plan)
        if replayed and not replayed.complete and order.draws != "own":
            # Tensors are paired by their values, which the base's draws may have exchanged.
            pairing = pair_as_in(pair.base, pair.head, replayed.follower)
            if set(pairing.tensors) != set(plan.pairing.tensors):
                replayed = replay(self._setup, plan := replace(plan, pairing=pairing))
        if replayed is None:
            row = pair.digests().first or Row("training", TRAINING, "the run")
            doubt = "the sides order their work too differently to run in lockstep"
            return Ledger((doubted(replace(row, needs=None), doubt),), is_partial=True)
        self._replays[order] = plan, replayed
        if order.only_gross:
            return gross_errors(pair, replayed)
        return judge_replay(pair, replayed, order.noise_floor, None)

    def _jitter(self, order: Lockstep) -> Ledger:
        plan, replayed = self._replays[order]

        def with_jitter(
            outliers: Sequence[Outlier], pattern: int
        ) -> tuple[JitterComparison, Trace]:
            comparison, _, head = replay_with_jitter(self._setup, plan, replayed, outliers, pattern)
            return comparison, head

        return judge_replay(plan.pair, replayed, order.noise_floor, with_jitter)

    def _traces(self, runs: Digests | Lockstep) -> tuple[Trace, Trace, Measure]:
        """Free runs drift apart after rounding, so only a replay's outputs can be compared."""
        measure = Measure(FLOAT32_TOLERANCE, seed=runs.conditions.seed)
        if isinstance(runs, Digests):
            pair = self.pair(runs.conditions)
            return pair.base, pair.head, measure
        if runs not in self._replays:
            self._lockstep(runs)
        if runs not in self._replays:
            raise SideError("the sides could not run in lockstep to compare their outputs")
        plan, replayed = self._replays[runs]
        tolerance = max(plan.tolerance, FLOAT32_TOLERANCE)
        measure = replace(measure, tolerance=tolerance, after_rounding=True)
        return replayed.leader, replayed.follower, measure

    def _outputs(self, order: Outputs) -> Ledger:
        base, head, measure = self._traces(order.runs)
        if order.jittered and isinstance(order.runs, Lockstep):
            _, base, head = replay_with_jitter(self._setup, *self._replays[order.runs], (), 1)
        stand_ins = _of_interpreters(base, head)
        sides = (base, self._setup.base), (head, self._setup.head)
        old, new = (self._written(*side, stand_ins) for side in sides)
        return compare_outputs(old, new, measure)

    def _written(self, trace: Trace, side: Side, stand_ins: dict[str, str]) -> Written:
        changed = ((side.tree / name, name) for name in sorted(self._setup.changes.paths))
        copies = {
            path.read_bytes(): name
            for path, name in changed
            if path.is_file() and path.stat().st_size < _LARGEST_COPIED_SOURCE_BYTES
        }
        return Written(trace, self._setup.repository, stand_ins, copies)

    def _control(self, order: Control) -> Ledger:
        """A run excuses nothing unless it trains as the base does."""
        runs, conditions = order.runs, self.pair(order.runs.conditions).conditions
        base, head, measure = self._traces(runs)
        stand_ins = _of_interpreters(base, head)
        if isinstance(runs, Lockstep) and runs.noise_floor is not None:
            itself = Lockstep(runs.conditions, noise_floor=0.0, follower="base")
            base, control, _ = self._traces(itself)
        elif alike := self._trained_alike(base, _control_runs(order, conditions, base)):
            control, measure = alike, Measure()
        else:
            return Ledger()
        side = self._setup.base
        control_side = self._setup.side_of(RunOrder("base", conditions, is_control=True))
        old, new = (
            self._written(base, side, stand_ins),
            self._written(control, control_side, stand_ins),
        )
        new = replace(new, copies={**old.copies, **new.copies})
        ledger = compare_outputs(old, new, replace(measure, is_symmetric=True))
        return Ledger(tuple(row for row in ledger.rows if row.is_open))

    def _trained_alike(self, base: Trace, orders: Sequence[RunOrder]) -> Trace | None:
        for order in orders:
            try:
                (trace,) = self.runs.of(order)
            except SideError:  # It waits on the clock, or gives up after some time.
                continue
            if compare_traces(base, trace).updates_agree:
                return trace
        return None

    def _numbers_undone(self, conditions: Conditions) -> Ledger:
        setup, pair = self._setup, self.pair(conditions)
        edits = setup.changes.number_edits
        if not setup.undone and any(order.noise_floor is not None for order in self._replays):
            # Any two runs of a noisy trainer differ, so a run cannot clear an edit.
            edits = [edit for edit in edits if _may_have_run(edit, pair.head)]
        if not edits:
            return Ledger()
        trial = Runs(setup.without(edits), parent=self.runs)
        try:
            (undone,) = trial.of(RunOrder("head", pair.conditions))
        except SideError:
            summary = "what an edited number does cannot be told, since the head fails without it"
            return Ledger((Row("training", TRAINING, "the run", Status.UNREAD, summary=summary),))
        ledger = Pair(
            pair.conditions, undone, pair.head, compare_traces(undone, pair.head)
        ).digests()
        if ledger.of_kind("training"):
            return ledger.with_rows(ledger.of_kind("training"))
        sides = (undone, trial.setup.head), (pair.head, setup.head)
        old, new = (self._written(*side, {}) for side in sides)
        return compare_outputs(old, new, Measure())


def _follower_repeats(pair: Pair, replayed: Replayed, order: Repeat) -> bool:
    """Whether it did as the head did up to the first difference, after which it was forced."""
    first = (pair.agreement.in_training or pair.agreement.differences)[0]
    if first.stream is not None:
        return False  # Two runs that draw at random often take the same action.
    if first.optimizer_step > len(replayed.follower.step_times_ns):
        return False  # It was stopped before it had recorded that step.
    own = compare_traces(pair.head, replayed.follower, order.released, partial=True).differences
    return all(difference.rank(pair.head) > first.rank(pair.head) for difference in own)


def _control_runs(order: Control, conditions: Conditions, base: Trace) -> list[RunOrder]:
    """If training depends on the clock, a plain second run has to do."""
    plain = RunOrder("base", conditions, repeat=order.attempt + 1)
    if not order.disturbed:
        return [replace(plain, is_control=True), plain]
    starts = evaluation_starts(base)
    disturbed = tuple((name, starts[name]) for name in starts if name in order.disturbed)
    return [replace(plain, disturbed=disturbed)] if disturbed else []


def _of_interpreters(base: Trace, head: Trace) -> dict[str, str]:
    """Where the user has named two interpreters, their paths and versions differ on purpose."""
    if base.python == head.python:
        return {}
    old, new = used_packages(base), used_packages(head)
    versions = {
        side[name] for side in (old, new) for name in side if old.get(name) != new.get(name)
    }
    marks = {trace.python.rsplit("/", 2)[0]: "<interpreter>" for trace in (base, head)}
    marks |= {version: "<version>" for version in versions if version.count(".") > 1}
    return {text: marks[text] for text in sorted(filter(None, marks), key=len, reverse=True)}


def _may_have_run(edit: Edit, head: Trace) -> bool:
    witnesses = [*edit.marks.lines.values(), *edit.marks.defaults.values()]
    is_seen = any(head.first_ran(edit.file, seen) < math.inf for seen in witnesses)
    return is_seen or not witnesses
