"""Decide from a replay's errors between rounding and a change."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rlharness_core.checking.difference import Difference
from rlharness_core.checking.digests import structural_differences
from rlharness_core.checking.evidence import Evidence
from rlharness_core.checking.pairing import pair_up
from rlharness_core.checking.replay.flips import Outlier, more_than_chance
from rlharness_core.checking.replay.orders import JitterOrder, Replayed, ReplayOrder
from rlharness_core.checking.result import Replay
from rlharness_core.checking.trace import Trace

BLATANT_ERROR = 0.05
"""Rounding may cause one error this large, but not several in a row."""
MOST_JITTERS = 3


@dataclass(frozen=True)
class ReplayVerdict:
    replay: Replay
    difference: Difference | None = None
    """The first in training, or else in an evaluation. None if there is only rounding."""
    doubt: str = ""
    """Why the difference may yet be rounding."""


def replay_verdict(evidence: Evidence, order: ReplayOrder, replayed: Replayed) -> ReplayVerdict:
    """No value over the tolerance passes unless jitter shows that rounding caused it."""
    meter, outliers = replayed.meter, replayed.meter.outliers
    plain = [o for o in outliers if not o.is_faint and o.difference.kind == "training"]
    errors = {signal: tuple(sorted(points.items())) for signal, points in meter.errors.items()}
    summary = Replay(meter.tolerance, meter.largest_error, errors)

    def found(difference: Difference, doubt: str = "") -> ReplayVerdict:
        sizes = [meter.largest_error, difference.size or 0.0, *(o.size for o in plain)]
        return ReplayVerdict(replace(summary, largest_error=max(sizes)), difference, doubt)

    missing = _missing(order, replayed)
    if certain := meter.certain or next((d for d in missing if d.kind == "training"), None):
        earlier = _first_unlike_a_flip(plain)
        if earlier is None and meter.drifted:
            doubt = "rounding errors grew inside the environment, whose state a replay cannot set"
            return found(certain, doubt)
        return found(earlier or certain)
    if (
        meter.overwhelmed
        and statistics.median(o.size for o in plain[-4:] or outliers) > BLATANT_ERROR
    ):
        return found(_first_unlike_a_flip(plain) or outliers[-1].difference)
    remaining, confirmed = _after_jitter(evidence, order, replayed)
    if confirmed is not None:
        return found(confirmed.difference)
    if remaining:
        return found(remaining[0].difference, "jitter neither removes nor repeats the difference")
    if not replayed.complete:
        return found(outliers[0].difference, "values flip on thresholds at nearly every step")
    if meter.first_other_draw and not meter.in_evaluation and not outliers:
        return found(meter.first_other_draw)
    if in_evaluation := [*meter.in_evaluation, *missing]:
        return found(in_evaluation[0])
    flips = (outlier.difference for outlier in outliers if not outlier.is_faint)
    steps = {_optimizer_step(difference, replayed.follower) for difference in flips}
    return ReplayVerdict(replace(summary, explained_steps=tuple(sorted(steps))))


def _missing(order: ReplayOrder, replayed: Replayed) -> list[Difference]:
    """What only one run of a complete replay has."""
    if not replayed.complete:
        return []
    traces = replayed.leader, replayed.follower
    found = structural_differences(*traces, pair_up(*traces))
    kept = (difference for difference in found if difference.subject not in replayed.meter.released)
    return sorted(kept, key=lambda difference: difference.rank(replayed.follower))


def _after_jitter(
    evidence: Evidence, order: ReplayOrder, replayed: Replayed
) -> tuple[list[Outlier], Outlier | None]:
    """The outliers that stay unexplained, and the first that is shown to be no rounding."""
    remaining = outliers = replayed.meter.outliers
    for jitters in range(1, MOST_JITTERS + 1):
        if not remaining:
            break
        jittered = evidence.of(JitterOrder(order, replayed, tuple(remaining), jitters))
        remaining, head = jittered.comparison.remaining(), jittered.head
        repeated = [
            outlier
            for outlier in jittered.comparison.repeated()
            # A gradient's rounding comes back as a bug does, if jitter had moved nothing yet.
            if outlier.difference.time_ns(head) > head.jittered_ns or outlier.difference.stream
            if not outlier.is_faint or outlier.pattern.is_telling or jitters == MOST_JITTERS
        ]
        if repeated and more_than_chance(len(repeated), len(outliers), jitters):
            return remaining, min(repeated, key=lambda o: o.difference.kind != "training")
    return remaining, None


def _optimizer_step(difference: Difference, trace: Trace) -> int:
    return difference.optimizer_step or trace.optimizer_steps_before(difference.time_ns(trace))


def _first_unlike_a_flip(outliers: Sequence[Outlier]) -> Difference | None:
    """Where a change is certain, where it began: a lone small spike before it is passed over."""
    for outlier, following in zip(outliers, [*outliers[1:], None], strict=False):
        close = following is not None and 0 <= following.worst[2] - outlier.worst[2] <= 3
        if close or outlier.size > BLATANT_ERROR:
            return outlier.difference
    return None
