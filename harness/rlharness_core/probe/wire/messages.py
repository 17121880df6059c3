"""What a process tells the driver during a replay, and what the driver answers.

The probe runs under another module name than the driver's copy of it, so a message is pickled by
the bare names of these classes. Nothing else can be unpickled from one.
"""

import io
import pickle
import weakref
from pathlib import Path
from typing import Any, NamedTuple

from .values import Flat

_PICKLE_PROTOCOL = 4


class SpoolFile(NamedTuple):
    """A file that holds the bytes of a large tensor."""

    path: str


class _OwnedSpoolFile:
    """A `SpoolFile` in the driver, which removes the file once nothing refers to it."""

    def __new__(cls, path: str) -> "_OwnedSpoolFile":
        self = super().__new__(cls)
        self.path = path
        weakref.finalize(self, Path(path).unlink, missing_ok=True)
        return self

    path: str

    def __reduce__(self) -> tuple[Any, ...]:
        return SpoolFile, (self.path,)


class Packed(NamedTuple):
    """A tensor's elements."""

    dtype: str
    elements: int
    size_bytes: int
    digest: int
    data: bytes | SpoolFile


class Hello(NamedTuple):
    """The first message on each connection."""

    role: str
    pid: int


class LearnerIs(NamedTuple):
    name: str


class StreamIs(NamedTuple):
    stream: int
    name: str
    process: str


class OwnAction(NamedTuple):
    """Answered with the numbers to use in its place, or with None."""

    stream: int
    action: Flat
    was_reset: bool


class EventValues(NamedTuple):
    stream: int
    fields: tuple[Flat, ...]


class UntrainedState(NamedTuple):
    """Tensors that changed outside of an optimizer. Answered with those to overwrite."""

    update_count: int | None
    """None at the end of the process."""
    changed: dict[int, Packed]


class UpdateValues(NamedTuple):
    tensor: int
    before: Packed | None
    """None if the parameter is as the last step left it."""
    gradient: Packed
    hyperparameters: dict[str, float]
    loss: float | None = None
    """What the optimizer's closure returned, if it has one."""
    result: Packed | None = None


class BaseStep(NamedTuple):
    updates: list[UpdateValues]
    waits_for_answer: bool = False


class OwnGradients(NamedTuple):
    """Answered with one `Forced` for each update."""

    updates: list[UpdateValues]


class Forced(NamedTuple):
    gradient: Packed | None = None
    result: Packed | None = None
    loss: float | None = None


class OwnResults(NamedTuple):
    results: list[Packed]


class Draw(NamedTuple):
    """A random draw. A follower's is answered with the leader's like one, or with None."""

    family: str
    rank: str
    site: tuple[str, ...]
    state: int
    """A digest of the generator's state before it."""
    values: Packed
    parameters: Packed | None


class DrawnOtherwise(NamedTuple):
    """The leader's draw is from a distribution with other parameters."""

    family: str
    error: float


class _Unpickler(pickle.Unpickler):
    owns_files = False

    def find_class(self, module: str, name: str) -> Any:
        if name == SpoolFile.__name__ and self.owns_files:
            return _OwnedSpoolFile
        found = globals().get(name)
        if not (isinstance(found, type) and issubclass(found, tuple)):
            raise pickle.UnpicklingError(f"{module}.{name} is not a message of a replay")
        return found


def encode(message: object) -> bytes:
    return pickle.dumps(message, _PICKLE_PROTOCOL)


def decode(data: bytes, *, owns_files: bool) -> Any:
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.owns_files = owns_files
    return unpickler.load()
