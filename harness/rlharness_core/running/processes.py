"""The outside of worker processes: start them, call them, keep them warm, and end them."""

import contextlib
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import rlharness_core
from rlharness_core.records.errors import UsageError
from rlharness_core.running.worker import STOP, Call, WorkerSpec, kill_descendants

POLL_SECONDS = 0.1
STOP_GRACE_SECONDS = 10.0
"""How long a stopped job may take to end its update and send a checkpoint."""

PINNED_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
}

# Loads this very copy of the package by its path, so that a project cannot shadow it and another
# interpreter need not have it installed.
_BOOTSTRAP = """\
import importlib.util, sys
spec = importlib.util.spec_from_file_location("rlharness_core", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])
from rlharness_core.running.worker import serve
serve(int(sys.argv[2]), sys.argv[3])
"""


class WorkerLostError(ChildProcessError):
    """The process or machine that ran a call is gone."""


class ClusterLostError(WorkerLostError):
    """The scheduler is gone, so no other worker can take over."""


class StoppedError(RuntimeError):
    """The runner was stopped before the call ended."""


class WorkerProcess:
    """One interpreter with one thread, in a session of its own so that Ctrl-C passes it by."""

    def __init__(self, spec: WorkerSpec) -> None:
        self.spec = spec
        self._scratch = tempfile.mkdtemp(prefix="rlharness-worker-")
        self._connection, theirs = Pipe()
        python = spec.python or sys.executable
        arguments = (rlharness_core.__file__, str(theirs.fileno()), self._scratch)
        try:
            with theirs:
                self._process = subprocess.Popen(
                    [python, "-P", "-X", "faulthandler", "-c", _BOOTSTRAP, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=2,
                    env={**os.environ, **PINNED_ENVIRONMENT},
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
        except OSError as error:
            shutil.rmtree(self._scratch)
            raise UsageError(f"cannot start {python}: {error.strerror}") from None
        path = [] if spec.python else [str(Path(folder).absolute()) for folder in sys.path]
        with contextlib.suppress(OSError):  # The first call reports a worker that is dead already.
            self._connection.send((spec, path))

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def call(
        self, call: Call, on_event: Callable[[Any], None], stopping: Callable[[], bool]
    ) -> Any:
        """Run one call to its end, and return its result or raise its exception."""
        self._send(pickle.dumps(call))
        deadline = None
        while True:
            if deadline is None and stopping():
                deadline = time.monotonic() + (STOP_GRACE_SECONDS if call.saves else 0)
                self._send(STOP)
            if deadline is not None and time.monotonic() >= deadline:
                self.kill()
                raise StoppedError("stopped")
            kind, content = self._receive()
            if kind == "result":
                return content
            if kind == "error":
                raise _rebuild_exception(*content)
            if kind == "event":
                try:
                    on_event(content)
                except BaseException:
                    self.kill()
                    raise

    def kill(self) -> None:
        """End the process and all that it started."""
        if self.alive:
            kill_descendants(self._process.pid)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _send(self, message: bytes) -> None:
        try:
            self._connection.send_bytes(message)
        except OSError:
            raise self._lost() from None

    def _receive(self) -> tuple[str, Any]:
        try:
            if not self._connection.poll(POLL_SECONDS):
                return "nothing", None
            message: tuple[str, Any] = self._connection.recv()
        except (EOFError, OSError):
            raise self._lost() from None
        return message

    def _lost(self) -> WorkerLostError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=5)
        self.kill()
        code = self._process.returncode
        if code >= 0:
            return WorkerLostError(f"the worker exited with code {code}")
        hint = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
        name = {known.value: known.name for known in signal.Signals}.get(-code, f"signal {-code}")
        return WorkerLostError(f"the worker was ended by {name}{hint}")


def _rebuild_exception(pickled: bytes, summary: str, trace: str) -> Exception:
    try:
        error: Exception = pickle.loads(pickled)
    except Exception:  # Its class may exist only where the worker is.
        error = RuntimeError(summary)
    if not isinstance(error, UsageError):
        error.add_note(f"On the worker:\n{trace}")
    return error


class ProcessPool:
    """Runs each call on a warm process of its spec, or on a new one. Safe across threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[WorkerProcess] = []
        self._busy: set[WorkerProcess] = set()

    def call(
        self,
        spec: WorkerSpec,
        call: Call,
        on_event: Callable[[Any], None],
        stopping: Callable[[], bool],
        max_processes: int,
    ) -> Any:
        """`WorkerProcess.call`. Idle processes of other specs make room, the oldest first."""
        with self._lock:
            process = next((p for p in reversed(self._idle) if p.spec == spec and p.alive), None)
            if process is None:
                while self._idle and len(self._idle) + len(self._busy) >= max_processes:
                    self._idle.pop(0).kill()
                process = WorkerProcess(spec)
            else:
                self._idle.remove(process)
            self._busy.add(process)
        try:
            return process.call(call, on_event, stopping)
        finally:
            with self._lock:
                self._busy.remove(process)
                if process.alive:
                    self._idle.append(process)

    def close(self, *, busy_too: bool = True) -> None:
        """End the processes. The pool can be used again."""
        with self._lock:
            for process in (*self._idle, *(self._busy if busy_too else ())):
                process.kill()
            self._idle.clear()
