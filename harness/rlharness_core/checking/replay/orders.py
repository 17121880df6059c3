"""The orders for replays, and what each gives back."""

from dataclasses import dataclass

from rlharness_core.checking.evidence import Conditions, Order
from rlharness_core.checking.pairing import Pairing
from rlharness_core.checking.replay.flips import JitterComparison
from rlharness_core.checking.replay.meter import ErrorMeter, Outlier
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


@dataclass(frozen=True)
class ReplayOrder(Order[Replayed | None]):
    """Run the head in lockstep with the base. The result is None if they cannot keep in step."""

    conditions: Conditions
    base: Trace
    head: Trace
    pairing: Pairing
    ignored: frozenset[object]


@dataclass(frozen=True)
class JitterOrder(Order[JitterComparison]):
    """Have both sides follow the base again with jittered parameters, as far as the outliers."""

    first: ReplayOrder
    replayed: Replayed
    outliers: tuple[Outlier, ...]
    pattern: int
