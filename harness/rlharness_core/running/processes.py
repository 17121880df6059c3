"""The outside of worker processes: start them, call them, keep them warm, and end them."""

import contextlib
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from rlharness_core.execution.bootstrap import own_command
from rlharness_core.execution.environment import pinned_environment
from rlharness_core.execution.inputs import input_key
from rlharness_core.execution.process import Process
from rlharness_core.execution.run import Run, Spec
from rlharness_core.execution.watchdog import scratch_folder
from rlharness_core.records.errors import UsageError
from rlharness_core.running.bundle import CodeBundle
from rlharness_core.running.source_digests import used_sources
from rlharness_core.running.training import JobProgress
from rlharness_core.running.worker import STOP, Call, WorkerSpec
from rlharness_core.sources.code import Code

POLL_SECONDS = 0.1
STOP_GRACE_SECONDS = 10.0
"""How long a stopped job may take to end its update and send a checkpoint."""


class WorkerLostError(ChildProcessError):
    """The process or machine that ran a call is gone."""


class ClusterLostError(WorkerLostError):
    """The scheduler is gone, so no other worker can take over."""


class StoppedError(RuntimeError):
    """The runner was stopped before the call ended."""


class WorkerProcess:
    """One interpreter with one thread, and a temporary folder that goes when it does.

    One that imports the user's code is a run of that code, and is watched as any other is.
    """

    def __init__(self, spec: WorkerSpec) -> None:
        self.spec = spec
        self._killing, self._run = threading.Lock(), None
        self._used: dict[str, Any] = {}
        self._connection, theirs = Pipe()
        if isinstance(spec.code, CodeBundle):
            spec = replace(spec, code=spec.code.unpack())
        with theirs, contextlib.ExitStack() as cleanup:
            serve = own_command(spec.python, "running.worker:serve", str(theirs.fileno()))
            self._process: Run | Process
            if isinstance(spec.code, Code) and spec.imports_project:
                # Its folders come later, since the project may shadow what it needs to start.
                code = replace(spec.code, source_roots=())
                run = cleanup.enter_context(Run(Spec(code, spec.python, spec.hidden, words=serve)))
                run.start(
                    [*serve, str(run.folders.temporary)], spec.probe, connection=theirs.fileno()
                )
                if run.problem:
                    raise UsageError(f"cannot start {serve[0]}: no such program")
                self._process = self._run = run
                spec = replace(spec, code=replace(spec.code, tree=run.folders.tree))
            else:
                argv = [*serve, str(cleanup.enter_context(scratch_folder("worker-")))]
                self._process = Process(argv, env=pinned_environment(), pass_fds=[theirs.fileno()])
                cleanup.callback(self._process.kill)
            self._cleanup = cleanup.pop_all()
        path = [] if spec.python else [str(Path(folder).absolute()) for folder in sys.path]
        with contextlib.suppress(OSError):  # The first call reports a worker that is dead already.
            self._connection.send((spec, path, input_key()))

    @property
    def alive(self) -> bool:
        return self._process.exit_code() is None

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
            try:
                if kind != "nothing":
                    content = self._vouched_for(content)
                if kind == "event":
                    on_event(content)
            except BaseException:
                self.kill()
                raise
            if kind == "result":
                return content
            if kind == "error":
                raise _rebuild_exception(*content)

    def _vouched_for(self, content: Any) -> Any:
        """Raise if it may be the work of the wrong code. Snapshots get the inputs so far."""
        run, is_progress = self._run, isinstance(content, JobProgress)
        if run is None or (is_progress and not content.snapshots):
            return content
        if run.inputs.catch_up():
            self._used = {}
            if problem := run.fault():
                raise UsageError(problem.sentence("the trainer"))
        if not is_progress:
            return content
        if not self._used:
            sources = used_sources(run.folders.tree, run.inputs)
            self._used = {"inputs": run.packed_inputs(), "sources": sources}
        return replace(
            content, snapshots=tuple(replace(s, **self._used) for s in content.snapshots)
        )

    def kill(self) -> None:
        """End the process and all that it started."""
        with self._killing:
            self._cleanup.close()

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
        self._process.exit_code(timeout_seconds=5)
        self.kill()
        code = self._process.exit_code() or 0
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
        if not call.needs_worker:
            return call.function(*call.arguments)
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
                else:
                    process.kill()

    def close(self, *, busy_too: bool = True) -> None:
        """End the processes. The pool can be used again."""
        with self._lock:
            for process in (*self._idle, *(self._busy if busy_too else ())):
                process.kill()
            self._idle.clear()
