"""Start the runs of a replay, and serve them until enough has been seen."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from rlharness_core.checking.compare.pairing import Pairing
from rlharness_core.checking.compare.replay.draws import DrawQueues
from rlharness_core.checking.compare.replay.flips import JitterComparison, JitterObserver, Outlier
from rlharness_core.checking.compare.replay.follower import Follower
from rlharness_core.checking.compare.replay.judging import Replayed
from rlharness_core.checking.compare.replay.meter import ErrorMeter
from rlharness_core.checking.compare.rows import Pair
from rlharness_core.checking.compare.tolerances import GROSS_ERROR, NOISE_HEADROOM, tolerance_of
from rlharness_core.checking.gather.replay_server import ReplayServer
from rlharness_core.checking.gather.setup import CheckSetup, RunOrder, SideRun
from rlharness_core.checking.gather.trace_reader import read_trace
from rlharness_core.checking.model.evidence import SideError
from rlharness_core.checking.model.orders import UPDATES_PAST_A_CHANGE, Lockstep, SideName
from rlharness_core.checking.model.trace import Trace
from rlharness_core.probe.wire.options import LEADER, Replaying
from rlharness_core.records.progress import note
from rlharness_core.records.text import count

_MOST_QUEUED_BYTES = 2 << 30
_QUEUED_MODELS = 8


class OutOfStepError(Exception):
    """The sides order their work so differently that the leader's tensors pile up."""


@dataclass(frozen=True)
class Plan:
    """An order for a replay, with the first runs of the leader's side and the follower's."""

    order: Lockstep
    pair: Pair
    pairing: Pairing

    @property
    def tolerance(self) -> float:
        usual = tolerance_of([self.pair.base, self.pair.head])
        noise = NOISE_HEADROOM * (self.order.noise_floor or 0)
        return GROSS_ERROR if self.order.only_gross else max(usual, noise)

    @property
    def is_exact(self) -> bool:
        return self.order.noise_floor is None


class _Lockstep(contextlib.ExitStack):
    """The leader and its followers. If they must take turns, the leader's tensors wait on disk."""

    def __init__(
        self,
        setup: CheckSetup,
        plan: Plan,
        followers: Mapping[str, tuple[SideName, Follower]],
        jitter_pattern: int,
    ) -> None:
        super().__init__()
        self._setup, self._plan, self._in_turns = setup, plan, setup.limits.in_turns
        self.server = ReplayServer({role: follower for role, (_, follower) in followers.items()})
        self.enter_context(self.server)
        self.server.reads_all = self._in_turns
        self.runs: dict[str, SideRun] = {}
        self._unstarted: list[tuple[str, SideName, int]] = [(LEADER, "base", 0)]
        self._unstarted += [(role, side, jitter_pattern) for role, (side, _) in followers.items()]

    def _start_next(self) -> None:
        role, side, pattern = self._unstarted.pop(0)
        # A base that follows itself is also its own control run.
        is_control = role == "head" and side == "base"
        order = RunOrder(side, self._plan.pair.conditions, repeat=1, is_control=is_control)
        server, shares_draws = self.server, self._plan.order.draws != "own"
        replaying = Replaying(server.address, str(server.spool), role, pattern, shares_draws)
        self.runs[role] = self.enter_context(SideRun(self._setup, order, replaying=replaying))

    def serve(self, enough: Callable[[], bool]) -> bool:
        """Pass messages until `enough`, or until all runs have ended, which gives True."""
        server, ended = self.server, set[str]()
        model_bytes = sum(4 * math.prod(t.shape) for t in self._plan.pair.base.tensors.values())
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


def _draw_queues(setup: CheckSetup, plan: Plan) -> DrawQueues:
    """A line says what a draw is for only if both sides have it."""
    order, pair = plan.order, plan.pair
    if order.draws != "by site":
        return DrawQueues(None if order.draws == "own" else lambda line: False)
    base, head = (
        {
            line.strip()
            for path in trace.own_code
            if (side.tree / path).is_file()
            for line in (side.tree / path).read_text("utf-8", "replace").split("\n")
        }
        for side, trace in ((setup.base, pair.base), (setup.head, pair.head))
    )
    return DrawQueues((base & head).__contains__)


def replay(setup: CheckSetup, plan: Plan) -> Replayed | None:
    """Stops once the meter has seen enough. The leader then goes on a little by itself.

    Gives None if the sides cannot run in lockstep.
    """
    order, base, head = plan.order, plan.pair.base, plan.pair.head
    if order.draws != "own":
        note("replaying the head with the base's random draws")
    elif order.follower == "head":
        note("the traces differ; replaying the head against the base")
    else:
        note("the base does not repeat itself bit for bit; replaying it against itself")
    evaluating = {s.id for s in base.streams.values() if s not in base.training_environments}
    released = evaluating if order.follower == "base" else order.released
    meter, draws = ErrorMeter(base, head, released, plan.tolerance), _draw_queues(setup, plan)
    follower = Follower(plan.pairing, head, meter, draws, exact=plan.is_exact)
    with _Lockstep(setup, plan, {"head": (order.follower, follower)}, 0) as lockstep:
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
    leader, followed = lockstep.traces(LEADER, "head")
    return Replayed(meter, leader, followed, complete, draws.summary())


def replay_with_jitter(
    setup: CheckSetup, plan: Plan, first: Replayed, outliers: Sequence[Outlier], pattern: int
) -> tuple[JitterComparison, Trace, Trace]:
    """Both sides follow the base with jittered parameters. Without outliers, to their end."""
    what = count(len(outliers), "value") if outliers else "some outputs"
    note(f"replaying with jitter, to see whether rounding explains {what} over the tolerance")
    comparison, base = JitterComparison(tuple(outliers)), plan.pair.base
    itself = Pairing(
        [(tensor, tensor) for tensor in base.tensors.values()],
        [(old, old) for old, _ in plan.pairing.streams],
    )

    def follower(pairing: Pairing, trace: Trace, is_head: bool) -> Follower:
        observer = JitterObserver(comparison, is_head, first.meter.released)
        return Follower(pairing, trace, observer, _draw_queues(setup, plan), exact=plan.is_exact)

    followers: dict[str, tuple[SideName, Follower]] = {
        "base": ("base", follower(itself, base, False)),
        "head": (plan.order.follower, follower(plan.pairing, plan.pair.head, True)),
    }
    with _Lockstep(setup, plan, followers, pattern) as lockstep:
        try:
            lockstep.serve(lambda: bool(outliers) and comparison.has_seen_enough)
        except OutOfStepError:
            pass  # The outliers that were not reached stay unexplained.
        except SideError as error:
            error.args = (f"{error}, in a replay with jittered parameters",)
            raise
    jittered_base, jittered_head = lockstep.traces("base", "head")
    return comparison, jittered_base, jittered_head
