"""Run the head in lockstep with the base, and decide between rounding and a change."""

import contextlib
import math
import statistics
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from rlharness_core.checking.bench import Bench, Run, SideError, raise_problem
from rlharness_core.checking.difference import Difference
from rlharness_core.checking.digests import structural_differences
from rlharness_core.checking.pairing import Pairing, pair_up
from rlharness_core.checking.replay.flips import Retrial, Witness, more_than_chance
from rlharness_core.checking.replay.follower import Follower
from rlharness_core.checking.replay.hub import Hub
from rlharness_core.checking.replay.judge import Judge, Suspect
from rlharness_core.checking.result import Replay
from rlharness_core.checking.sides import Side
from rlharness_core.checking.trace import Trace, read_trace
from rlharness_core.probe.options import LEADER
from rlharness_core.records.progress import note
from rlharness_core.records.text import count

BLATANT_ERROR = 0.05
"""Flips of this size do not come in a row."""
MOST_JITTERS = 3
UPDATES_PAST_A_CHANGE = 20
"""How far beyond a change the base is repeated. Two unseeded runs can agree for a few steps."""
_MOST_QUEUED_BYTES = 2 << 30
_QUEUED_MODELS = 8


class OutOfStepError(Exception):
    """The sides order their work so differently that the leader's tensors pile up."""


@dataclass(frozen=True)
class Replayed:
    """The first replay, before any suspect is tried again."""

    judge: Judge
    leader: Trace
    """The base, run once more."""
    follower: Trace
    complete: bool
    """Whether both ran to their end."""


@dataclass(frozen=True)
class Ruling:
    verdict: Literal["rounding", "changed", "inconclusive"]
    replay: Replay
    difference: Difference | None = None
    doubt: str = ""


@contextlib.contextmanager
def _lockstep(
    bench: Bench, followers: Mapping[str, tuple[Side, Follower]], jitter_pattern: int = 0
) -> Iterator[tuple[Hub, dict[str, Run]]]:
    with contextlib.ExitStack() as stack:
        hub = stack.enter_context(Hub({role: pair[1] for role, pair in followers.items()}))
        runs = {LEADER: stack.enter_context(bench.running(bench.base, hub=hub.address))}
        for role, (side, _) in followers.items():
            run = bench.running(side, hub=hub.address, role=role, jitter_pattern=jitter_pattern)
            runs[role] = stack.enter_context(run)
        yield hub, runs


def _serve(
    bench: Bench, hub: Hub, runs: Mapping[str, Run], base: Trace, enough: Callable[[], bool]
) -> bool:
    """Pass messages until `enough`, or until all runs have ended, which gives True."""
    model_bytes = sum(4 * math.prod(tensor.shape) for tensor in base.trained)
    while not enough():
        hub.serve()
        ended = set()
        for role, run in runs.items():
            if hub.is_waiting(role):
                run.excuse_waiting()
            if run.finished(bench.request.timeout_seconds) and not hub.is_connected(role):
                ended.add(role)
            if run.problem and not enough():
                raise_problem(run)
        if LEADER in ended:
            hub.leader_ended()
        if len(ended) == len(runs):
            return True
        if ended >= runs.keys() - {LEADER}:
            hub.drop_followers()
        if hub.queued_bytes > _MOST_QUEUED_BYTES + _QUEUED_MODELS * model_bytes:
            raise OutOfStepError
    return False


def replay(
    bench: Bench, base: Trace, head: Trace, pairing: Pairing, ignored: Collection[object]
) -> Replayed:
    """Stops once the judge has seen enough. The leader then goes on a little by itself."""
    judge = Judge(base, head, ignored)
    with _lockstep(bench, {"head": (bench.head, Follower(pairing, judge))}) as (hub, runs):
        complete = _serve(bench, hub, runs, base, lambda: judge.has_seen_enough)
        if not complete:
            runs["head"].stop()
            hub.drop_followers()
            goal = hub.leader_updates + UPDATES_PAST_A_CHANGE
            _serve(bench, hub, {LEADER: runs[LEADER]}, base, lambda: hub.leader_updates >= goal)
    return Replayed(
        judge, read_trace(runs[LEADER].folder), read_trace(runs["head"].folder), complete
    )


def rule(bench: Bench, base: Trace, pairing: Pairing, replayed: Replayed) -> Ruling:
    """The verdict of a replay. No step over the tolerance passes unless jitter explains it."""
    judge, suspects = replayed.judge, replayed.judge.suspects
    errors = {signal: tuple(sorted(points.items())) for signal, points in judge.errors.items()}
    summary = Replay(judge.tolerance, judge.largest_error, errors)
    certain = judge.certain
    if certain is None and replayed.complete:
        traces = replayed.leader, replayed.follower
        missing = structural_differences(*traces, pair_up(*traces))
        certain = min(missing, key=lambda d: d.rank(replayed.follower), default=None)

    def ruling(difference: Difference, doubt: str = "") -> Ruling:
        sizes = [judge.largest_error, difference.size or 0.0, *(s.size for s in suspects)]
        measured = replace(summary, largest_error=max(sizes))
        return Ruling("inconclusive" if doubt else "changed", measured, difference, doubt)

    if certain is not None:
        earlier = _first_unlike_a_flip(suspects)
        if earlier is None and judge.drifted:
            return ruling(
                certain, "rounding inside the environment grew, and cannot be forced back"
            )
        return ruling(earlier or certain)
    if judge.overwhelmed and statistics.median(s.size for s in suspects[-4:]) > BLATANT_ERROR:
        return ruling(_first_unlike_a_flip(suspects) or suspects[-1].difference)
    remaining = list(suspects)
    for jitters in range(1, MOST_JITTERS + 1):
        if not remaining:
            break
        note(f"{count(len(remaining), 'step')} over the tolerance; replaying with jitter")
        retrial = _retry(bench, base, pairing, judge, remaining, jitters)
        repeated, remaining = retrial.repeated(), retrial.remaining()
        if repeated and more_than_chance(len(repeated), len(suspects), jitters):
            return ruling(repeated[0].difference)
    if remaining:
        return ruling(remaining[0].difference, "jitter neither removes nor repeats the difference")
    if not replayed.complete:
        return ruling(suspects[0].difference, "values flip on thresholds at nearly every step")
    steps = {_optimizer_step(suspect.difference, replayed.follower) for suspect in suspects}
    return Ruling("rounding", replace(summary, explained_steps=tuple(sorted(steps))))


def _optimizer_step(difference: Difference, trace: Trace) -> int:
    return difference.optimizer_step or trace.optimizer_steps_before(difference.moment(trace))


def _first_unlike_a_flip(suspects: Sequence[Suspect]) -> Difference | None:
    """Where a change is certain, where it began: a lone small spike before it is passed over."""
    for suspect, following in zip(suspects, [*suspects[1:], None], strict=False):
        close = following is not None and 0 <= following.worst[1] - suspect.worst[1] <= 3
        if close or suspect.size > BLATANT_ERROR:
            return suspect.difference
    return None


def _retry(
    bench: Bench,
    base: Trace,
    pairing: Pairing,
    judge: Judge,
    suspects: Sequence[Suspect],
    jitter_pattern: int,
) -> Retrial:
    retrial = Retrial(suspects)
    streams = [old for old, _ in pairing.streams + pairing.guessed_streams if judge.forces(old)]
    forced = {stream.id for stream in streams}
    itself = Pairing([(t, t) for t in base.tensors.values()], [(s, s) for s in streams], [])
    followers = {
        "base": (bench.base, Follower(itself, Witness(retrial, False, forced))),
        "head": (bench.head, Follower(pairing, Witness(retrial, True, forced))),
    }
    # A side that fails under jitter leaves its suspects unexplained, which is no pass.
    with _lockstep(bench, followers, jitter_pattern) as (hub, runs), contextlib.suppress(SideError):
        _serve(bench, hub, runs, base, lambda: retrial.has_seen_enough)
    return retrial
