"""Hand queued tasks to workers as slots and memory come free."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from rlharness_core.running.capacity import Capacity, local_capacity
from rlharness_core.running.processes import ProcessPool, StoppedError
from rlharness_core.running.worker import Call, WorkerSpec


class Workers(Protocol):
    """Somewhere to run calls: this machine or a cluster."""

    def capacity(self) -> Capacity: ...

    def call(
        self,
        spec: WorkerSpec,
        call: Call,
        on_event: Callable[[Any], None],
        stopping: Callable[[], bool],
    ) -> Any:
        """As `WorkerProcess.call`. Several threads call this at once."""

    def close(self) -> None: ...


class LocalWorkers:
    """Processes on this machine."""

    def __init__(self, jobs: int | None) -> None:
        self._capacity, self._pool = local_capacity(jobs), ProcessPool()

    def capacity(self) -> Capacity:
        return self._capacity

    def call(
        self,
        spec: WorkerSpec,
        call: Call,
        on_event: Callable[[Any], None],
        stopping: Callable[[], bool],
    ) -> Any:
        # One more than the slots, so that even on one core a check's two sides both stay warm.
        return self._pool.call(spec, call, on_event, stopping, self._capacity.slots + 1)

    def close(self) -> None:
        self._pool.close()


@dataclass(frozen=True)
class Task:
    spec: WorkerSpec
    call: Call
    on_done: Callable[[Any, Exception | None], None]
    """Gets the result, or None and the exception. It may queue further tasks."""
    on_event: Callable[[Any], None] = lambda event: None
    on_start: Callable[[], None] = lambda: None
    memory_bytes: int = 0
    split: Callable[[int], list["Task"]] | None = None
    """The same work in at most so many tasks, for when workers would otherwise stand idle."""


class Dispatcher:
    """A first-in, first-out queue, with a thread for each task that is running."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._changed = threading.Condition()
        self._queue: deque[Task] = deque()
        self._running = self._finishing = self._expected = self._reserved_bytes = 0
        self.stopping = False

    def add(self, *tasks: Task, first: bool = False, expected: int = 0) -> None:
        """Queue tasks. `expected` says how much of the work that was announced they are.

        Once the dispatcher is stopping, they end with `StoppedError`.
        """
        with self._changed:
            if first:
                self._queue.extendleft(reversed(tasks))
            else:
                self._queue.extend(tasks)
            self._start_tasks(expected)

    def expect(self, change: int) -> None:
        """Count work that is about to be queued, so that its slot is not given away by a split."""
        with self._changed:
            self._expected += change
            self._changed.notify_all()

    def stop(self) -> None:
        """Ask the running tasks to save their work and end, and drop the queued ones."""
        with self._changed:
            self.stopping = True
            self._start_tasks()

    def wait(self) -> None:
        """Block until nothing is queued, running or expected."""
        with self._changed:
            while self._queue or self._running or self._finishing or self._expected:
                self._changed.wait()

    def _start_tasks(self, arrived: int = 0) -> None:
        capacity = self._workers.capacity()
        while self._queue and self._running < capacity.slots:
            announced = self._expected - arrived
            spare_slots = capacity.slots - self._running - len(self._queue) - announced
            task = self._queue.popleft()
            if spare_slots > 0 and task.split:
                task, *others = task.split(spare_slots + 1)
                self._queue.extendleft(reversed(others))
            if self._running and self._reserved_bytes + task.memory_bytes > capacity.memory_bytes:
                self._queue.appendleft(task)
                return
            self._running += 1
            self._reserved_bytes += task.memory_bytes
            threading.Thread(target=self._run, args=(task,), daemon=True).start()

    def _run(self, task: Task) -> None:
        result, failure = None, None
        try:
            if self.stopping:
                raise StoppedError("stopped")
            task.on_start()
            result = self._workers.call(task.spec, task.call, task.on_event, self._poll)
        except Exception as error:
            failure = error
        # The slot is free before `on_done` wakes whoever may want to fill it.
        with self._changed:
            self._running -= 1
            self._reserved_bytes -= task.memory_bytes
            self._finishing += 1
        try:
            task.on_done(result, failure)
        finally:
            with self._changed:
                self._finishing -= 1
                self._start_tasks()
                self._changed.notify_all()

    def _poll(self) -> bool:
        """Whether to stop. Running tasks ask often, which is also when a cluster may have grown."""
        with self._changed:
            self._start_tasks()
        return self.stopping
