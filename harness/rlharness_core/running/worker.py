"""The inside of a worker process: take calls from a connection, and end when it closes.

Until the project's folders are on the path, this imports only the standard library: the project
may be NumPy or Gymnasium itself.
"""

import contextlib
import os
import pickle
import queue
import shutil
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from rlharness_core.running.sources import refuse_leaks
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

    def __init__(self, connection: Connection, tree: Path, code: CodeBundle | None) -> None:
        self.tree = tree
        """The root of the project that this worker imports from."""
        self.stopping = False
        """Set when the driver wants the call to save its work and return."""
        self._connection, self._code = connection, code
        self._modules_checked = 0

    def send(self, event: Any) -> None:
        """Pass an event on, unless it may be the work of the wrong code."""
        self.check_modules()
        self._connection.send(("event", event))

    def check_modules(self) -> None:
        if self._code and len(sys.modules) != self._modules_checked:
            refuse_leaks(self._code)
            self._modules_checked = len(sys.modules)


def serve(descriptor: int, scratch: str) -> NoReturn:
    """Set up from the first message, then answer calls one at a time."""
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    # A forked environment that kept the connection open would hide this process's death.
    os.register_at_fork(after_in_child=connection.close)
    tempfile.tempdir = scratch
    try:
        channel = _set_up(connection, *connection.recv())
        calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        listening = (connection, channel, calls, scratch)
        threading.Thread(target=_listen, args=listening, daemon=True).start()
        while True:
            reply = _answer(channel, calls.get())
            sys.stdout.flush()
            connection.send_bytes(reply)
    except (EOFError, ConnectionError):
        _end(scratch)


def _set_up(connection: Connection, spec: WorkerSpec, parent_path: list[str]) -> Channel:
    tree, folders = Path(spec.project or "."), list(spec.import_folders)
    os.chdir(spec.working_folder)
    if spec.code:
        tree = spec.code.unpack()
        folders = [str(tree / root) for root in spec.code.source_roots]
        os.chdir(tree / spec.code.folder)
    sys.path[:] = dict.fromkeys([*folders, *parent_path, *filter(None, sys.path)])
    return Channel(connection, tree, spec.code)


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


def _listen(
    connection: Connection, channel: Channel, calls: queue.SimpleQueue[bytes], scratch: str
) -> None:
    with contextlib.suppress(EOFError, OSError):
        while True:
            message = connection.recv_bytes()
            channel.stopping = message == STOP
            if message != STOP:
                calls.put(message)
    _end(scratch)


def _end(scratch: str) -> NoReturn:
    """The driver is gone, so nothing here may live on."""
    kill_descendants(os.getpid())
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)


def kill_descendants(pid: int) -> None:
    """End the processes below one, also those that have left its process group."""
    with contextlib.suppress(ImportError):
        import psutil

        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    child.kill()
