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
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from rlharness_core.probe.determinism import pin_algorithms
from rlharness_core.probe.imports import after_import
from rlharness_core.probe.machine import describe_gpus
from rlharness_core.running.loaded_modules import refuse_leaks
from rlharness_core.running.used_files import OpenedFiles
from rlharness_core.sources.bundle import CodeBundle

STOP = b"stop"


@dataclass(frozen=True)
class WorkerSpec:
    """What a worker process is set up for. It serves one spec for its whole life."""

    python: str | None = None
    code: CodeBundle | None = None
    project: str | None = None
    """Without `code`: the project on the worker's own disk."""
    import_folders: tuple[str, ...] = ()
    working_folder: str = "."
    imports_project: bool = True
    """False for a worker that only starts commands."""


@dataclass(frozen=True)
class Call:
    """`function(*arguments)`, or `function(channel, *arguments)` if it `streams`."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    streams: bool = False
    saves: bool = False
    """Whether it has work to save when it is stopped. Otherwise it is killed at once."""


class Channel:
    """A streaming call's link to the driver."""

    def __init__(self, connection: Connection, tree: Path, spec: WorkerSpec) -> None:
        self.tree = tree
        """The root of the project that this worker imports from."""
        self.stopping = False
        """Set when the driver wants the call to save its work and return."""
        self.code = spec.code
        """What was sent to it, unless it runs the project itself."""
        self._connection, self._imports_project = connection, spec.imports_project
        self._modules_checked = 0
        # Code that was sent is unpacked in the temporary folder, and the reuse key stands for it.
        self.opened_files = OpenedFiles(covered=[Path(tempfile.gettempdir())])

    def send(self, event: Any) -> None:
        """Pass an event on, unless it may be the work of the wrong code."""
        self.check_modules()
        self._connection.send(("event", event))

    def check_modules(self) -> None:
        if self.code and self._imports_project and len(sys.modules) != self._modules_checked:
            refuse_leaks(self.code)
            self._modules_checked = len(sys.modules)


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


def _set_up(connection: Connection, spec: WorkerSpec, parent_path: list[str]) -> Channel:
    tree, folders = Path(spec.project or "."), list(spec.import_folders)
    if spec.code:
        tree = spec.code.unpack()
        folders = [str(tree / root) for root in spec.code.source_roots]
    os.chdir(tree / spec.code.folder if spec.code else spec.working_folder)
    folders = folders if spec.imports_project else []
    sys.path[:] = dict.fromkeys([*folders, *parent_path, *filter(None, sys.path)])
    # On a CPU, torch's deterministic kernels are the serial ones, which one thread uses anyway.
    if describe_gpus():
        after_import("torch", pin_algorithms)
    return Channel(connection, tree, spec)


def _answer(channel: Channel, message: bytes) -> bytes:
    try:
        call: Call = pickle.loads(message)
        result = call.function(*([channel] if call.streams else []), *call.arguments)
        channel.check_modules()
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
