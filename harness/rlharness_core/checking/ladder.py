"""For one seed, climb from digests to a replay, only as far as the verdict needs."""

from bisect import bisect_right
from dataclasses import replace
from typing import NamedTuple

from rlharness_core.checking import diagnostics
from rlharness_core.checking.bench import Bench, SideError
from rlharness_core.checking.cache import TraceCache, cache_key
from rlharness_core.checking.difference import Difference, describe
from rlharness_core.checking.digests import Agreement, compare_traces
from rlharness_core.checking.finding import Finding
from rlharness_core.checking.leaks import exported
from rlharness_core.checking.replay.replaying import (
    UPDATES_PAST_A_CHANGE,
    OutOfStepError,
    replay,
    rule,
)
from rlharness_core.checking.result import CheckWarning
from rlharness_core.checking.sides import Side
from rlharness_core.checking.tolerances import half_precision
from rlharness_core.checking.trace import Stream, Tensor, Trace
from rlharness_core.records.progress import note
from rlharness_core.records.text import count, scientific
from rlharness_core.records.verdicts import Verdict
from rlharness_core.sources.git import git


class _Repeat(NamedTuple):
    trace: Trace
    partial: bool
    """Whether it was stopped on purpose, before the first run's end."""


class Ladder:
    """Runs both sides when it is made. `base` and `head` are their traces."""

    def __init__(self, bench: Bench, cache: TraceCache | None) -> None:
        self._bench, self._cache = bench, cache
        self._ignored: set[object] = set()
        self._key = self._cache_key()
        cached = cache.load(self._key, bench.new_folder("cached")) if cache else None
        self._from_cache = cached is not None
        orders = [(bench.head, {"lines": bench.changes.head_lines()})]
        if cached is None:
            orders.insert(0, (bench.base, {"lines": bench.changes.base_lines()}))
        running = "the head (the base is cached)" if cached else "both sides"
        note(f"seed {bench.seed}: running {running}")
        traces = [bench.trace_of(run) for run in bench.run_all(*orders)]
        self.base, self.head = cached or traces[0], traces[-1]
        if not self.base.trained and not self.head.trained:
            raise SideError("no parameter had a gradient at any optimizer step")

    def _cache_key(self) -> str:
        bench, side = self._bench, self._bench.base
        content = git(bench.repository, "rev-parse", f"{side.commit}^{{tree}}")
        run = (bench.command(side), side.folder, side.source_roots, side.python, bench.budget)
        probe = (
            bench.request.max_episode_steps,
            bench.without_autocast,
            bench.changes.base_lines(),
        )
        return cache_key(content, run, probe, bench.request.with_ignored)

    def climb(self) -> Finding:
        finding = self._judge()
        if self._cache and finding.verdict != "inconclusive" and not self._from_cache:
            self._cache.save(self._key, self.base)
        return finding

    def _judge(self) -> Finding:
        agreement = compare_traces(self.base, self.head, self._ignored)
        if not agreement.differences:
            self._refuse_if_nothing_was_compared()
            steps = count(len(self.head.step_moments), "optimizer step")
            return self._passed("identical", f"the same bit for bit over {steps}", agreement)
        first = agreement.differences[0]
        coarse = self.base.autocast | self.head.autocast
        coarse |= half_precision(self.base) | half_precision(self.head)
        if first.conclusive or coarse:
            finding = self._run_again(first)
            if finding is None and not first.conclusive:
                return self._in_float32(first, " and ".join(sorted(coarse)))
            return finding or self._found("changed", first, self.head)
        note(f"the traces differ in {first.signal}; replaying the head against the base")
        try:
            return self._replay(agreement)
        except OutOfStepError:
            doubt = "the sides order their work too differently to run in lockstep"
            return self._run_again(first) or self._undecided(first, self.head, doubt)

    def _replay(self, agreement: Agreement) -> Finding:
        bench, first = self._bench, agreement.differences[0]
        replayed = replay(bench, self.base, self.head, agreement.pairing, self._ignored)
        head_again = None
        if replayed.complete:
            (head_again,) = self._repeat(None, bench.head)
        else:
            # The follower was a second head, so a third run is needed only if it strayed. Forcing
            # can be why it did, which is no fault of the head.
            strayed = compare_traces(self.head, replayed.follower, self._ignored, partial=True)
            if any(d.rank(self.head) <= first.rank(self.head) for d in strayed.differences):
                (head_again,) = self._repeat(first, bench.head)
        finding = self._unrepeatable(_Repeat(replayed.leader, not replayed.complete), head_again)
        if finding is not None:
            return finding
        ruling = rule(bench, self.base, agreement.pairing, replayed)
        if ruling.difference is None:
            error, tolerance = map(
                scientific, (ruling.replay.largest_error, ruling.replay.tolerance)
            )
            summary = f"the same but for rounding: largest error {error}, tolerance {tolerance}"
            finding = self._passed("rounding", summary, agreement)
            finding = replace(finding, divergence=describe(first, self.head, bench.seed))
            finding = replace(finding, moment=first.moment(self.head))
        elif ruling.verdict == "changed":
            finding = self._found("changed", ruling.difference, replayed.follower)
        else:
            finding = self._undecided(ruling.difference, replayed.follower, ruling.doubt)
        return replace(finding, replay=ruling.replay)

    def _repeat(self, first: Difference | None, *sides: Side) -> list[_Repeat]:
        """Run sides again: in full, or to a little past the first difference."""
        bench, budget = self._bench, self._bench.budget
        if first is not None:
            steps = self.head.optimizer_steps_before(first.moment(self.head))
            updates = (bisect_right(tensor.optimizer_steps, steps) for tensor in self.head.trained)
            budget = min(max(updates, default=0) + UPDATES_PAST_A_CHANGE, budget)
        note(
            f"running the {' and the '.join(side.label for side in sides)} again, to see it repeat"
        )
        traces = map(bench.trace_of, bench.run_all(*((side, {"budget": budget}) for side in sides)))
        return [_Repeat(trace, trace.cut_short and budget < bench.budget) for trace in traces]

    def _run_again(self, first: Difference) -> Finding | None:
        return self._unrepeatable(*self._repeat(first, self._bench.base, self._bench.head))

    def _unrepeatable(self, base: _Repeat, head: _Repeat | None) -> Finding | None:
        """None if the sides repeat themselves."""
        bench = self._bench
        own = compare_traces(self.base, base.trace, partial=base.partial)
        noise = {difference.subject for difference in own.differences} - self._ignored
        if noise and self._from_cache and self._cache:
            self._cache.forget(self._key)
            self._from_cache = False
            (run,) = bench.run_all((bench.base, {"lines": bench.changes.base_lines()}))
            self.base = bench.trace_of(run)
            return self._judge()
        if not own.updates_agree:
            cause = diagnostics.unrepeatable_cause(own.differences[0], self.base, base.trace)
            finding = self._found("inconclusive", own.differences[0], base.trace)
            assert finding.divergence is not None
            where = f"{finding.divergence.signal} at {finding.divergence.where}"
            summary = f"the base does not repeat itself: two runs of it differ in {where}"
            warning = CheckWarning("base_not_repeatable", cause)
            advice = "Seed the base and check again, or judge over seeds with `--require no-worse`."
            return replace(
                finding, summary=summary, advice=advice, moment=None, warnings=(warning,)
            )
        if noise:  # It differs from run to run while every update repeats, so it feeds none.
            self._ignored |= noise
            return self._judge()
        if head is None:
            return None
        heads = compare_traces(self.head, head.trace, self._ignored, partial=head.partial)
        if not heads.updates_agree:
            cause = diagnostics.unrepeatable_cause(heads.differences[0], self.head, head.trace)
            finding = self._found("changed", heads.differences[0], head.trace)
            summary = f"the head does not repeat itself, and the base does: {finding.summary}"
            warning = CheckWarning("head_not_repeatable", cause)
            moment = heads.differences[0].moment(self.head)
            return replace(finding, summary=summary, moment=moment, warnings=(warning,))
        return None

    def _in_float32(self, first: Difference, dtypes: str) -> Finding:
        """Check again without autocast, if that is the only half precision and both use it."""
        stored_coarse = half_precision(self.base) or half_precision(self.head)
        if (
            stored_coarse
            or self.base.autocast != self.head.autocast
            or self._bench.without_autocast
        ):
            doubt = f"in {dtypes}, rounding is as large as a bug"
            finding = self._undecided(first, self.head, doubt)
            return replace(finding, advice="Train in float32 on both sides for the check.")
        note(f"in {dtypes}, rounding is as large as a bug; checking again without autocast")
        ladder = Ladder(replace(self._bench, without_autocast=True), self._cache)
        finding = ladder.climb()
        self.base, self.head = ladder.base, ladder.head
        message = f"judged in float32 with autocast off: a fault that needs {dtypes} is not seen"
        warnings = (*finding.warnings, CheckWarning("replayed_in_float32", message))
        if finding.verdict == "identical":
            summary = f"the same bit for bit in float32; only rounding in {dtypes} differs"
            finding = replace(finding, verdict="rounding", summary=summary)
        return replace(finding, warnings=warnings)

    def _refuse_if_nothing_was_compared(self) -> None:
        bench, traces = self._bench, (self.base, self.head)
        used = set().union(*(exported(t.ran) | (t.read & bench.changes.paths) for t in traces))
        same_run = bench.command(bench.base) == bench.command(bench.head)
        if not used and same_run and self.base.python == self.head.python:
            raise SideError(
                "nothing was compared: no code of this repository ran, and both sides have "
                "the same settings and interpreter",
                "Run the check in the trainer's repository. If its package lies in an unusual "
                "folder, name that with `--source-root`.",
            )

    def _passed(self, verdict: Verdict, summary: str, agreement: Agreement) -> Finding:
        warnings = list(diagnostics.beside_training(self.base, self.head, agreement))
        things: list[tuple[object, Stream | Tensor]] = [
            *self.base.streams.items(),
            *self.base.tensors.items(),
        ]
        names = [thing.name for key, thing in things if key in self._ignored]
        if names:
            message = "left out, as they differ between runs of the base while its updates do not"
            warnings.append(CheckWarning("not_compared", f"{message}: {', '.join(sorted(names))}"))
        return Finding(verdict, summary, warnings=tuple(warnings))

    def _found(self, verdict: Verdict, difference: Difference, trace: Trace) -> Finding:
        divergence = describe(difference, trace, self._bench.seed)
        summary = f"first difference at {divergence.where}, seed {divergence.seed}"
        return Finding(verdict, summary, divergence=divergence, moment=difference.moment(self.head))

    def _undecided(self, difference: Difference, trace: Trace, doubt: str) -> Finding:
        finding = self._found("inconclusive", difference, trace)
        return replace(
            finding,
            summary=f"rounding and a change cannot be told apart: {doubt}",
            advice="Check a smaller model or run, or judge over seeds with `--require no-worse`.",
        )
