"""The parts of a change that can be undone one by one."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from rlharness_core.checking.causes.syntax import Patch
from rlharness_core.checking.result import Cause
from rlharness_core.checking.sides import Side


@dataclass(frozen=True)
class TextPatch:
    """The base's lines for a span of the head's. Without a span, for the whole file."""

    file: str
    lines: tuple[bytes, ...] | None
    """None if the base has no such file."""
    span: tuple[int, int] | None = None


@dataclass(frozen=True, eq=False)
class Edit:
    cause: Cause
    """How it is reported."""
    suspicion: float
    """How much it looks like a change of behaviour, by itself. Only the order matters."""
    patches: tuple[Patch, ...] = ()
    text_patches: tuple[TextPatch, ...] = ()
    pattern: Hashable = None
    """The words that it removes and adds. Edits that share them are likely mechanical."""
    restore: Callable[[Side], Side] | None = None
    """Undoes an edit of how the head is run, rather than of its files."""
    lines: frozenset[int] = frozenset()
    """All the lines of its statements in the head."""
    scope_lines: range = range(0)
    """The lines of the function that holds it."""
    base_lines: frozenset[tuple[str, int]] = frozenset()
    bypasses: tuple[Cause, ...] = ()
    """New code in other files that only runs through this edit."""
