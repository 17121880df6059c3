"""A project's code on this machine's disk, ready to run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Code:
    """The project itself, or a checkout of one of its versions. Names are relative to `tree`."""

    tree: Path
    source_roots: tuple[str, ...] = ()
    """Folders to import from."""
    folder: str = "."
    """Where the user stands: a run starts there."""
    recorded_ns: int | None = None
    """Of the project itself, when its code was recorded. A later edit must not get into a run."""
    # What follows is of a checkout.
    origin: Path | None = None
    """The project that it is a version of."""
    name: str = "the code that was to run"
    content_id: str = ""
    """The same for every checkout of the same files."""
    differing: frozenset[str] = frozenset()
    """The files that may be otherwise, or absent, in the project's working tree."""
    lent: tuple[str, ...] = ()
    """The links in it to files of the project that git does not record."""
    private: frozenset[str] = frozenset()
    """The untracked files that must stay on this machine."""
    withheld: frozenset[str] = frozenset()
    """On another machine, those of them that it would have at home."""
    in_place: bool = False
    """Whether runs start in `tree` and leave their files there. Otherwise each has a copy."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker with another version of Python may not be able to unpickle a path."""
        return _rebuilt, ({**vars(self), "tree": str(self.tree), "origin": str(self.origin or "")},)


def _rebuilt(fields: dict[str, Any]) -> Code:
    origin = Path(fields["origin"]) if fields["origin"] else None
    return Code(**{**fields, "tree": Path(fields["tree"]), "origin": origin})
