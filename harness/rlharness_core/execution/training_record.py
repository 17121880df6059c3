"""What the probe saw of a command that it only tracked."""

import hashlib
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rlharness_core.execution.evaluation import Activity, names_tell, training_environments
from rlharness_core.execution.trace_files import Entry, read_topic
from rlharness_core.probe.wire import records
from rlharness_core.probe.wire.records import STEP_COUNTER
from rlharness_core.records.histories import Curve

StreamKey = tuple[int, int]
"""A process id, and an environment's number in that process."""


@dataclass
class TrainingRecord:
    episode_returns: Curve | None = None
    """The raw returns of the training episodes, against the steps of those that have ended."""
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
    training = TrainingRecord()
    updates = list(read_topic(folder, records.UPDATES))
    ranks = {e.pid: e.record.rank for e in updates if isinstance(e.record, records.NewLearner)}
    first_rank = min(ranks.values(), key=lambda rank: (len(rank), rank), default="0")
    steps = [
        entry.timestamp_ns
        for entry in updates
        if isinstance(entry.record, records.OptimizerStep) and ranks[entry.pid] == first_rank
    ]
    training.optimizer_steps = len(steps)
    finals = [e.record for e in updates if isinstance(e.record, records.Fingerprint)]
    if finals:
        digests = sorted({final.digest for final in finals})
        training.fingerprint = hashlib.sha256("".join(digests).encode()).hexdigest()[:32]
        training.diverged = not all(final.finite for final in finals)
    _read_episodes(training, folder, steps)
    for _, pid, record in read_topic(folder, records.PROCESS):
        match record:
            case records.Started() if not training.python_version or pid in ranks:
                training.python_version = record.python_version
                training.import_path = record.import_path
            case records.Platform():
                training.platform = record.facts
    return training


def _step_totals(folder: Path) -> dict[StreamKey, int]:
    totals = {}
    for path in folder.glob(f"{STEP_COUNTER}-*"):
        _, pid, stream = path.name.split("-")
        totals[int(pid), int(stream)] = int.from_bytes(path.read_bytes(), "little")
    return totals


def _activities(entries: Sequence[Entry], steps: Sequence[int]) -> dict[StreamKey, Activity]:
    activities: dict[StreamKey, Activity] = defaultdict(Activity)
    reset_gaps: dict[StreamKey, int] = {}
    for timestamp_ns, pid, record in entries:
        key, gap = (pid, record.stream), bisect_left(steps, timestamp_ns)
        if gap == len(steps):
            continue
        activities[key].gaps.add(gap)
        if isinstance(record, records.AfterReset):
            reset_gaps[key] = gap
            activities[key].always_in_evaluation &= record.in_evaluation
        elif gap != reset_gaps.get(key, gap):
            activities[key].continues = True
            activities[key].gaps.update(range(reset_gaps[key], gap))
            reset_gaps[key] = gap
    return activities


def _read_episodes(training: TrainingRecord, folder: Path, steps: Sequence[int]) -> None:
    """Evaluation is left out, and so is what an environment starts after the last update."""
    entries = [e for e in read_topic(folder, records.STREAMS) if hasattr(e.record, "stream")]
    activities = _activities(entries, steps)
    trains, by_name = set(training_environments(activities)), names_tell(activities)
    counting: dict[StreamKey, bool] = {}
    counted_until = Counter[StreamKey]()
    episodes = []
    for timestamp_ns, pid, record in entries:
        key, in_time = (pid, record.stream), bool(steps) and timestamp_ns < steps[-1]
        if isinstance(record, records.AfterReset):
            if counting.get(key):
                training.env_steps += record.steps_before - counted_until[key]
            counted_until[key] = record.steps_before
            counting[key] = key in trains and in_time and not (by_name and record.in_evaluation)
        elif counting.get(key, key in trains) and in_time:
            episodes.append(record)
    for key, total in _step_totals(folder).items():
        training.env_steps += total - counted_until[key] if counting.get(key) else 0
    if episodes:
        env_steps = np.cumsum([episode.length for episode in episodes], dtype=np.int64)
        returns = np.array([episode.episode_return for episode in episodes], dtype=np.float64)
        training.episode_returns = Curve(env_steps, returns)
