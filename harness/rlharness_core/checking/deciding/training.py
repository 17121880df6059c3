"""Do both sides train alike? First by digests, and by a replay only where those differ."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from rlharness_core.checking import diagnostics
from rlharness_core.checking.deciding.finding import Finding
from rlharness_core.checking.difference import Difference, describe, is_in_second_stage
from rlharness_core.checking.digests import Agreement, compare_traces
from rlharness_core.checking.evidence import Conditions, Evidence, RunOrder, SideError, SideName
from rlharness_core.checking.layouts import LayoutOrder, may_be_rearranged
from rlharness_core.checking.pairing import Pairing, pair_as_in, pair_up, start_apart
from rlharness_core.checking.replay.draws import DrawQueues
from rlharness_core.checking.replay.orders import UPDATES_PAST_A_CHANGE, Replayed, ReplayOrder
from rlharness_core.checking.replay.verdict import replay_verdict
from rlharness_core.checking.result import CheckWarning, Divergence
from rlharness_core.checking.tolerances import coarse_arithmetic, tolerance_of
from rlharness_core.checking.trace import Stream, Tensor, Trace
from rlharness_core.records.text import count, listed, scientific
from rlharness_core.records.verdicts import Verdict

NOISE_HEADROOM = 3
"""The tolerance is at least this many times a noisy base's largest error against itself."""


@dataclass(frozen=True)
class Training:
    """What the comparison of training showed. The rest matters only if `finding` passes."""

    finding: Finding
    conditions: Conditions
    evaluation: Divergence | None = None
    """The first difference in an evaluation."""
    evaluates_longer: bool = False
    has_unseeded_parts: bool = False
    replay: tuple[ReplayOrder, Replayed] | None = None
    against_itself: Replayed | None = None
    """The replay of a noisy base against itself."""


class _Repeat(NamedTuple):
    trace: Trace
    partial: bool
    """Whether it was stopped on purpose, before the first run's end."""


def compare_training(evidence: Evidence, conditions: Conditions) -> Training:
    base, head = evidence.of_all(RunOrder("base", conditions), RunOrder("head", conditions))
    if not base.trained and not head.trained and not conditions.from_files:
        raise SideError("no parameter had a gradient at any optimizer step")
    widths = [sorted(s.width for s in trace.training_environments) for trace in (base, head)]
    if widths[0] != widths[1] and sum(widths[0]) == sum(widths[1]) and not conditions.by_slot:
        return compare_training(evidence, replace(conditions, by_slot=True))
    pairing = evidence.derived(pair_up, base, head)
    if not conditions.parts and may_be_rearranged(base, head, pairing):
        first_step = replace(conditions, budget=1, keeps_values=True)
        starts = evidence.of_all(RunOrder("base", first_step, 1), RunOrder("head", first_step, 1))
        if parts := evidence.of(LayoutOrder(*starts)):
            return compare_training(evidence, replace(conditions, parts=parts))
    return _Comparison(evidence, conditions, base, head).training()


def compare_with_draws(
    evidence: Evidence, conditions: Conditions, *, by_site: bool, only_draws: bool = False
) -> tuple[Training, DrawQueues | None]:
    """Replay the head with the base's random draws. `only_draws` leaves the replay unjudged."""
    base, head = evidence.of_all(RunOrder("base", conditions), RunOrder("head", conditions))
    comparison = _Comparison(
        evidence, conditions, base, head, draws="by site" if by_site else "in order"
    )
    replayed = evidence.of(comparison.replay_order())
    if replayed and not replayed.complete:
        # Tensors are paired by their values, which the base's draws may have exchanged.
        pairing = evidence.derived(pair_as_in, base, head, replayed.follower)
        if set(pairing.tensors) != set(comparison.replay_order().pairing.tensors):
            comparison = replace(comparison, pairing=pairing)
            replayed = evidence.of(comparison.replay_order())
    training = (
        comparison.passed("rounding", "")
        if only_draws
        else comparison.by_replay(comparison.first_difference)
    )
    return training, replayed.draws if replayed else None


@dataclass(frozen=True)
class _Comparison:
    evidence: Evidence
    conditions: Conditions
    base: Trace
    head: Trace
    unseeded: frozenset[object] = frozenset()
    """The base's streams and tensors that differ between its runs while its updates do not."""
    evaluations: tuple[Difference, ...] = ()
    """Differences in evaluations that a replay has found. Their streams are left alone since."""
    against_itself: Replayed | None = None
    draws: Literal["own", "by site", "in order"] = "own"
    pairing: Pairing | None = None
    """For the replay, if not the one that the two traces give."""

    @property
    def _ignored(self) -> frozenset[object]:
        return self.unseeded | {difference.subject for difference in self.evaluations}

    @property
    def _agreement(self) -> Agreement:
        return self.evidence.derived(compare_traces, self.base, self.head, self._ignored)

    @property
    def first_difference(self) -> Difference:
        return (self._agreement.in_training or self._agreement.differences)[0]

    def training(self) -> Training:
        if not self._agreement.differences:
            steps = count(len(self.head.step_times_ns), "optimizer step")
            return self.passed("identical", f"the same bit for bit over {steps}")
        first = self.first_difference
        coarse = coarse_arithmetic(self.base) | coarse_arithmetic(self.head)
        if self.draws != "own" or not (first.conclusive or coarse):
            return self.by_replay(first)
        if not first.conclusive:
            return self._in_float32(first, " and ".join(sorted(coarse)))
        repeats = () if self.against_itself else self._repeats(first, "base", "head")
        return (repeats and self._unless_repeatable(*repeats)) or self._changed(first, self.head)

    @property
    def _noise_floor(self) -> float | None:
        return self.against_itself.meter.largest_error if self.against_itself else None

    def replay_order(self) -> ReplayOrder:
        noise = self._noise_floor
        tolerance = max(tolerance_of([self.base, self.head]), NOISE_HEADROOM * (noise or 0))
        return ReplayOrder(
            self.conditions,
            self.base,
            self.head,
            self.pairing or self._agreement.pairing,
            self._ignored,
            tolerance,
            base_is_noisy=noise is not None,
            draws=self.draws,
        )

    def by_replay(self, first: Difference) -> Training:
        order, noise = self.replay_order(), self._noise_floor
        if (replayed := self.evidence.of(order)) is None:
            doubt = "the sides order their work too differently to run in lockstep"
            training = self._unless_repeatable(*self._repeats(first, "base", "head"))
            return training or self._undecided(first, self.head, doubt)
        if noise is None and (training := self._unless_repeatable_in(replayed, first)):
            return training
        verdict = replay_verdict(self.evidence, order, replayed)
        measured, difference = replace(verdict.replay, noise_floor=noise), verdict.difference
        if difference is None:
            training = self._rounding(first, measured.largest_error, order.tolerance, noise)
            longer = training.evaluates_longer or replayed.meter.evaluates_longer
            training = replace(training, replay=(order, replayed), evaluates_longer=longer)
        elif verdict.doubt:
            training = self._undecided(difference, replayed.follower, verdict.doubt)
        elif difference.kind == "evaluation":
            # Its actions were forced, which would hide it if it does feed training after all.
            placed = replace(difference, before_ns=int(min(difference.time_ns(self.head), 2**63)))
            return replace(self, evaluations=(*self.evaluations, placed)).training()
        elif self.draws == "own" and self._starts_apart(first):
            # A replay sees parameters at their first update, and so the actions before them.
            training = self._changed(first, self.head)
        else:
            training = self._changed(difference, replayed.follower)
        return replace(training, finding=replace(training.finding, replay=measured))

    def _starts_apart(self, first: Difference) -> bool:
        return first.signal == "initial_parameters" and any(
            start_apart(old, new) and self.head.label(new) == first.parameter
            for old, new in self._agreement.pairing.tensors
        )

    def _rounding(
        self, first: Difference, error: float, tolerance: float, noise: float | None
    ) -> Training:
        summary = (
            f"the same but for rounding: largest error {scientific(error)}, "
            f"tolerance {scientific(tolerance)}"
        )
        training = self.passed("rounding", summary)
        warnings = training.finding.warnings
        if noise is not None:
            message = (
                f"the base repeats itself only up to rounding, with a noise floor of "
                f"{scientific(noise)}; a bug under {scientific(tolerance)} a step can hide in that"
            )
            warnings += (CheckWarning("noisy_base", message),)
        divergence, time_ns = self._describe(first, self.head), first.time_ns(self.head)
        finding = replace(
            training.finding, divergence=divergence, time_ns=time_ns, warnings=warnings
        )
        return replace(training, finding=finding)

    def _repeats(self, first: Difference | None, *sides: SideName) -> list[_Repeat]:
        """Further runs of sides: in full, or to a little past the first difference."""
        budget = self.conditions.budget
        if first is not None and self.head.second_stage_ns > first.time_ns(self.head):
            updates = self.head.updates_before(first.time_ns(self.head))
            budget = min(updates + UPDATES_PAST_A_CHANGE, budget)
        shorter = replace(self.conditions, budget=budget)
        traces = self.evidence.of_all(*(RunOrder(side, shorter, repeat=1) for side in sides))
        return [_Repeat(t, t.cut_short and budget < self.conditions.budget) for t in traces]

    def _unless_repeatable_in(self, replayed: Replayed, first: Difference) -> Training | None:
        """The leader was a second run of the base, and the follower in part one of the head."""
        if training := self._unless_repeatable(_Repeat(replayed.leader, not replayed.complete)):
            return training
        if replayed.complete:
            return self._unless_head_repeats(*self._repeats(None, "head"))
        if self.draws != "own":
            return None
        # Forcing can be why the follower strayed, which is no fault of the head.
        strayed = self._compared(self.head, _Repeat(replayed.follower, True), self._ignored)
        if any(d.rank(self.head) <= first.rank(self.head) for d in strayed.differences):
            return self._unless_head_repeats(*self._repeats(first, "head"))
        return None

    def _compared(self, trace: Trace, again: _Repeat, ignored: frozenset[object]) -> Agreement:
        return self.evidence.derived(compare_traces, trace, again.trace, ignored, again.partial)

    def _unless_repeatable(self, base: _Repeat, head: _Repeat | None = None) -> Training | None:
        """None if the sides repeat themselves."""
        own = self._compared(self.base, base, frozenset())
        varying = {difference.subject for difference in own.differences} - self._ignored
        if varying and self.base.from_cache:
            fresh = self.evidence.of(RunOrder("base", self.conditions, uncached=True))
            return replace(self, base=fresh).training()
        if not own.updates_agree:
            return self._with_noisy_base((own.in_training or own.differences)[0], base.trace)
        if varying:
            return replace(self, unseeded=self.unseeded | varying).training()
        return self._unless_head_repeats(head) if head else None

    def _with_noisy_base(self, first: Difference, again: Trace) -> Training:
        """A base is noisy if its replay against itself stays within rounding, and else unseeded."""
        if coarse := coarse_arithmetic(self.base):
            if not self.conditions.in_float32 and not first.conclusive:
                return self._in_float32(first, " and ".join(sorted(coarse)))
        elif not first.conclusive and first.signal != "initial_parameters":
            itself = self.evidence.derived(pair_up, self.base, self.base)
            evaluating = (
                s for s in self.base.streams.values() if s not in self.base.training_environments
            )
            ignored, tolerance = frozenset(s.id for s in evaluating), tolerance_of([self.base])
            order = ReplayOrder(
                self.conditions, self.base, self.base, itself, ignored, tolerance, True, "base"
            )
            replayed = self.evidence.of(order)
            if replayed and replay_verdict(self.evidence, order, replayed).difference is None:
                return replace(self, against_itself=replayed).training()
        training = self._found("inconclusive", first, again)
        assert training.finding.divergence is not None
        where = f"{first.signal} at {training.finding.divergence.where}"
        cause = diagnostics.unrepeatable_cause(first, self.base, again)
        finding = replace(
            training.finding,
            summary=f"the base does not repeat itself: two runs of it differ in {where}",
            advice="Seed the base and check again, or judge over seeds with `--require no-worse`.",
            time_ns=None,
            warnings=(CheckWarning("base_not_repeatable", cause),),
        )
        return replace(training, finding=finding)

    def _unless_head_repeats(self, head: _Repeat) -> Training | None:
        own = self._compared(self.head, head, self._ignored)
        if own.updates_agree:
            return None
        first = (own.in_training or own.differences)[0]
        training = self._changed(first, head.trace)
        where = training.finding.summary
        cause = diagnostics.unrepeatable_cause(first, self.head, head.trace)
        finding = replace(
            training.finding,
            summary=f"the head does not repeat itself, and the base does: {where}",
            warnings=(CheckWarning("head_not_repeatable", cause),),
        )
        return replace(training, finding=finding)

    def _in_float32(self, first: Difference, dtypes: str) -> Training:
        """Rounding in half precision is as large as a bug, so compare again in float32."""
        undecided = self._undecided(first, self.head, f"in {dtypes}, rounding is as large as a bug")
        advice = "Train in float32 on both sides for the check."
        undecided = replace(undecided, finding=replace(undecided.finding, advice=advice))
        if self.conditions.in_float32:
            return undecided
        try:
            training = compare_training(self.evidence, replace(self.conditions, in_float32=True))
        except SideError:  # The trainer insists on half precision.
            return undecided
        finding = training.finding
        if finding.passes and coarse_arithmetic(self.base) != coarse_arithmetic(self.head):
            summary = f"the same in float32, but only one side computes in {dtypes}"
            advice = "Judge what that costs with `--require no-worse`."
            return replace(
                undecided, finding=replace(undecided.finding, summary=summary, advice=advice)
            )
        if finding.verdict == "identical":
            summary = f"the same bit for bit in float32; only rounding in {dtypes} differs"
            finding = replace(finding, verdict="rounding", summary=summary)
        message = (
            f"judged by running both sides in float32: a fault that needs {dtypes} is not seen"
        )
        warnings = (*finding.warnings, CheckWarning("replayed_in_float32", message))
        return replace(training, finding=replace(finding, warnings=warnings))

    def passed(self, verdict: Verdict, summary: str) -> Training:
        agreement = self._agreement
        warnings = list(diagnostics.unpaired_environments(self.base, self.head, agreement.pairing))
        things: list[Stream | Tensor] = [*self.base.streams.values(), *self.base.tensors.values()]
        if names := sorted(thing.name for thing in things if thing.id in self.unseeded):
            message = "left out, as they differ between runs of the base while its updates do not"
            warnings.append(CheckWarning("not_compared", f"{message}: {listed(names)}"))
        return Training(
            Finding(verdict, summary, self.base, self.head, warnings=tuple(warnings)),
            self.conditions,
            self._describe(self.evaluations[0], self.head) if self.evaluations else None,
            agreement.evaluates_longer,
            bool(self.unseeded),
            against_itself=self.against_itself,
        )

    def _describe(self, difference: Difference, trace: Trace) -> Divergence:
        paired = {new for _, new in self._agreement.pairing.streams}
        envs_paired = paired.issuperset(self.head.training_environments)
        return describe(difference, trace, self.head, self.conditions.seed, envs_paired=envs_paired)

    def _found(self, verdict: Verdict, difference: Difference, trace: Trace) -> Training:
        divergence = self._describe(difference, trace)
        summary = f"first difference at {divergence.where}, seed {divergence.seed}"
        time_ns = difference.time_ns(self.head)
        finding = Finding(verdict, summary, self.base, self.head, "", divergence, time_ns)
        return Training(finding, self.conditions)

    def _changed(self, difference: Difference, trace: Trace) -> Training:
        training = self._found("changed", difference, trace)
        # Seeds run only the first command, so they say nothing about a resume.
        on_resume = self.conditions.from_files or (
            self.conditions.resumes and is_in_second_stage(difference, trace)
        )
        finding = replace(
            training.finding, differences=("training",), seeds_may_settle=not on_resume
        )
        return replace(training, finding=finding)

    def _undecided(self, difference: Difference, trace: Trace, doubt: str) -> Training:
        training = self._found("inconclusive", difference, trace)
        finding = replace(
            training.finding,
            summary=f"rounding and a change cannot be told apart: {doubt}",
            advice="Check a smaller model or run, or judge over seeds with `--require no-worse`.",
        )
        return replace(training, finding=finding)
