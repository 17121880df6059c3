"""The ledger: a row for every item that the base produced, and how the head's compares with it."""

import enum
import glob
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, Self

from rlharness_core.checking.model.orders import Digests, Lockstep
from rlharness_core.checking.model.result import CheckWarning, Divergence, Replay
from rlharness_core.checking.model.variations import Course, Variation
from rlharness_core.probe.wire.signals import Kind

TRAINING = "training"
"""The source of the rows of tensors and environments."""
PRINTED = "stdout"
FILE_NAME = "<name>"
"""The name of the row that says whether a file is there, and what it is called."""
SAME_DIFFERENCE = 0.3
"""How far a faint difference may move under jitter, as a share of its size, and count as back."""

Form = Literal["run", "series", "column", "prose", "entry", "generator", "file", "name"]
"""What a row stands for: a tensor or an environment; a logged series with a name, or with only a
position; numbers in a text; a saved value; a saved state of a random generator; a whole file that
is the same byte for byte; or a file's name."""


class Status(enum.Enum):
    EQUAL = enum.auto()
    """Bit for bit if the row's error is zero, and else but for rounding."""
    NOISE = enum.auto()
    """A control run of the base moves it too."""
    ALLOWED = enum.auto()
    DIFFERENT = enum.auto()
    UNREAD = enum.auto()
    """Not shown to be equal, nor to differ. That is never a pass."""


class Need(enum.Enum):
    """The experiment that would settle a row."""

    REPLAY = enum.auto()
    JITTER = enum.auto()
    LONGER_RUN = enum.auto()
    MUCH_LONGER_RUN = enum.auto()


@dataclass(frozen=True)
class Gap:
    """How a logged, printed or saved item differs."""

    error: float
    """Relative. It is infinite where rounding cannot be the reason."""
    text: str
    step: float | None = None
    places: frozenset[int] | None = None
    """Which parts of it differ, such as the columns of an array. None stands for all."""
    texts: tuple[str, str] | None = None
    """The base's and the other run's, if it is a text."""
    values: Mapping[object, tuple[float, float]] = field(default_factory=dict)
    """The base's number and the other run's, at some of the places over the tolerance."""
    share: float = 1.0
    """Of all points or elements, those that are over the tolerance."""
    is_unread: bool = False
    """Whether it is in bytes whose meaning is unknown."""


@dataclass(frozen=True)
class Row:
    kind: Kind
    source: str
    """`TRAINING`, a file, a library's logger or the standard output."""
    name: str
    status: Status = Status.EQUAL
    form: Form = "run"
    size: int = 1
    """How many updates, steps or points both sides have."""
    lacks: int = 0
    """How many more one side had when both were stopped at the budget."""
    error: float = 0.0
    needs: Need | None = None
    gap: Gap | None = None
    divergence: Divergence | None = None
    """Where and how it first differs, in words."""
    time_ns: float = math.inf
    """When that is, in the head's run."""
    updates: int | None = None
    """How many updates come before that, if a run can be stopped there."""
    subject: object = None
    """The base's environment or untrained tensor, if the updates can agree although it differs."""
    pattern: str = ""
    """A glob for the source, if a part of its name changes from run to run."""
    copy_of: tuple[str, str] | None = None
    """The source and name of a metric whose very values this one repeats."""
    summary: str = ""
    advice: str = ""
    """What to say and to do if this row decides the verdict, where that is not the usual."""
    seeds_may_settle: bool = False
    """Whether a test of learning over seeds can answer what this leaves open."""
    is_indirect: bool = False
    """Whether it takes more than one run of each side, or a replay of them, to show."""

    @property
    def is_open(self) -> bool:
        """Whether it stands between the check and a pass."""
        return self.status in (Status.DIFFERENT, Status.UNREAD)

    @property
    def source_glob(self) -> str:
        return self.pattern or glob.escape(self.source)

    def stands_for(self, other: "Row") -> bool:
        """Whether a row of another run is about the same item."""
        same_source = other.source == self.source or fnmatchcase(other.source, self.source_glob)
        return self.name == other.name and same_source


@dataclass(frozen=True)
class Draws:
    """What a replay with the base's random draws saw of them."""

    replaced: int = 0
    """How many of the head's differed from the ones that it was given."""
    unpaired: bool = False
    """Whether each side made draws for which the other had none at the same lines."""
    reused: str | None = None
    """The family of a draw for which only the head went back to an earlier state."""
    states: Mapping[object, tuple[int, int]] = field(default_factory=dict)
    """For each pair of draws, the states of the base's generator and the head's before it."""


@dataclass(frozen=True)
class Ledger:
    """Rows that differ come in the order in which they do. The rest says how they were got."""

    rows: tuple[Row, ...] = ()
    notes: tuple[CheckWarning, ...] = ()
    runs: Digests | Lockstep | None = None
    """The order for the two runs that it is about."""
    context: str = ""
    """Words to begin the summary with, if those are not the runs that the user asked for."""
    output: str = ""
    """The end of what a side that failed printed."""
    is_partial: bool = False
    """Whether a replay was stopped once it had seen enough."""
    replay: Replay | None = None
    draws: Draws | None = None
    coarse: tuple[frozenset[str], frozenset[str]] = (frozenset(), frozenset())
    """For each side, its number formats in which rounding is as large as a bug."""
    longer_evaluations: frozenset[object] = frozenset()
    """The base's environments in which the head evaluates for longer."""
    first_files: Path | None = None
    """What the base's first command wrote, if it went on to a second."""
    course: Course = field(default_factory=Course)
    variation: Variation = ()
    others: tuple["Ledger", ...] = ()
    """Those of the variations and longer runs, which agree too."""

    @property
    def differs(self) -> bool:
        return any(row.status is Status.DIFFERENT for row in self.rows)

    @property
    def agrees(self) -> bool:
        """Whether it passes, or would with other random draws allowed."""
        return all(row.kind == "draws" for row in self.open_rows)

    def beside(self, other: "Ledger") -> Self:
        """With one more that agrees. If that shows rounding, so does this."""
        is_exact = not any(row.error for row in self.rows if row.status is Status.EQUAL)
        rounded = (row for row in other.rows if row.status is Status.EQUAL and row.error)
        rows = (*self.rows, *(replace(row, size=0) for row in rounded if is_exact))
        replay = self.replay or other.replay
        return replace(self, rows=rows, replay=replay, others=(*self.others, other))

    @property
    def open_rows(self) -> list[Row]:
        return [row for row in self.rows if row.is_open]

    @property
    def first(self) -> Row | None:
        """The earliest open row in training, or else the earliest of all."""
        return min(self.open_rows, key=lambda row: row.kind != "training", default=None)

    def of_kind(self, kind: Kind) -> list[Row]:
        return [row for row in self.rows if row.kind == kind and row.status is not Status.EQUAL]

    def with_rows(self, rows: Iterable[Row]) -> Self:
        return replace(self, rows=tuple(rows))

    def with_note(self, code: str, message: str) -> Self:
        return replace(self, notes=(*self.notes, CheckWarning(code, message)))

    def __add__(self, other: "Ledger") -> Self:
        return replace(self, rows=self.rows + other.rows, notes=self.notes + other.notes)
