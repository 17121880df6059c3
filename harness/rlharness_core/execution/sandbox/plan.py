"""What the driver tells the sandbox."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Plan(NamedTuple):
    trace_folder: str
    supervised: bool
    """Whether the system calls that name files are watched, where the system allows it."""
    hidden: bool = False
    """Whether it may write only to `own`, to the `layers` and in the `mirror`."""
    own: Sequence[str] = ()
    layers: Sequence[Sequence[str]] = ()
    """Each folder of the view, with the folder that receives its changes and a working folder."""
    mirror: str = ""
    """The folder below which links stand in for the real files at the same paths."""


def is_within(path: str, folders: Iterable[str]) -> bool:
    """Whether it is one of these folders or lies below one. All are real, absolute paths."""
    return f"{path}/".startswith(tuple(f"{folder}/" for folder in folders))
