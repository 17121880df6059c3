"""Decide from a replay's errors between rounding and a change."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rlharness_core.checking.difference import Difference
from rlharness_core.checking.digests import structural_differences
from rlharness_core.checking.evidence import Evidence
from rlharness_core.checking.pairing import pair_up
from rlharness_core.checking.replay.flips import more_than_chance
from rlharness_core.checking.replay.meter import Outlier
from rlharness_core.checking.replay.orders import JitterOrder, Replayed, ReplayOrder
from rlharness_core.checking.result import Replay
from rlharness_core.checking.trace import Trace

BLATANT_ERROR = 0.05
"""Flips of this size do not come in a row."""
MOST_JITTERS = 3


@dataclass(frozen=True)
class ReplayVerdict:
    replay: Replay
    difference: Difference | None = None
    """None if the sides differ by rounding only."""
    doubt: str = ""
    """Why the difference may yet be rounding."""


def replay_verdict(evidence: Evidence, order: ReplayOrder, replayed: Replayed) -> ReplayVerdict:
    """The verdict of a replay. No step over the tolerance passes unless jitter explains it."""
    meter, outliers = replayed.meter, replayed.meter.outliers
    errors = {signal: tuple(sorted(points.items())) for signal, points in meter.errors.items()}
    summary = Replay(meter.tolerance, meter.largest_error, errors)
    certain = meter.certain
    if certain is None and replayed.complete:
        traces = replayed.leader, replayed.follower
        missing = structural_differences(*traces, pair_up(*traces))
        certain = min(missing, key=lambda d: d.rank(replayed.follower), default=None)

    def ruling(difference: Difference, doubt: str = "") -> ReplayVerdict:
        sizes = [meter.largest_error, difference.size or 0.0, *(s.size for s in outliers)]
        measured = replace(summary, largest_error=max(sizes))
        return ReplayVerdict(measured, difference, doubt)

    if certain is not None:
        earlier = _first_unlike_a_flip(outliers)
        if earlier is None and meter.drifted:
            return ruling(
                certain, "rounding inside the environment grew, and cannot be forced back"
            )
        return ruling(earlier or certain)
    if meter.overwhelmed and statistics.median(s.size for s in outliers[-4:]) > BLATANT_ERROR:
        return ruling(_first_unlike_a_flip(outliers) or outliers[-1].difference)
    remaining = list(outliers)
    for jitters in range(1, MOST_JITTERS + 1):
        if not remaining:
            break
        comparison = evidence.of(JitterOrder(order, replayed, tuple(remaining), jitters))
        repeated, remaining = comparison.repeated(), comparison.remaining()
        if repeated and more_than_chance(len(repeated), len(outliers), jitters):
            return ruling(repeated[0].difference)
    if remaining:
        return ruling(remaining[0].difference, "jitter neither removes nor repeats the difference")
    if not replayed.complete:
        return ruling(outliers[0].difference, "values flip on thresholds at nearly every step")
    steps = {_optimizer_step(outlier.difference, replayed.follower) for outlier in outliers}
    return ReplayVerdict(replace(summary, explained_steps=tuple(sorted(steps))))


def _optimizer_step(difference: Difference, trace: Trace) -> int:
    return difference.optimizer_step or trace.optimizer_steps_before(difference.time_ns(trace))


def _first_unlike_a_flip(outliers: Sequence[Outlier]) -> Difference | None:
    """Where a change is certain, where it began: a lone small spike before it is passed over."""
    for outlier, following in zip(outliers, [*outliers[1:], None], strict=False):
        close = following is not None and 0 <= following.worst[1] - outlier.worst[1] <= 3
        if close or outlier.size > BLATANT_ERROR:
            return outlier.difference
    return None
