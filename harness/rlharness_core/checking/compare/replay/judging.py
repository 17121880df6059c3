"""Tell from a replay's errors whether they are rounding."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from rlharness_core.checking.compare.difference import Difference
from rlharness_core.checking.compare.digests import structural_differences
from rlharness_core.checking.compare.pairing import pair_up
from rlharness_core.checking.compare.replay.flips import (
    FLIP_STAYS,
    LAST_BIT_STAYS,
    JitterComparison,
    Outlier,
    more_than_chance,
)
from rlharness_core.checking.compare.replay.meter import ErrorMeter
from rlharness_core.checking.compare.rows import Pair
from rlharness_core.checking.model.ledger import Draws, Ledger, Need, Row, Status
from rlharness_core.checking.model.result import Replay
from rlharness_core.checking.model.trace import Trace

BLATANT_ERROR = 0.05
"""Rounding may cause one error this large, but not several in a row."""
USUAL_JITTERS = 3
MOST_JITTERS = 8
"""For a faint outlier that keeps coming back. By then one among 600 is more than chance."""
GROSS_SHARE = 0.25
"""In half precision a clip can tip and spoil one step's gradient, but not one in four."""


@dataclass(frozen=True, eq=False)
class Replayed:
    """The first replay, before any outlier is tried again."""

    meter: ErrorMeter
    leader: Trace
    """The base, run once more."""
    follower: Trace
    complete: bool
    """Whether both ran to their end."""
    draws: Draws


WithJitter = Callable[[Sequence[Outlier], int], tuple[JitterComparison, Trace]]
"""Tries outliers again under a pattern of jitter. It also gives the head's run."""


def doubted(row: Row, doubt: str) -> Row:
    return replace(
        row,
        status=Status.UNREAD,
        summary=f"rounding and a change cannot be told apart: {doubt}",
        advice="Check a smaller model or run, or judge over seeds with `--require no-worse`.",
        seeds_may_settle=True,
    )


def gross_errors(pair: Pair, replayed: Replayed) -> Ledger:
    """For a replay in half precision, whose tolerance is far beyond that rounding."""
    meter = replayed.meter
    gross = [o for o in meter.outliers if not o.is_faint and o.difference.signal == "gradient"]
    if len(gross) <= GROSS_SHARE * meter.optimizer_step and not (
        meter.overwhelmed and gross[-1:] == meter.outliers[-1:]
    ):
        return Ledger()
    row = replace(pair.row(gross[0].difference, replayed.follower), is_indirect=True)
    return Ledger((row,), context="only in half precision, and far beyond its rounding: ")


def judge_replay(
    pair: Pair, replayed: Replayed, noise_floor: float | None, with_jitter: WithJitter | None
) -> Ledger:
    """No value over the tolerance passes unless jitter shows that rounding caused it."""
    meter, outliers = replayed.meter, replayed.meter.outliers
    plain = [o for o in outliers if not o.is_faint and o.difference.kind == "training"]
    errors = {signal: tuple(sorted(points.items())) for signal, points in meter.errors.items()}
    summary = Replay(meter.tolerance, meter.largest_error, errors, noise_floor=noise_floor)
    ledger = Ledger(
        is_partial=not replayed.complete,
        draws=replayed.draws,
        longer_evaluations=frozenset(meter.longer_evaluations),
    )

    def found(difference: Difference, doubt: str = "", needs: Need | None = None) -> Ledger:
        sizes = [meter.largest_error, difference.size or 0.0, *(o.size for o in plain)]
        row = replace(pair.row(difference, replayed.follower), needs=needs)
        rows = (doubted(row, doubt) if doubt else row,)
        return replace(ledger, rows=rows, replay=replace(summary, largest_error=max(sizes)))

    missing = _missing(replayed)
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
    if outliers:
        if with_jitter is None:
            return found(outliers[0].difference, "jitter has not been tried", Need.JITTER)
        remaining, confirmed = _after_jitter(outliers, with_jitter)
        if confirmed is not None:
            return found(confirmed)
        if remaining:
            doubt = "jitter neither removes nor repeats the difference"
            return found(remaining[0].difference, doubt)
    if not replayed.complete:
        return found(outliers[0].difference, "values flip on thresholds at nearly every step")
    if meter.first_other_draw and not meter.in_evaluation and not outliers:
        return found(meter.first_other_draw)
    if in_evaluation := [*meter.in_evaluation, *missing]:
        return found(in_evaluation[0])
    flips = (outlier.difference for outlier in outliers if not outlier.is_faint)
    steps = {_optimizer_step(difference, replayed.follower) for difference in flips}
    return replace(ledger, replay=replace(summary, explained_steps=tuple(sorted(steps))))


def _missing(replayed: Replayed) -> list[Difference]:
    """What only one run of a complete replay has."""
    if not replayed.complete:
        return []
    traces = replayed.leader, replayed.follower
    found = structural_differences(*traces, pair_up(*traces))
    kept = (difference for difference in found if difference.subject not in replayed.meter.released)
    return sorted(kept, key=lambda difference: difference.rank(replayed.follower))


def _after_jitter(
    outliers: list[Outlier], with_jitter: WithJitter
) -> tuple[list[Outlier], Difference | None]:
    """The outliers that stay unexplained, and the start of what is shown to be no rounding."""
    remaining, unexplained = outliers, []
    for jitters in range(1, MOST_JITTERS + 1):
        if not remaining:
            break
        comparison, head = with_jitter(remaining, jitters)
        remaining = comparison.remaining()
        repeated = [
            outlier
            for outlier in comparison.repeated()
            # A gradient's rounding comes back as a bug does, if jitter had moved nothing yet.
            if outlier.difference.time_ns(head) > head.jittered_ns or outlier.difference.stream
        ]
        if confirmed := beyond_chance(repeated, outliers, jitters):
            return remaining, start_of(confirmed, repeated)
        if jitters == USUAL_JITTERS:
            going_on = [outlier for outlier in repeated if outlier.is_faint]
            remaining, unexplained = going_on, [o for o in remaining if o not in going_on]
    return unexplained + remaining, None


def beyond_chance(repeated: list[Outlier], outliers: list[Outlier], jitters: int) -> list[Outlier]:
    """Those that came back under each of so many jitters, if rounding would not do that.

    A faint outlier may be a single last bit, however many elements and tensors carry it: a weight's
    gradient is an outer product, which spreads one activation over a column. So a step counts once.
    """
    plain = [outlier for outlier in repeated if not outlier.is_faint]
    if plain and more_than_chance(len(plain), len(outliers), FLIP_STAYS**jitters):
        return plain
    steps = {outlier.difference.optimizer_step for outlier in repeated}
    if not steps or jitters < USUAL_JITTERS:
        return []
    return repeated if more_than_chance(len(steps), len(outliers), LAST_BIT_STAYS**jitters) else []


def start_of(confirmed: list[Outlier], repeated: list[Outlier]) -> Difference:
    """A fault may begin in the smaller rows, before the outliers that confirm it."""
    first = min(confirmed, key=lambda outlier: outlier.difference.kind != "training")
    if first.difference.kind != "training":
        return first.difference
    by_step: dict[int | None, Outlier] = {}
    for outlier in repeated[: repeated.index(first) + 1]:
        if outlier.difference.kind == "training":
            by_step.setdefault(outlier.difference.optimizer_step, outlier)
    return _first_unlike_a_flip(list(by_step.values())) or first.difference


def _optimizer_step(difference: Difference, trace: Trace) -> int:
    return difference.optimizer_step or trace.optimizer_steps_before(difference.time_ns(trace))


def _first_unlike_a_flip(outliers: Sequence[Outlier]) -> Difference | None:
    """Where a change is certain, where it began: a lone small spike before it is passed over."""
    for outlier, following in zip(outliers, [*outliers[1:], None], strict=False):
        close = following is not None and 0 <= following.worst[2] - outlier.worst[2] <= 3
        if close or outlier.size > BLATANT_ERROR:
            return outlier.difference
    return None
