"""Start the runs of a replay, and serve them until enough has been seen."""

import contextlib
import math
from collections.abc import Callable, Mapping

from rlharness_core.checking.evidence import RunOrder, SideError, SideName
from rlharness_core.checking.pairing import Pairing
from rlharness_core.checking.replay.draws import DrawQueues
from rlharness_core.checking.replay.flips import JitterComparison, JitterObserver
from rlharness_core.checking.replay.follower import Follower
from rlharness_core.checking.replay.meter import ErrorMeter
from rlharness_core.checking.replay.orders import (
    UPDATES_PAST_A_CHANGE,
    Jittered,
    JitterOrder,
    Replayed,
    ReplayOrder,
)
from rlharness_core.checking.replay.server import ReplayServer
from rlharness_core.checking.setup import CheckSetup, SideRun
from rlharness_core.checking.trace import Trace, read_trace
from rlharness_core.probe.wire.options import LEADER, Replaying
from rlharness_core.records.progress import note
from rlharness_core.records.text import count

_MOST_QUEUED_BYTES = 2 << 30
_QUEUED_MODELS = 8


class OutOfStepError(Exception):
    """The sides order their work so differently that the leader's tensors pile up."""


class _Lockstep(contextlib.ExitStack):
    """The leader and its followers. If they must take turns, the leader's tensors wait on disk."""

    def __init__(
        self,
        setup: CheckSetup,
        order: ReplayOrder,
        followers: Mapping[str, tuple[SideName, Follower]],
        jitter_pattern: int,
    ) -> None:
        super().__init__()
        self._setup, self._order, self._in_turns = setup, order, setup.limits.in_turns
        self.server = ReplayServer({role: follower for role, (_, follower) in followers.items()})
        self.enter_context(self.server)
        self.server.reads_all = self._in_turns
        self.runs: dict[str, SideRun] = {}
        self._unstarted: list[tuple[str, SideName, int]] = [(LEADER, "base", 0)]
        self._unstarted += [(role, side, jitter_pattern) for role, (side, _) in followers.items()]

    def _start_next(self) -> None:
        role, side, pattern = self._unstarted.pop(0)
        # A base that follows itself also shows which of its outputs depend on the clock.
        shifted = role == "head" and side == "base"
        order = RunOrder(side, self._order.conditions, repeat=1, shifted_clock=shifted)
        replaying = Replaying(
            self.server.address, str(self.server.spool), role, pattern, self._order.draws != "own"
        )
        self.runs[role] = self.enter_context(SideRun(self._setup, order, replaying=replaying))

    def serve(self, enough: Callable[[], bool]) -> bool:
        """Pass messages until `enough`, or until all runs have ended, which gives True."""
        server, ended = self.server, set[str]()
        model_bytes = sum(
            4 * math.prod(tensor.shape) for tensor in self._order.base.tensors.values()
        )
        while not enough():
            while self._unstarted and (not self._in_turns or ended == self.runs.keys()):
                self._start_next()
            server.serve()
            for role, run in self.runs.items():
                if server.is_waiting(role):
                    run.excuse_waiting()
                if run.finished() and not server.is_connected(role):
                    ended.add(role)
                if not enough():
                    run.raise_problem()
            if LEADER in ended:
                server.leader_ended()
            if not self._unstarted and ended >= self.runs.keys() - {LEADER}:
                if LEADER in ended:
                    return True
                server.drop_followers()
            limit = _MOST_QUEUED_BYTES + _QUEUED_MODELS * model_bytes
            if server.queued_bytes > limit and not self._in_turns:
                raise OutOfStepError
        return False

    def traces(self, *roles: str) -> list[Trace]:
        """Call after leaving the context, which is when the runs' outputs are kept."""
        return [read_trace(self.runs[role].folder) for role in roles]


def _draw_queues(setup: CheckSetup, order: ReplayOrder) -> DrawQueues:
    """A line says what a draw is for only if both sides have it."""
    if order.draws != "by site":
        return DrawQueues(None if order.draws == "own" else lambda line: False)
    base, head = (
        {
            line.strip()
            for path in trace.own_code
            if (side.tree / path).is_file()
            for line in (side.tree / path).read_text("utf-8", "replace").split("\n")
        }
        for side, trace in ((setup.base, order.base), (setup.head, order.head))
    )
    return DrawQueues((base & head).__contains__)


def replay(setup: CheckSetup, order: ReplayOrder) -> Replayed | None:
    """Stops once the meter has seen enough. The leader then goes on a little by itself."""
    if order.draws != "own":
        note("replaying the head with the base's random draws")
    elif order.follower == "head":
        note("the traces differ; replaying the head against the base")
    else:
        note("the base does not repeat itself bit for bit; replaying it against itself")
    meter = ErrorMeter(order.base, order.head, order.ignored, order.tolerance)
    draws = _draw_queues(setup, order)
    follower = Follower(order.pairing, order.head, meter, draws, exact=not order.base_is_noisy)
    with _Lockstep(setup, order, {"head": (order.follower, follower)}, 0) as lockstep:
        try:
            complete = lockstep.serve(lambda: meter.has_seen_enough)
        except OutOfStepError:
            return None
        if complete:
            meter.finish()
        else:
            server = lockstep.server
            lockstep.runs["head"].stop()
            server.drop_followers()
            goal = server.leader_updates + UPDATES_PAST_A_CHANGE
            lockstep.serve(lambda: server.leader_updates >= goal)
    leader, head = lockstep.traces(LEADER, "head")
    return Replayed(meter, leader, head, complete, draws)


def replay_with_jitter(setup: CheckSetup, order: JitterOrder) -> Jittered:
    what = count(len(order.outliers), "value") if order.outliers else "some outputs"
    note(f"replaying with jitter, to see whether rounding explains {what} over the tolerance")
    first, comparison = order.first, JitterComparison(order.outliers)
    base, released = first.base, order.replayed.meter.released
    itself = Pairing(
        [(tensor, tensor) for tensor in base.tensors.values()],
        [(old, old) for old, _ in first.pairing.streams],
    )
    exact = not first.base_is_noisy
    observers = [JitterObserver(comparison, is_head, released) for is_head in (False, True)]
    followers: dict[str, tuple[SideName, Follower]] = {
        "base": (
            "base",
            Follower(itself, base, observers[0], _draw_queues(setup, first), exact=exact),
        ),
        "head": (
            first.follower,
            Follower(
                first.pairing, first.head, observers[1], _draw_queues(setup, first), exact=exact
            ),
        ),
    }
    with _Lockstep(setup, first, followers, order.pattern) as lockstep:
        try:
            lockstep.serve(lambda: bool(order.outliers) and comparison.has_seen_enough)
        except OutOfStepError:
            pass  # The outliers that were not reached stay unexplained.
        except SideError as error:
            error.args = (f"{error}, in a replay with jittered parameters",)
            raise
    return Jittered(comparison, *lockstep.traces("base", "head"))
