"""An edit: how it is shown, what shows that it ran, and how it is undone."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from rlharness_core.changes.syntax import Patch
from rlharness_core.probe.wire.marks import Mark

Witnesses = frozenset[Mark]
"""Lines of which one has to run, or events of which one has to happen."""


@dataclass(frozen=True)
class FileLines:
    """Lines of one file, numbered as in the head, with its path from the repository's root."""

    file: str
    lines: tuple[int, ...]

    def __str__(self) -> str:
        """For example `ppo/returns.py:12-14,31`."""
        starts = [line for line in self.lines if line - 1 not in self.lines]
        ends = [line for line in self.lines if line + 1 not in self.lines]
        spans = (f"{a}" if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))
        return f"{self.file}:{','.join(spans)}"


@dataclass(frozen=True)
class Cause:
    """An edit that makes a difference, or that may."""

    file: str | None
    """None for a setting, a command or packages."""
    lines: tuple[int, ...]
    """As in the head. For code that was removed, the line that follows the gap."""
    text: str
    """The base's lines after `- `, and the head's after `+ `."""
    confirmed: bool = False
    """Whether undoing it removed the difference."""
    kind: str = "code"
    """`code`, `file` (one that is not Python), `setting`, `command` or `packages`."""

    @property
    def place(self) -> str:
        if self.file is None:
            return {"setting": "a setting", "command": "the command"}.get(self.kind, "the packages")
        return str(FileLines(self.file, self.lines)) if self.lines else self.file


@dataclass(frozen=True)
class TextPatch:
    """The base's lines for a span of the head's. Without a span, for the whole file."""

    file: str
    lines: tuple[bytes, ...] | None
    """None if the base has no such file."""
    span: tuple[int, int] | None = None


@dataclass
class Marks:
    """What shows that an edit took part in a run. The keys are lines of the head."""

    base_file: str = ""
    lines: dict[int, Witnesses] = field(default_factory=dict)
    removals: dict[int, Witnesses] = field(default_factory=dict)
    """Where code or a guard was removed: the witnesses in the base."""
    conditions: dict[int, Witnesses] = field(default_factory=dict)
    """For a changed `if`, the lines of its body."""
    defaults: dict[int, Witnesses] = field(default_factory=dict)
    """For an edited default or constant, whose own line runs on import: its uses."""


@dataclass(frozen=True, eq=False)
class Edit:
    """One without patches is a definition that comes and goes with the edits that use it."""

    cause: Cause
    """How it is reported."""
    suspicion: float = 0.0
    """How much it looks like a change of behaviour, by itself. Only the order matters."""
    marks: Marks = field(default_factory=Marks)
    patches: tuple[Patch, ...] = ()
    text_patches: tuple[TextPatch, ...] = ()
    pattern: Hashable = None
    """The words that it removes and adds. Edits that share them are likely mechanical."""
    bypasses: tuple[Cause, ...] = ()
    """New code in other files that only runs through this edit."""
    only_numbers: bool = False
    """Whether it leaves a statement as it was, but for a number."""

    @property
    def file(self) -> str:
        return self.cause.file or ""
