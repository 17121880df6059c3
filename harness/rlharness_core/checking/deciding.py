"""The verdict for one seed, as a pure function of the evidence."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import NamedTuple

from rlharness_core.checking import diagnostics
from rlharness_core.checking.difference import Difference, describe
from rlharness_core.checking.digests import Agreement, compare_traces
from rlharness_core.checking.evidence import Conditions, Evidence, RunOrder, SideError, SideName
from rlharness_core.checking.replay.orders import UPDATES_PAST_A_CHANGE, ReplayOrder
from rlharness_core.checking.replay.verdict import replay_verdict
from rlharness_core.checking.result import CheckWarning, Divergence, Replay
from rlharness_core.checking.tolerances import half_precision
from rlharness_core.checking.trace import Stream, Tensor, Trace
from rlharness_core.records.text import count, scientific
from rlharness_core.records.verdicts import Verdict


@dataclass(frozen=True)
class Finding:
    """What one seed showed."""

    verdict: Verdict
    summary: str
    base: Trace
    head: Trace
    advice: str = ""
    divergence: Divergence | None = None
    time_ns: float | None = None
    """Of the divergence, in `head`."""
    replay: Replay | None = None
    warnings: tuple[CheckWarning, ...] = ()


class _Repeat(NamedTuple):
    trace: Trace
    partial: bool
    """Whether it was stopped on purpose, before the first run's end."""


def decide(evidence: Evidence, conditions: Conditions) -> Finding:
    base, head = evidence.of_all(RunOrder("base", conditions), RunOrder("head", conditions))
    if not base.trained and not head.trained:
        raise SideError("no parameter had a gradient at any optimizer step")
    return _Comparison(evidence, conditions, base, head).finding()


@dataclass(frozen=True)
class _Comparison:
    evidence: Evidence
    conditions: Conditions
    base: Trace
    head: Trace
    ignored: frozenset[object] = frozenset()

    def finding(self) -> Finding:
        agreement = self.evidence.derived(compare_traces, self.base, self.head, self.ignored)
        if not agreement.differences:
            steps = count(len(self.head.step_times_ns), "optimizer step")
            return self._passed("identical", f"the same bit for bit over {steps}", agreement)
        first = agreement.differences[0]
        coarse = self.base.autocast | self.head.autocast
        coarse |= half_precision(self.base) | half_precision(self.head)
        if not first.conclusive and not coarse:
            return self._replay(agreement)
        if finding := self._unrepeatable(*self._repeat(first, "base", "head")):
            return finding
        if first.conclusive:
            return self._found("changed", first, self.head)
        return self._in_float32(first, " and ".join(sorted(coarse)))

    def _replay(self, agreement: Agreement) -> Finding:
        first = agreement.differences[0]
        order = ReplayOrder(self.conditions, self.base, self.head, agreement.pairing, self.ignored)
        if (replayed := self.evidence.of(order)) is None:
            doubt = "the sides order their work too differently to run in lockstep"
            finding = self._unrepeatable(*self._repeat(first, "base", "head"))
            return finding or self._undecided(first, self.head, doubt)
        head_again = None
        if replayed.complete:
            (head_again,) = self._repeat(None, "head")
        else:
            # The follower was a second head, so a third run is needed only if it strayed. Forcing
            # can be why it did, which is no fault of the head.
            strayed = compare_traces(self.head, replayed.follower, self.ignored, partial=True)
            if any(d.rank(self.head) <= first.rank(self.head) for d in strayed.differences):
                (head_again,) = self._repeat(first, "head")
        leader = _Repeat(replayed.leader, not replayed.complete)
        if finding := self._unrepeatable(leader, head_again):
            return finding
        verdict = replay_verdict(self.evidence, order, replayed)
        if verdict.difference is None:
            error = scientific(verdict.replay.largest_error)
            tolerance = scientific(verdict.replay.tolerance)
            summary = f"the same but for rounding: largest error {error}, tolerance {tolerance}"
            finding = self._passed("rounding", summary, agreement)
            finding = replace(finding, divergence=describe(first, self.head, self.conditions.seed))
            finding = replace(finding, time_ns=first.time_ns(self.head))
        elif verdict.doubt:
            finding = self._undecided(verdict.difference, replayed.follower, verdict.doubt)
        else:
            finding = self._found("changed", verdict.difference, replayed.follower)
        return replace(finding, replay=verdict.replay)

    def _repeat(self, first: Difference | None, *sides: SideName) -> list[_Repeat]:
        """Further runs of sides: in full, or to a little past the first difference."""
        budget = self.conditions.budget
        if first is not None:
            steps = self.head.optimizer_steps_before(first.time_ns(self.head))
            updates = (bisect_right(tensor.optimizer_steps, steps) for tensor in self.head.trained)
            budget = min(max(updates, default=0) + UPDATES_PAST_A_CHANGE, budget)
        shorter = replace(self.conditions, budget=budget)
        traces = self.evidence.of_all(*(RunOrder(side, shorter, repeat=1) for side in sides))
        return [_Repeat(t, t.cut_short and budget < self.conditions.budget) for t in traces]

    def _unrepeatable(self, base: _Repeat, head: _Repeat | None) -> Finding | None:
        """None if the sides repeat themselves."""
        own = compare_traces(self.base, base.trace, partial=base.partial)
        noise = {difference.subject for difference in own.differences} - self.ignored
        if noise and self.base.from_cache:
            fresh = self.evidence.of(RunOrder("base", self.conditions, uncached=True))
            return replace(self, base=fresh).finding()
        if not own.updates_agree:
            cause = diagnostics.unrepeatable_cause(own.differences[0], self.base, base.trace)
            finding = self._found("inconclusive", own.differences[0], base.trace)
            assert finding.divergence is not None
            where = f"{finding.divergence.signal} at {finding.divergence.where}"
            summary = f"the base does not repeat itself: two runs of it differ in {where}"
            warning = CheckWarning("base_not_repeatable", cause)
            advice = "Seed the base and check again, or judge over seeds with `--require no-worse`."
            return replace(
                finding, summary=summary, advice=advice, time_ns=None, warnings=(warning,)
            )
        if noise:  # It differs from run to run while every update repeats, so it feeds none.
            return replace(self, ignored=self.ignored | noise).finding()
        if head is None:
            return None
        heads = compare_traces(self.head, head.trace, self.ignored, partial=head.partial)
        if not heads.updates_agree:
            cause = diagnostics.unrepeatable_cause(heads.differences[0], self.head, head.trace)
            finding = self._found("changed", heads.differences[0], head.trace)
            summary = f"the head does not repeat itself, and the base does: {finding.summary}"
            warning = CheckWarning("head_not_repeatable", cause)
            time_ns = heads.differences[0].time_ns(self.head)
            return replace(finding, summary=summary, time_ns=time_ns, warnings=(warning,))
        return None

    def _in_float32(self, first: Difference, dtypes: str) -> Finding:
        """Check again without autocast, if that is the only half precision and both use it."""
        stored_coarse = half_precision(self.base) or half_precision(self.head)
        if stored_coarse or self.base.autocast != self.head.autocast or self.conditions.in_float32:
            doubt = f"in {dtypes}, rounding is as large as a bug"
            finding = self._undecided(first, self.head, doubt)
            return replace(finding, advice="Train in float32 on both sides for the check.")
        finding = decide(self.evidence, replace(self.conditions, in_float32=True))
        message = f"judged in float32 with autocast off: a fault that needs {dtypes} is not seen"
        warnings = (*finding.warnings, CheckWarning("replayed_in_float32", message))
        if finding.verdict == "identical":
            summary = f"the same bit for bit in float32; only rounding in {dtypes} differs"
            finding = replace(finding, verdict="rounding", summary=summary)
        return replace(finding, warnings=warnings)

    def _passed(self, verdict: Verdict, summary: str, agreement: Agreement) -> Finding:
        warnings = list(diagnostics.beside_training(self.base, self.head, agreement))
        things: list[tuple[object, Stream | Tensor]] = [
            *self.base.streams.items(),
            *self.base.tensors.items(),
        ]
        if names := [thing.name for key, thing in things if key in self.ignored]:
            message = "left out, as they differ between runs of the base while its updates do not"
            warnings.append(CheckWarning("not_compared", f"{message}: {', '.join(sorted(names))}"))
        return Finding(verdict, summary, self.base, self.head, warnings=tuple(warnings))

    def _found(self, verdict: Verdict, difference: Difference, trace: Trace) -> Finding:
        divergence = describe(difference, trace, self.conditions.seed)
        summary = f"first difference at {divergence.where}, seed {divergence.seed}"
        time_ns = difference.time_ns(self.head)
        return Finding(verdict, summary, self.base, self.head, "", divergence, time_ns)

    def _undecided(self, difference: Difference, trace: Trace, doubt: str) -> Finding:
        return replace(
            self._found("inconclusive", difference, trace),
            summary=f"rounding and a change cannot be told apart: {doubt}",
            advice="Check a smaller model or run, or judge over seeds with `--require no-worse`.",
        )
