"""What stands between two runs that agree and a pass: gaps in the record, and chance agreement."""

import math
from dataclasses import replace

from rlharness_core.checking.deciding.finding import Finding, Question
from rlharness_core.checking.difference import describe
from rlharness_core.checking.digests import compare_traces
from rlharness_core.checking.evidence import Conditions, Evidence, RunOrder
from rlharness_core.checking.replay.orders import UPDATES_PAST_A_CHANGE
from rlharness_core.checking.result import CheckWarning
from rlharness_core.checking.trace import Trace
from rlharness_core.records.text import number

HASH_SEEDS = 8
"""A set of two keeps its order under half of all hash seeds, and so under 8 once in 256 times."""
SLOWER_FACTOR = 2.0
_LEAST_SLOWDOWN_SECONDS = 0.2


def gap(finding: Finding, summary: str, advice: str) -> Finding:
    """Something was not seen, so the agreement of the rest is no pass."""
    return replace(
        finding,
        verdict="inconclusive",
        summary=summary,
        advice=advice,
        divergence=None,
        seeds_may_settle=False,
    )


def without_gaps(finding: Finding, conditions: Conditions) -> Finding:
    head = finding.head
    if conditions.resumes and head.cut_short and head.second_stage_ns == math.inf:
        summary = "the first command was stopped at the budget, so `--then` never ran"
        return gap(finding, summary, "Have it stop sooner, or raise `--optimizer-steps`.")
    for side, trace in (("head", finding.head), ("base", finding.base)):
        if trace.unprobed:
            return gap(
                finding,
                f"the {side} used torch in a process without the probe: {trace.unprobed[0]:.200}",
                "Start Python without -I, -E or -S, and pass on the environment variables.",
            )
        if unreadable := [tensor for tensor in trace.tensors.values() if not tensor.readable]:
            return gap(
                finding,
                f"the values of {trace.label(unreadable[0])} cannot be read",
                "Give its tensor class a `__tensor_flatten__`, or check with plain tensors.",
            )
        if trace.idle_optimizers:
            summary = f"an optimizer of the {side} had not taken a step when the run was stopped"
            return gap(finding, summary, "Raise `--optimizer-steps`, or shorten the warm-up.")
    return finding


def for_other_seed(other: Finding, seed: int) -> Finding:
    """The sides agree for one seed and not for the next."""
    if other.verdict == "inconclusive":
        return other
    message = (
        "the sides agree for the first seed only; does the head still use its seed everywhere?"
    )
    kinds = tuple("training" if kind == "draws" else kind for kind in other.differences)
    warnings = (*other.warnings, CheckWarning("seed_ignored", message))
    summary = (
        other.summary
        if "draws" not in other.differences
        else f"with seed {seed}, the random draws differ"
    )
    return replace(
        other,
        verdict="changed",
        summary=summary,
        advice="",
        allowed=(),
        differences=kinds,
        warnings=warnings,
        seeds_may_settle=False,
    )


def under_other_hash_seeds(
    evidence: Evidence, conditions: Conditions, question: Question, finding: Finding
) -> Finding:
    """Every run has the same hash seed, which hides an order that would vary without it."""
    first_base, first_head = evidence.of_all(
        RunOrder("base", conditions), RunOrder("head", conditions)
    )
    times_ns = [
        first_head.lines[place] for place in question.set_lines if place in first_head.lines
    ]
    if not times_ns or (finding.replay and finding.replay.noise_floor is not None):
        return finding
    budget = min(
        first_head.updates_before(max(times_ns)) + UPDATES_PAST_A_CHANGE, conditions.budget
    )
    shorter = replace(conditions, budget=budget)
    for hash_seed in range(1, HASH_SEEDS + 1, 2):
        orders = [RunOrder("head", shorter, 1, hash_seed=hash_seed + at) for at in range(2)]
        for order, head in zip(orders, evidence.of_all(*orders), strict=True):
            own = evidence.derived(compare_traces, first_head, head, frozenset(), True)
            if own.updates_agree:
                continue
            base = evidence.of(replace(order, side="base"))
            if not evidence.derived(
                compare_traces, first_base, base, frozenset(), True
            ).updates_agree:
                return finding
            first = (own.in_training or own.differences)[0]
            divergence = describe(first, head, first_head, conditions.seed, envs_paired=True)
            message = (
                f"with PYTHONHASHSEED={order.hash_seed} it differs; sort the set that it walks"
            )
            return replace(
                finding,
                verdict="changed",
                summary=f"only the head depends on hash order, from {divergence.where} on",
                divergence=divergence,
                time_ns=max(times_ns) + 1,
                differences=("training",),
                warnings=(CheckWarning("head_not_repeatable", message),),
                seeds_may_settle=False,
            )
    return finding


def with_speed(evidence: Evidence, conditions: Conditions, finding: Finding) -> Finding:
    """Warn of a slower head, if a second pair of runs, side by side and untraced, agrees."""
    if not _slowdown(finding.base, finding.head):
        return finding
    again = evidence.of_all(RunOrder("base", conditions, repeat=2), RunOrder("head", conditions, 2))
    if not (factor := min(_slowdown(finding.base, finding.head), _slowdown(*again))):
        return finding
    message = f"the head's training takes {number(round(factor, 1))} times as long as the base's"
    return replace(finding, warnings=(*finding.warnings, CheckWarning("slower", message)))


def _slowdown(base: Trace, head: Trace) -> float:
    """The ratio of the times from the first optimizer step to the last, or 0 if it is small."""
    if (
        base.second_stage_ns < math.inf
        or head.second_stage_ns < math.inf
        or base.ranks != head.ranks
    ):
        return 0.0
    before, after = ((t.step_times_ns[-1] - t.step_times_ns[0]) / 1e9 for t in (base, head))
    much = after > max(SLOWER_FACTOR * before, before + _LEAST_SLOWDOWN_SECONDS)
    return after / before if much and before else 0.0
