"""What a process tells the driver during a replay, and what the driver answers.

The probe runs under another module name than the driver's copy of it, so a message is pickled by
the bare names of these classes. Nothing else can be unpickled from one.
"""

import io
import pickle
from typing import Any, NamedTuple

from .values import Flat

_PICKLE_PROTOCOL = 4


class Packed(NamedTuple):
    """A tensor's elements."""

    dtype: str
    data: bytes


class Hello(NamedTuple):
    """The first message on each connection."""

    role: str
    pid: int


class LearnerIs(NamedTuple):
    name: str


class StreamIs(NamedTuple):
    stream: int
    kind: str
    name: str


class OwnAction(NamedTuple):
    """Answered with the numbers to use in its place, or with None."""

    stream: int
    action: Flat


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
    result: Packed | None = None


class BaseStep(NamedTuple):
    updates: list[UpdateValues]


class OwnGradients(NamedTuple):
    """Answered with one `Forced` for each update."""

    updates: list[UpdateValues]


class Forced(NamedTuple):
    gradient: Packed | None = None
    result: Packed | None = None


class OwnResults(NamedTuple):
    results: list[Packed]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = globals().get(name)
        if not (isinstance(found, type) and issubclass(found, tuple)):
            raise pickle.UnpicklingError(f"{module}.{name} is not a message of a replay")
        return found


def encode(message: object) -> bytes:
    return pickle.dumps(message, _PICKLE_PROTOCOL)


def decode(data: bytes | bytearray) -> Any:
    return _Unpickler(io.BytesIO(data)).load()
