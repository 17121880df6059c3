"""Read what the probe wrote during one run."""

import json
import math
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path

from rlharness_core.launching.trace_files import Entry, read_topic
from rlharness_core.probe import records
from rlharness_core.probe.signals import STREAM_FIELDS, EventField

TensorId = tuple[str, int]
"""The learner's name and the tensor's number in that process."""

_column = partial(array, "q")


class UniqueNames:
    """Tells apart things of one name by their order: `seed 3 #0`, `seed 3 #1`."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def __call__(self, *parts: str) -> str:
        name = " ".join(parts)
        self._counts[name] += 1
        return f"{name} #{self._counts[name] - 1}"


@dataclass
class Tensor:
    """A parameter or buffer. The columns have one entry for each of its updates."""

    id: TensorId
    name: str
    root: str
    layer: int
    shape: list[int]
    dtype: str
    is_parameter: bool
    created_ns: int
    initial: int
    sketch: list[float]
    first_seen_ns: int
    optimized: bool = False
    first_gradient: list[float] | None = None
    final: int | None = None
    optimizer_steps: "array[int]" = field(default_factory=_column)
    gradients: "array[int]" = field(default_factory=_column)
    results: "array[int]" = field(default_factory=_column)
    hyperparameters: list[dict[str, float]] = field(default_factory=list)

    @property
    def updates(self) -> int:
        return len(self.gradients)


@dataclass
class Stream:
    """One environment's steps or one metric's values: a column of digests for each field."""

    id: str
    kind: str
    name: str
    width: int
    times_ns: "array[int]" = field(default_factory=_column)
    columns: "list[array[int]]" = field(default_factory=list)
    episode_ends: int = 0
    time_limits: int = 0

    @property
    def fields(self) -> tuple[EventField, ...]:
        return STREAM_FIELDS[self.kind]


@dataclass(eq=False)
class Trace:
    """One run. Its times come from a clock that the run's processes share, and order its events."""

    folder: Path
    tensors: dict[TensorId, Tensor] = field(default_factory=dict)
    streams: dict[str, Stream] = field(default_factory=dict)
    step_times_ns: "array[int]" = field(default_factory=_column)
    stopped_at_budget_ns: int | None = None
    started: bool = False
    from_cache: bool = False
    python: str = ""
    python_version: str = ""
    import_path: list[str] = field(default_factory=list)
    ran: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    """Files that were run or read: relative inside the export, absolute outside of it."""
    lines: dict[tuple[str, int], int] = field(default_factory=dict)
    """The moment at which each traced line first ran."""
    generators: dict[str, int] = field(default_factory=dict)
    autocast: set[str] = field(default_factory=set)
    non_finite: list[tuple[int, str]] = field(default_factory=list)

    @property
    def cut_short(self) -> bool:
        return self.stopped_at_budget_ns is not None

    @cached_property
    def trained(self) -> list[Tensor]:
        return [tensor for tensor in self.tensors.values() if tensor.updates]

    @cached_property
    def most_updates(self) -> int:
        return max((tensor.updates for tensor in self.trained), default=0)

    @cached_property
    def environments(self) -> list[Stream]:
        return [stream for stream in self.streams.values() if stream.kind == "environment"]

    @cached_property
    def training_environments(self) -> list[Stream]:
        """Those that step between most updates. One that rarely does is taken for evaluation."""
        gaps = [
            len({self.optimizer_steps_before(m) for m in s.times_ns[: self.training_events(s)]})
            for s in self.environments
        ]
        most = max(gaps, default=0)
        return [s for s, count in zip(self.environments, gaps, strict=True) if 2 * count > most]

    def training_events(self, stream: Stream) -> int:
        """How many of a stream's events come before the last optimizer step."""
        return bisect_left(stream.times_ns, self.step_times_ns[-1]) if self.step_times_ns else 0

    def optimizer_steps_before(self, time_ns: float) -> int:
        return bisect_left(self.step_times_ns, time_ns)

    def env_steps_before(self, time_ns: float) -> int:
        streams = self.training_environments
        return sum(stream.width * bisect_left(stream.times_ns, time_ns) for stream in streams)

    def label(self, tensor: Tensor) -> str:
        """A tensor's name, after its model's class where the name alone is ambiguous."""
        twins = {other.root for other in self.tensors.values() if other.name == tensor.name}
        return f"{tensor.root}.{tensor.name}" if len(twins) > 1 else tensor.name


def read_trace(folder: Path) -> Trace:
    trace = Trace(folder)
    _read_updates(trace)
    _read_streams(trace)
    _read_processes(trace)
    return trace


def _read_updates(trace: Trace) -> None:
    unique = UniqueNames()
    learners: dict[int, str] = {}
    groups: dict[tuple[str, int], dict[str, float]] = {}
    for timestamp_ns, pid, record in read_topic(trace.folder, records.UPDATES):
        # What a launcher starts after the budget is no part of the check.
        if isinstance(record, records.NewLearner) and not trace.cut_short:
            learners[pid] = unique("rank", record.rank)
            trace.generators = trace.generators or record.generators
        if pid not in learners:
            continue
        learner = learners[pid]
        match record:
            case records.OptimizerStep():
                trace.step_times_ns.append(timestamp_ns)
                for update in map(records.UpdateDigests._make, record.updates):
                    tensor = trace.tensors[learner, update.tensor]
                    tensor.optimizer_steps.append(len(trace.step_times_ns))
                    tensor.gradients.append(update.gradient)
                    tensor.results.append(update.result)
                    tensor.hyperparameters.append(groups[learner, update.group])
            case records.Hyperparameters():
                groups[learner, record.group] = record.values
            case records.NewTensor():
                key = (learner, record.tensor)
                trace.tensors[key] = Tensor(key, *record[1:], first_seen_ns=timestamp_ns)
            case records.InOptimizer():
                trace.tensors[learner, record.tensor].optimized = True
            case records.FirstGradient():
                trace.tensors[learner, record.tensor].first_gradient = record.sketch
            case records.FinalValues():
                for index, digest in enumerate(record.digests):
                    trace.tensors[learner, index].final = digest
            case records.NonFinite():
                trace.non_finite.append((timestamp_ns, record.what))
            case records.StoppedAtBudget():
                trace.stopped_at_budget_ns = timestamp_ns


def _until_budget(trace: Trace, topic: str) -> Iterator[Entry]:
    end_ns = trace.stopped_at_budget_ns or math.inf
    return takewhile(lambda entry: entry.timestamp_ns <= end_ns, read_topic(trace.folder, topic))


def _read_streams(trace: Trace) -> None:
    unique = UniqueNames()
    known: dict[tuple[int, int], Stream] = {}
    for timestamp_ns, pid, record in _until_budget(trace, records.STREAMS):
        match record:
            case records.Event():
                stream = known[pid, record.stream]
                stream.times_ns.append(timestamp_ns)
                stream.columns = stream.columns or [_column() for _ in record.digests]
                for column, digest in zip(stream.columns, record.digests, strict=True):
                    column.append(digest)
            case records.NewStream():
                stream = Stream(unique(record.kind, record.name), *record[1:])
                known[pid, record.stream] = trace.streams[stream.id] = stream
            case records.EpisodeEnds():
                known[pid, record.stream].episode_ends += record.episodes
                known[pid, record.stream].time_limits += record.time_limits
            case records.NonFinite():
                trace.non_finite.append((timestamp_ns, record.what))
    trace.streams = {key: stream for key, stream in trace.streams.items() if stream.times_ns}


def _read_processes(trace: Trace) -> None:
    inside = f"{json.loads((trace.folder / 'options.json').read_bytes())['tree']}/"
    learner_pids = {int(path.name.split("-")[1]) for path in trace.folder.glob("updates-*")}
    for timestamp_ns, pid, record in _until_budget(trace, records.PROCESS):
        match record:
            case records.RanFile():
                trace.ran.add(record.path.removeprefix(inside))
            case records.ReadFile():
                trace.read.add(record.path.removeprefix(inside))
            case records.RanLine():
                place = (record.path.removeprefix(inside), record.line)
                trace.lines.setdefault(place, timestamp_ns)
            case records.Autocast():
                trace.autocast.add(record.dtype)
            case records.Started() if not trace.started or pid in learner_pids:
                trace.started = True
                trace.python, trace.python_version = record.python, record.python_version
                trace.import_path = [e for e in record.import_path if not e.startswith(inside[:-1])]
