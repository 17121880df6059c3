"""What the probe saw of a command that it only tracked, during the run or after it."""

import hashlib
import math
import sys
import time
from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlharness_core.execution.evaluation import Activity, names_tell, training_environments
from rlharness_core.execution.trace_files import Entry, read_topic
from rlharness_core.probe.wire import records
from rlharness_core.probe.wire.records import STEP_COUNTER
from rlharness_core.records import metric_names

StreamKey = tuple[int, int]
"""A process id, and an environment's number in that process."""


@dataclass(frozen=True)
class TimedPoints:
    """One metric in the order in which it was logged."""

    steps: NDArray[np.int64]
    values: NDArray[np.float64]
    times: NDArray[np.float64]
    """In seconds since 1970."""


@dataclass
class TrainingRecord:
    episode_returns: TimedPoints | None = None
    """The raw returns of the training episodes, against the steps of those that have ended."""
    episode_successes: TimedPoints | None = None
    """The `is_success` of those whose last `info` had one."""
    logged: dict[str, TimedPoints] = field(default_factory=dict)
    """What it handed to loggers and trackers."""
    settings: dict[str, Any] = field(default_factory=dict)
    """What it parsed, or gave to a tracker as its config."""
    envs: list[str] = field(default_factory=list)
    """The ids of its training environments, or of all while none is known to train."""
    env_steps: int = 0
    """Training steps only."""
    optimizer_steps: int = 0
    """Counted once, however many ranks take them together."""
    fingerprint: str | None = None
    """A digest of the final trained parameters. None if no process that trained ended in order."""
    diverged: bool = False
    """Whether one of those parameters is NaN or infinite."""
    python_version: str = ""
    import_path: list[str] = field(default_factory=list)
    platform: dict[str, str] = field(default_factory=dict)


def env_steps_so_far(folder: Path) -> int:
    """All environment steps of a run that is under way, evaluation included. This is cheap."""
    return sum(_step_totals(folder).values())


def read_training(folder: Path) -> TrainingRecord:
    return TrainingReader(folder).read()


@dataclass
class _Stream:
    """An environment, up to the last optimizer step."""

    number: int
    activity: Activity = field(default_factory=Activity)
    last_reset: records.AfterReset | None = None
    last_reset_gap: int | None = None
    steps: Counter[bool] = field(default_factory=Counter)
    """Those before the last reset, by whether a function named like an evaluation took them."""


class TrainingReader:
    """Follows a trace as it grows. Each `read` parses only what is new."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._positions: dict[Path, int] = {}
        self._clock_start = time.time() - time.monotonic()
        self._ranks: dict[int, str] = {}
        self._steps_of_rank: dict[str, array[int]] = defaultdict(lambda: array("q"))
        self._fingerprints: list[records.Fingerprint] = []
        self._process: list[Entry] = []
        self._env_ids: dict[StreamKey, str] = {}
        self._streams: dict[StreamKey, _Stream] = {}
        self._since_last_step: list[Entry] = []
        """Only a later optimizer step shows that these resets and episodes belong to training."""
        self._episodes = array("d")
        """Rows of: stream, in evaluation, length, return, success, timestamp."""
        self._logged: dict[tuple[str, str], array[float]] = defaultdict(lambda: array("d"))
        """For each logger and metric, rows of: step, value, timestamp."""
        self._calls = Counter[str]()
        self._first_logged_ns = math.inf

    def read(self) -> TrainingRecord:
        steps = self._read_updates()
        self._read_streams(steps)
        self._process += read_topic(self._folder, records.PROCESS, self._positions)
        training = TrainingRecord(optimizer_steps=len(steps))
        if self._fingerprints:
            digests = sorted({final.digest for final in self._fingerprints})
            training.fingerprint = hashlib.sha256("".join(digests).encode()).hexdigest()[:32]
            training.diverged = not all(final.finite for final in self._fingerprints)
        training.logged = self._logged_points()
        self._add_episodes(training)
        self._add_process(training, began_ns=min([self._first_logged_ns, *steps[:1]]))
        return training

    def _read_updates(self) -> "array[int]":
        """The times of the first rank's optimizer steps."""
        for timestamp_ns, pid, record in read_topic(self._folder, records.UPDATES, self._positions):
            match record:
                case records.OptimizerStep():
                    self._steps_of_rank[self._ranks[pid]].append(timestamp_ns)
                case records.NewLearner():
                    self._ranks[pid] = record.rank
                case records.Fingerprint():
                    self._fingerprints.append(record)
        first_rank = min(self._ranks.values(), key=lambda rank: (len(rank), rank), default="0")
        return self._steps_of_rank[first_rank]

    def _read_streams(self, steps: "array[int]") -> None:
        for entry in read_topic(self._folder, records.STREAMS, self._positions):
            match record := entry.record:
                case records.AfterReset() | records.Episode():
                    self._since_last_step.append(entry)
                case records.Logged():
                    self._add_logged(entry.timestamp_ns, record)
                case records.EnvId():
                    self._env_ids[entry.pid, record.stream] = record.env_id
        if not steps:
            return
        entries, self._since_last_step = self._since_last_step, []
        for entry in entries:
            gap = bisect_left(steps, entry.timestamp_ns)
            if gap < len(steps):
                self._add_to_stream(entry, gap)
            else:
                self._since_last_step.append(entry)

    def _add_logged(self, timestamp_ns: int, logged: records.Logged) -> None:
        """Without a step, it is the count of steps among the values, or else the call's number."""
        step: float | None = logged.step
        if step is None:
            counter = metric_names.find(metric_names.SURE_ENV_STEPS, logged.values)
            is_count = counter is not None and math.isfinite(logged.values[counter])
            step = logged.values[str(counter)] if is_count else self._calls[logged.source]
        self._calls[logged.source] += 1
        self._first_logged_ns = min(self._first_logged_ns, timestamp_ns)
        for name, value in logged.values.items():
            self._logged[logged.source, name].extend((step, value, timestamp_ns))

    def _logged_points(self) -> dict[str, TimedPoints]:
        """Two loggers may count in different units, so a metric has the points of only one."""
        logged: dict[str, TimedPoints] = {}
        for (_, name), rows in self._logged.items():
            steps, values, timestamps = np.array(rows).reshape(-1, 3).T
            if not steps.any():  # MLflow takes a missing step for 0.
                steps = np.arange(len(steps))
            if name not in logged or steps[-1] > logged[name].steps[-1]:
                logged[name] = self._points(steps, values, timestamps)
        return logged

    def _add_to_stream(self, entry: Entry, gap: int) -> None:
        record, key = entry.record, (entry.pid, entry.record.stream)
        if key not in self._streams:
            self._streams[key] = _Stream(len(self._streams))
        stream = self._streams[key]
        activity, last = stream.activity, stream.last_reset
        activity.gaps.add(gap)
        if isinstance(record, records.AfterReset):
            if last:
                stream.steps[last.in_evaluation] += record.steps_before - last.steps_before
            stream.last_reset, stream.last_reset_gap = record, gap
            activity.always_in_evaluation &= record.in_evaluation
            return
        if stream.last_reset_gap is not None and stream.last_reset_gap != gap:
            activity.continues = True
            activity.gaps.update(range(stream.last_reset_gap, gap))
            stream.last_reset_gap = gap
        self._episodes.extend((stream.number, bool(last and last.in_evaluation), record.length))
        self._episodes.extend((record.episode_return, record.success, entry.timestamp_ns))

    def _add_episodes(self, training: TrainingRecord) -> None:
        """Evaluation is left out, and so is what an environment starts after the last update."""
        activities = {key: stream.activity for key, stream in self._streams.items()}
        trains, by_name = training_environments(activities), names_tell(activities)
        ends = _step_totals(self._folder)
        for _, pid, record in reversed(self._since_last_step) if trains else ():
            if isinstance(record, records.AfterReset):
                ends[pid, record.stream] = record.steps_before
        for key in trains:
            steps = self._streams[key].steps.copy()
            if last := self._streams[key].last_reset:
                steps[last.in_evaluation] += ends.get(key, last.steps_before) - last.steps_before
            training.env_steps += steps[False] + (0 if by_name else steps[True])
        named = self._env_ids.keys() & trains if trains else self._env_ids
        training.envs = sorted({self._env_ids[key] for key in named})

        rows = np.array(self._episodes).reshape(-1, 6)
        in_training = np.isin(rows[:, 0], [self._streams[key].number for key in trains])
        rows = rows[in_training & ~(by_name & (rows[:, 1] > 0))]
        lengths, returns, successes, timestamps = rows[:, 2:].T
        env_steps = np.cumsum(lengths)
        if len(rows):
            training.episode_returns = self._points(env_steps, returns, timestamps)
        if (told := ~np.isnan(successes)).any():
            columns = (env_steps[told], successes[told], timestamps[told])
            training.episode_successes = self._points(*columns)

    def _add_process(self, training: TrainingRecord, began_ns: float) -> None:
        """Until training begins, a setting's later value counts. Then it stays as it is."""
        for timestamp_ns, pid, record in self._process:
            match record:
                case records.Started() if not training.python_version or pid in self._ranks:
                    training.python_version = record.python_version
                    training.import_path = record.import_path
                case records.Platform():
                    training.platform = record.facts
                case records.Settings():
                    for name, value in record.values.items():
                        if timestamp_ns < began_ns or name not in training.settings:
                            training.settings[name] = value

    def _points(self, *columns: NDArray[np.float64]) -> TimedPoints:
        steps, values, timestamps_ns = columns
        times = self._clock_start + timestamps_ns / 1e9
        return TimedPoints(steps.astype(np.int64), values.copy(), times)


def _step_totals(folder: Path) -> dict[StreamKey, int]:
    totals = {}
    for path in folder.glob(f"{STEP_COUNTER}-*"):
        _, pid, stream = path.name.split("-")
        totals[int(pid), int(stream)] = int.from_bytes(path.read_bytes(), sys.byteorder)
    return totals
