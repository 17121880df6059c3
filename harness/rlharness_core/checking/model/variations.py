"""What a variation alters on both sides alike, and what it goes by."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

AlterationKind = Literal["seed", "hash_seed", "episodes", "action_box", "setting", "literal"]
SEEDS = ("seed", "hash_seed")
LARGE_NUMBER = 1000
"""A whole number in a script that is at least this large is a setting, and no mere factor."""


class Alteration(NamedTuple):
    kind: AlterationKind
    value: float = 0
    name: str = ""
    """Of a setting, or of the script in which a literal is written."""
    was: float | None = None
    flag: str = ""
    """What stands before the value on the command line, if it can be given there."""

    def __str__(self) -> str:
        match self.kind:
            case "seed":
                return f"seed {self.value}"
            case "hash_seed":
                return f"PYTHONHASHSEED={self.value}"
            case "episodes":
                return f"episodes cut at {self.value} steps"
            case "action_box":
                return "a shifted action box"
            case "literal":
                return f"{self.value:,} for {self.was:,} in {self.name}"
        if self.flag.startswith("--"):
            return f"{self.flag.removesuffix('=')} {self.value}"
        return f"{self.name}={self.value}"


Variation = tuple[Alteration, ...]


def only_seeds(alterations: Iterable[Alteration]) -> Variation:
    return tuple(each for each in alterations if each.kind in SEEDS)


@dataclass(frozen=True)
class Course:
    """How far a pair of runs got, and what there was in them to alter."""

    updates: tuple[int, int] = (0, 0)
    has_ended: tuple[bool, bool] = (True, True)
    """For the base and the head, whether it came to its own end."""
    steps: int = 0
    """The base's env steps, or its updates if it has no environment."""
    steps_before_training: int = 0
    has_environment: bool = False
    has_action_box: bool = False
    has_spare_seeds: bool = False
    non_finite_after: int | None = None
    """After how many updates the base had NaN or infinity."""
    numbers: tuple[Alteration, ...] = ()
    """The settings and literals that both sides have alike, each with the value that it has."""
    settings_differ: bool = False
    """Whether both sides have a number under one name, with two values."""
    used: frozenset[str] = frozenset()
    """The changed files that either side ran or read."""
