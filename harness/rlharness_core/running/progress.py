"""Progress and time left over a number of runs, also where their length is not known yet."""

import threading
from collections.abc import Sequence

from rlharness_core.records.progress import Progress
from rlharness_core.records.results import RunResult


class TrainingProgress(Progress):
    """Counts environment steps. Any thread may use it.

    `lengths` has the steps that each run still has to take. A command's is None, and is estimated
    from the runs that have finished.
    """

    def __init__(self, description: str, lengths: Sequence[int | None]) -> None:
        self._estimated = None in lengths
        super().__init__(
            description, None if self._estimated else sum(filter(None, lengths)), "env steps"
        )
        self._name, self._runs, self._ended = description, len(lengths), 0
        self._finished_lengths: list[int] = []
        self._lock = threading.RLock()

    def advance(self, amount: int = 1) -> None:
        with self._lock:
            super().advance(amount)

    def end_run(self, result: RunResult) -> None:
        with self._lock:
            if result.reused:
                self.skip(result.env_steps)
            if not self._estimated:
                return
            self._ended += 1
            self.description = f"{self._name} ({self._ended} of {self._runs} runs)"
            if result.status == "finished" and result.env_steps:
                self._finished_lengths.append(result.env_steps)
                self.total = sum(self._finished_lengths) * self._runs // len(self._finished_lengths)
            self.advance(0)
