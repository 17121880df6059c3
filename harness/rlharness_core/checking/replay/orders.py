"""The orders for replays, and what each gives back."""

from dataclasses import dataclass
from typing import Literal

from rlharness_core.checking.evidence import Conditions, Order, SideName
from rlharness_core.checking.pairing import Pairing
from rlharness_core.checking.replay.draws import DrawQueues
from rlharness_core.checking.replay.flips import JitterComparison, Outlier
from rlharness_core.checking.replay.meter import ErrorMeter
from rlharness_core.checking.trace import Trace

UPDATES_PAST_A_CHANGE = 20
"""How far beyond a change the base is repeated. Two unseeded runs can agree for a few steps."""


@dataclass(frozen=True, eq=False)
class Replayed:
    """The first replay, before any outlier is tried again."""

    meter: ErrorMeter
    leader: Trace
    """The base, run once more."""
    follower: Trace
    complete: bool
    """Whether both ran to their end."""
    draws: DrawQueues


@dataclass(frozen=True)
class ReplayOrder(Order[Replayed | None]):
    """Run a side in lockstep with the base. The result is None if they cannot keep in step."""

    conditions: Conditions
    base: Trace
    head: Trace
    """An earlier run of the side that follows."""
    pairing: Pairing
    ignored: frozenset[object]
    tolerance: float
    base_is_noisy: bool = False
    follower: SideName = "head"
    draws: Literal["own", "by site", "in order"] = "own"
    """Whether the follower is given the base's random draws, and how those are paired."""


@dataclass(frozen=True, eq=False)
class Jittered:
    comparison: JitterComparison
    base: Trace
    head: Trace


@dataclass(frozen=True)
class JitterOrder(Order[Jittered]):
    """Have both sides follow the base again with jittered parameters.

    They go as far as the outliers, or to their end if there are none.
    """

    first: ReplayOrder
    replayed: Replayed
    outliers: tuple[Outlier, ...]
    pattern: int
