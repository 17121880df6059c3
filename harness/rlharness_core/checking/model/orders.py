"""The experiments that a decision can ask for. Each gives a ledger, and equal ones share it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from rlharness_core.checking.model.variations import Alteration, AlterationKind, Variation
from rlharness_core.probe.wire.parts import Part
from rlharness_core.probe.wire.script import Intervention

SideName = Literal["base", "head"]
DrawPairing = Literal["own", "by site", "in order"]

UPDATES_PAST_A_CHANGE = 20
"""How far beyond a difference a side is repeated. Two unseeded runs can agree for a few steps."""


@dataclass(frozen=True)
class Conditions:
    """What the runs of one comparison have in common."""

    seed: int
    budget: int
    variation: Variation = ()
    seconds: float | None = None
    """How long each side's first run may take."""
    in_float32: bool = False
    from_files: Path | None = None
    """Run only the second command, and start it from these files, which the base's first wrote."""
    intervention: Intervention | None = None
    """Set in the runs of an audit."""
    # Gathering sets the rest, where it takes that to line the sides up.
    by_slot: bool = False
    """Record each slot of a vector environment as an environment of its own."""
    parts: tuple[Part, ...] = ()
    """Record these in place of the fused or transposed tensors that they are parts of."""
    keeps_values: bool = False
    has_spare_seeds: bool = True
    """Have the probe seed what the trainer leaves unseeded."""
    orders_threads: bool = False

    def under(self, alterations: Iterable[Alteration]) -> Self:
        varied = replace(self, variation=tuple(alterations))
        return replace(varied, seed=int(varied.value_of("seed", self.seed)))

    def value_of(self, kind: AlterationKind, usual: float = 0) -> float:
        return next((each.value for each in self.variation if each.kind == kind), usual)

    def altered(self, kind: AlterationKind) -> list[Alteration]:
        return [each for each in self.variation if each.kind == kind]


@dataclass(frozen=True)
class Digests:
    """Run both sides, and compare the digests of each tensor and environment."""

    conditions: Conditions


@dataclass(frozen=True)
class Unseen:
    """What those two runs did not show: a row for each gap in their record."""

    conditions: Conditions


@dataclass(frozen=True)
class Alone:
    """Run one side. It has a row for each tensor that it trains."""

    side: SideName
    conditions: Conditions


@dataclass(frozen=True)
class Repeat:
    """Run a side again, and compare it with its first run."""

    side: SideName
    conditions: Conditions
    updates: int | None = None
    """Where the first difference is, if a little past that is far enough."""
    released: frozenset[object] = frozenset()
    """The subjects that are left out."""


@dataclass(frozen=True)
class Lockstep:
    """Replay a side in step with the base. Its ledger has a row only for what stops a pass."""

    conditions: Conditions
    released: frozenset[object] = frozenset()
    noise_floor: float | None = None
    """Of a base that repeats itself only up to rounding."""
    draws: DrawPairing = "own"
    """Whether the follower is given the base's random draws, and how those are paired."""
    follower: SideName = "head"
    only_gross: bool = False
    """Look only for errors that are far beyond the rounding of half precision."""


@dataclass(frozen=True)
class Jitter:
    """Try a replay's outliers again with jittered parameters, and judge it with that."""

    replay: Lockstep


@dataclass(frozen=True)
class Outputs:
    """Compare all that two runs logged, printed and saved."""

    runs: Digests | Lockstep
    jittered: bool = False
    """Take those of a replay in which both sides have jittered parameters."""


@dataclass(frozen=True)
class Control:
    """Compare the base's outputs with those of a run of it in which only nuisances differ.

    Those are its clock, folder, process id, commit and line numbers. The ledger has a row for each
    item that moved. The first attempt may come from the cache.
    """

    runs: Digests | Lockstep
    attempt: int = 0
    disturbed: frozenset[object] = frozenset()
    """Environments whose results are falsified, in place of the nuisances."""


@dataclass(frozen=True)
class NumbersUndone:
    """Compare the head with itself without its edits of a number. It has a row for what moved."""

    conditions: Conditions


Order = Digests | Unseen | Alone | Repeat | Lockstep | Jitter | Outputs | Control | NumbersUndone
