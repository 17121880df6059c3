"""Run the head in lockstep with the base, and decide between rounding and a change."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping

from rlharness_core.checking.evidence import Conditions, RunOrder, SideError, SideName
from rlharness_core.checking.pairing import Pairing
from rlharness_core.checking.replay.flips import JitterComparison, JitterObserver
from rlharness_core.checking.replay.follower import Follower
from rlharness_core.checking.replay.meter import ErrorMeter
from rlharness_core.checking.replay.orders import (
    UPDATES_PAST_A_CHANGE,
    JitterOrder,
    Replayed,
    ReplayOrder,
)
from rlharness_core.checking.replay.server import ReplayServer
from rlharness_core.checking.setup import CheckSetup, Run, raise_problem
from rlharness_core.checking.trace import Trace, read_trace
from rlharness_core.probe.options import LEADER, Replaying
from rlharness_core.records.progress import note
from rlharness_core.records.text import count

_MOST_QUEUED_BYTES = 2 << 30
_QUEUED_MODELS = 8


class OutOfStepError(Exception):
    """The sides order their work so differently that the leader's tensors pile up."""


@contextlib.contextmanager
def _lockstep(
    setup: CheckSetup,
    conditions: Conditions,
    followers: Mapping[SideName, Follower],
    jitter_pattern: int = 0,
) -> Iterator[tuple[ReplayServer, dict[str, Run]]]:
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(ReplayServer({str(k): v for k, v in followers.items()}))
        leader = setup.running(RunOrder("base", conditions, 1), replaying=Replaying(server.address))
        runs = {LEADER: stack.enter_context(leader)}
        for side in followers:
            replaying = Replaying(server.address, side, jitter_pattern)
            run = setup.running(RunOrder(side, conditions, 1), replaying=replaying)
            runs[side] = stack.enter_context(run)
        yield server, runs


def _serve(
    setup: CheckSetup,
    server: ReplayServer,
    runs: Mapping[str, Run],
    base: Trace,
    enough: Callable[[], bool],
) -> bool:
    """Pass messages until `enough`, or until all runs have ended, which gives True."""
    model_bytes = sum(4 * math.prod(tensor.shape) for tensor in base.trained)
    while not enough():
        server.serve()
        ended = set()
        for role, run in runs.items():
            if server.is_waiting(role):
                run.excuse_waiting()
            if run.finished(setup.request.timeout_seconds) and not server.is_connected(role):
                ended.add(role)
            if run.problem and not enough():
                raise_problem(run)
        if LEADER in ended:
            server.leader_ended()
        if len(ended) == len(runs):
            return True
        if ended >= runs.keys() - {LEADER}:
            server.drop_followers()
        if server.queued_bytes > _MOST_QUEUED_BYTES + _QUEUED_MODELS * model_bytes:
            raise OutOfStepError
    return False


def replay(setup: CheckSetup, order: ReplayOrder) -> Replayed | None:
    """Stops once the meter has seen enough. The leader then goes on a little by itself."""
    note("the traces differ; replaying the head against the base")
    base, meter = order.base, ErrorMeter(order.base, order.head, order.ignored)
    with _lockstep(setup, order.conditions, {"head": Follower(order.pairing, meter)}) as started:
        server, runs = started
        try:
            complete = _serve(setup, server, runs, base, lambda: meter.has_seen_enough)
        except OutOfStepError:
            return None
        if not complete:
            runs["head"].stop()
            server.drop_followers()
            goal = server.leader_updates + UPDATES_PAST_A_CHANGE
            leader = {LEADER: runs[LEADER]}
            _serve(setup, server, leader, base, lambda: server.leader_updates >= goal)
    return Replayed(
        meter, read_trace(runs[LEADER].folder), read_trace(runs["head"].folder), complete
    )


def replay_with_jitter(setup: CheckSetup, order: JitterOrder) -> JitterComparison:
    note(f"{count(len(order.outliers), 'step')} over the tolerance; replaying with jitter")
    comparison, base, pairing = (
        JitterComparison(order.outliers),
        order.first.base,
        order.first.pairing,
    )
    paired = (old for old, _ in pairing.streams + pairing.guessed_streams)
    streams = list(filter(order.replayed.meter.forces, paired))
    forced = {stream.id for stream in streams}
    itself = Pairing([(t, t) for t in base.tensors.values()], [(s, s) for s in streams], [])
    followers: dict[SideName, Follower] = {
        "base": Follower(itself, JitterObserver(comparison, False, forced)),
        "head": Follower(pairing, JitterObserver(comparison, True, forced)),
    }
    # A side that fails under jitter leaves its outliers unexplained, which is no pass.
    with (
        _lockstep(setup, order.first.conditions, followers, order.pattern) as (server, runs),
        contextlib.suppress(SideError, OutOfStepError),
    ):
        _serve(setup, server, runs, base, lambda: comparison.has_seen_enough)
    return comparison
