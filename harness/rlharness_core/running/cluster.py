"""Run calls on a Dask cluster. No other module imports Dask.

A Dask task only relays: the call runs in a worker process of ours beside the Dask worker, as it
would locally. Its code arrives in the task and its events return through a queue, so the machines
need no common disk. Large files go through queues in pieces, in both directions.
"""

import contextlib
import pickle
import time
import uuid
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rlharness_core.execution.watchdog import scratch_folder
from rlharness_core.records.errors import UsageError
from rlharness_core.records.progress import note
from rlharness_core.running.capacity import USABLE_MEMORY, Capacity
from rlharness_core.running.file_transfer import Outgoing, is_piece, read_message, write_piece
from rlharness_core.running.processes import (
    ClusterLostError,
    ProcessPool,
    StoppedError,
    WorkerLostError,
)
from rlharness_core.running.worker import Call, WorkerSpec

try:
    import distributed
except ImportError:
    raise UsageError(
        "--cluster needs Dask; install it with pip install 'dask[distributed]'"
    ) from None

CONNECT_SECONDS = 10
POLL_SECONDS = 0.25
CAPACITY_EVERY_SECONDS = 2.0
_ASK_SCHEDULER_EVERY_SECONDS = 2.0
_UNLIMITED_BYTES = 2**50
_QUEUE_LENGTH = 8
"""A sender waits once a queue is this long, which bounds the memory that a large file takes."""

_pool = ProcessPool()
"""On each Dask worker, the processes that stay warm between its tasks."""


class ClusterWorkers:
    """One slot for each thread of the cluster's workers, or `jobs` if that is fewer."""

    def __init__(self, address: str, jobs: int | None) -> None:
        try:
            self._client = distributed.Client(
                address, timeout=CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError, TypeError) as error:
            reason = "nothing answers there" if isinstance(error, OSError) else error
            raise UsageError(
                f"cannot reach a Dask scheduler at {address!r}: {reason}; "
                "give the address that it printed, such as tcp://127.0.0.1:8786"
            ) from None
        self._jobs, self._closed = jobs, False
        self._capacity, self._measured_at = Capacity(1, _UNLIMITED_BYTES), -CAPACITY_EVERY_SECONDS
        self._empty = False

    def capacity(self) -> Capacity:
        if time.monotonic() - self._measured_at >= CAPACITY_EVERY_SECONDS and not self._closed:
            self._measured_at = time.monotonic()
            with contextlib.suppress(Exception):  # The calls report a scheduler that is gone.
                self._measure(self._client.scheduler_info(n_workers=-1)["workers"].values())
        return self._capacity

    def _measure(self, workers: Any) -> None:
        if workers:
            threads = sum(worker["nthreads"] for worker in workers)
            slots = min(threads, self._jobs or threads)
            least = min((w["memory_limit"] or _UNLIMITED_BYTES) / w["nthreads"] for w in workers)
            self._capacity = Capacity(slots, int(slots * least * USABLE_MEMORY))
        elif not self._empty:
            note("the cluster has no workers; waiting for one")
        self._empty = not workers

    def call(
        self,
        spec: WorkerSpec,
        call: Call,
        on_event: Callable[[Any], None],
        stopping: Callable[[], bool],
    ) -> Any:
        name = f"rlharness-{uuid.uuid4().hex}"
        try:
            with scratch_folder("received-") as folder:
                kind, content = self._follow(
                    name, Outgoing((spec, call)), folder, on_event, stopping
                )
        except StoppedError:
            raise
        except Exception as error:
            raise self._explained(error) from error
        if kind == "error":
            raise content
        return content

    def _explained(self, error: Exception) -> Exception:
        """One of Dask's own errors. Those of a call come back as its outcome."""
        if self._client.status != "running":
            return ClusterLostError("the connection to the Dask scheduler was lost")
        if isinstance(error, OSError | CancelledError | distributed.KilledWorker):
            return WorkerLostError("the Dask worker was lost")
        return UsageError(
            f"the cluster cannot start the job ({' '.join(str(error).split())[:200]}); "
            "install the same rlharness on its scheduler and workers"
        )

    def _follow(
        self,
        name: str,
        work: Outgoing,
        folder: Path,
        on_event: Callable[[Any], None],
        stopping: Callable[[], bool],
    ) -> tuple[str, Any]:
        if self._client.status != "running":
            raise ConnectionError
        events, inputs = _queues(name, self._client)
        pieces = work.pieces()
        piece = next(pieces, None)
        started, stop = (distributed.Event(f"{name}-{what}", self._client) for what in _SIGNALS)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            task = self._client.submit(
                _relay, name, version("rlharness"), work.pickled, bool(piece), key=name
            )
        try:
            while True:
                done = task.done()
                received = events.get(batch=True)
                for event in received:
                    if is_piece(event):
                        write_piece(event, folder)
                    else:
                        on_event(read_message(event, folder))
                if done:
                    outcome: tuple[str, Any] = pickle.loads(task.result())
                    return outcome
                if stopping():
                    stop.set()
                    if self._closed or not started.is_set() or self._empty:
                        raise StoppedError("stopped")
                with contextlib.suppress(TimeoutError):
                    if piece is not None:  # An empty piece tells the task that it has them all.
                        inputs.put(piece, timeout=POLL_SECONDS)
                        piece = next(pieces, b"") if piece else None
                    elif not received:
                        task.exception(timeout=POLL_SECONDS)
        finally:
            with contextlib.suppress(Exception):
                task.release()
                events.close()
                inputs.close()
                started.clear()
                stop.clear()

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(Exception):
            self._client.run(_end_idle_processes, on_error="ignore")
        self._client.close()


_SIGNALS = ("started", "stop")


def _queues(name: str, client: Any) -> tuple[Any, Any]:
    """The queue of a task's events, and that of the pieces of its files."""
    events, inputs = (distributed.Queue(one, client, _QUEUE_LENGTH) for one in (name, f"{name}-in"))
    return events, inputs


def _relay(name: str, driver_version: str, work: bytes, has_files: bool) -> bytes:
    """The Dask task. Its outcome is pickled, so that Dask logs no user's error as its own."""
    try:
        return pickle.dumps(("result", _relayed_call(name, driver_version, work, has_files)))
    except Exception as error:
        return pickle.dumps(("error", error))


def _relayed_call(name: str, driver_version: str, work: bytes, has_files: bool) -> Any:
    if version("rlharness") != driver_version:
        raise UsageError(
            f"a worker of the cluster has rlharness {version('rlharness')}, and this is "
            f"{driver_version}; install the same version on both"
        )
    client, worker = distributed.get_client(), distributed.get_worker()
    started, stop = (distributed.Event(f"{name}-{what}", client) for what in _SIGNALS)
    if started.is_set():
        # Dask is running a dead worker's task again, but only the driver has the last checkpoint.
        raise WorkerLostError("the Dask worker was lost")
    started.set()
    events, inputs = _queues(name, client)
    threads = client.nthreads([worker.address])[worker.address]

    asked_at, abandoned = time.monotonic(), False

    def stopping() -> bool:
        """The scheduler withdraws the task of a driver that is gone, but cannot stop its thread."""
        nonlocal asked_at, abandoned
        if time.monotonic() - asked_at >= _ASK_SCHEDULER_EVERY_SECONDS:
            asked_at = time.monotonic()
            abandoned = name not in client.processing([worker.address]).get(worker.address, ())
        return abandoned or bool(stop.is_set())

    def patiently(operation: Callable[..., Any], *arguments: Any) -> Any:
        """Wait for a queue for as long as there is a driver at its other end."""
        while True:
            try:
                return operation(*arguments, timeout=_ASK_SCHEDULER_EVERY_SECONDS)
            except TimeoutError:
                if stopping() and abandoned:
                    raise StoppedError("stopped") from None

    def send(event: Any) -> None:
        outgoing = Outgoing(event)
        for piece in outgoing.pieces():
            patiently(events.put, piece)
        patiently(events.put, outgoing.pickled)
        for files in outgoing.file_sets:
            files.remove()

    try:
        with scratch_folder("received-") as folder:
            while has_files and (piece := patiently(inputs.get)):
                write_piece(piece, folder)
            spec, call = read_message(work, folder)
            return _pool.call(spec, call, send, stopping, threads + 1)
    finally:
        events.close()
        inputs.close()


def _end_idle_processes() -> None:
    _pool.close(busy_too=False)
