"""The inside of a worker process: take calls from a connection, and end when it closes.

Until the project's folders are on the path, this imports only the standard library: the project
may be NumPy or Gymnasium itself.
"""

import contextlib
import os
import pickle
import queue
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, NoReturn

from rlharness_core.probe.wire.options import ProbeOptions
from rlharness_core.sources.code import Code

if TYPE_CHECKING:
    from rlharness_core.running.bundle import CodeBundle

STOP = b"stop"


@dataclass(frozen=True)
class WorkerSpec:
    """What a worker process is set up for. It serves one spec for its whole life."""

    python: str | None = None
    code: "Code | CodeBundle | None" = None
    imports_project: bool = True
    """False for a worker that only starts commands."""
    hidden: bool = False
    stopped_clock: float | None = None
    """If it is given, the user's code sees a clock that is the same in every run."""

    @property
    def probe(self) -> ProbeOptions:
        return ProbeOptions(
            shifted_clock=bool(self.stopped_clock), stopped_clock=self.stopped_clock
        )


@dataclass(frozen=True)
class Call:
    """`function(*arguments)`, or `function(channel, *arguments)` if it `streams`."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    streams: bool = False
    saves: bool = False
    """Whether it has work to save when it is stopped. Otherwise it is killed at once."""
    needs_worker: bool = True
    """False for a function of ours that only has to run on the worker's machine."""


@dataclass
class Channel:
    """A streaming call's link to the driver."""

    connection: Connection = field(repr=False)
    spec: WorkerSpec
    """With the code as it lies on this machine, for this worker."""
    machine_key: str
    """A digest of this machine, and of the variables that a run gets on it."""
    stopping: bool = False
    """Set when the driver wants the call to save its work and return."""

    @property
    def code(self) -> Code:
        assert isinstance(self.spec.code, Code)
        return self.spec.code

    def send(self, event: Any) -> None:
        self.connection.send(("event", event))


def serve(descriptor: str, scratch: str) -> NoReturn:
    """Set up from the first message, then answer calls one at a time."""
    connection = Connection(int(descriptor))
    os.set_inheritable(connection.fileno(), False)
    # A forked environment that kept the connection open would hide this process's death.
    os.register_at_fork(after_in_child=connection.close)
    tempfile.tempdir = scratch
    try:
        channel = _set_up(connection, *connection.recv())
        calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        listening = (connection, channel, calls)
        threading.Thread(target=_listen, args=listening, daemon=True).start()
        while True:
            reply = _answer(channel, calls.get())
            sys.stdout.flush()
            connection.send_bytes(reply)
    except (EOFError, ConnectionError):
        _end()


def _set_up(
    connection: Connection, spec: WorkerSpec, parent_path: list[str], machine_key: str
) -> Channel:
    folders = []
    if isinstance(code := spec.code, Code):
        os.chdir(code.tree / code.folder)
        folders = [str(code.tree / root) for root in code.source_roots if spec.imports_project]
    sys.path[:] = dict.fromkeys([*folders, *parent_path, *filter(None, sys.path)])
    return Channel(connection, spec, machine_key)


def _answer(channel: Channel, message: bytes) -> bytes:
    try:
        call: Call = pickle.loads(message)
        result = call.function(*([channel] if call.streams else []), *call.arguments)
        return pickle.dumps(("result", result))
    except (Exception, SystemExit) as error:
        try:
            pickled = pickle.dumps(error) if isinstance(error, Exception) else b""
        except Exception:
            pickled = b""
        summary = f"{type(error).__name__}: {error}"
        return pickle.dumps(("error", (pickled, summary, traceback.format_exc())))


def _listen(connection: Connection, channel: Channel, calls: queue.SimpleQueue[bytes]) -> None:
    with contextlib.suppress(EOFError, OSError):
        while True:
            message = connection.recv_bytes()
            channel.stopping = message == STOP
            if message != STOP:
                calls.put(message)
    _end()


def _end() -> NoReturn:
    """The driver is gone. Its watchdog ends this worker's children and removes its folder."""
    os._exit(1)
