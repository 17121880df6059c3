"""What the probe recorded during one run, read into tensors and streams."""

import json
import math
from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from rlharness_core.execution.evaluation import Activity, training_environments
from rlharness_core.execution.inputs import Inputs
from rlharness_core.execution.trace_files import Entry, read_topic
from rlharness_core.probe.wire import records

RUN_FACTS = "facts.json"
OUTPUTS, FIRST_STAGE_OUTPUTS = "outputs", "first-outputs"
"""The folders beside a trace that hold what the run wrote, and what its first command had."""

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


@dataclass(eq=False)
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
    requires_grad: bool
    readable: bool
    first_seen_ns: int
    rank: str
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


@dataclass(eq=False)
class Stream:
    """One environment's steps, with a column of digests for each of `ENVIRONMENT_FIELDS`."""

    id: str
    name: str
    width: int
    times_ns: "array[int]" = field(default_factory=_column)
    columns: "list[array[int]]" = field(default_factory=list)
    resets: dict[int, bool] = field(default_factory=dict)
    """The events that follow a reset, and whether an evaluation function took each."""
    ends: set[int] = field(default_factory=set)
    """The events at which an episode ended."""
    episode_ends: int = 0
    time_limits: int = 0


@dataclass(eq=False)
class Trace:
    """One run. Its times come from a clock that the run's processes share, and order its events."""

    folder: Path
    tensors: dict[TensorId, Tensor] = field(default_factory=dict)
    streams: dict[str, Stream] = field(default_factory=dict)
    logged: list[tuple[int, records.Logged]] = field(default_factory=list)
    aliases: dict[Any, Any] = field(default_factory=dict)
    """The earlier learner, tensor or stream that each one of a second command counts as."""
    step_times_ns: "array[int]" = field(default_factory=_column)
    """Of the first rank's optimizer steps, which the other ranks take with it."""
    second_stage_ns: float = math.inf
    stopped_at_budget_ns: int | None = None
    idle_optimizers: int = 0
    jittered_ns: float = math.inf
    started: bool = False
    from_cache: bool = False
    crash: str = ""
    """Why a process failed that had, or may have had, training to do."""
    unprobed: list[str] = field(default_factory=list)
    python: str = ""
    python_version: str = ""
    import_path: list[str] = field(default_factory=list)
    own_folders: list[str] = field(default_factory=list)
    ran: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    """Paths are relative inside the checkout, and absolute outside of it."""
    lines: dict[tuple[str, int | str], int] = field(default_factory=dict)
    """The time at which each traced line first ran."""
    generators: dict[str, int] = field(default_factory=dict)
    coarse_arithmetic: set[str] = field(default_factory=set)
    non_finite: list[tuple[int, str]] = field(default_factory=list)

    @property
    def cut_short(self) -> bool:
        return self.stopped_at_budget_ns is not None

    @property
    def own_code(self) -> set[str]:
        """The files of its checkout that ran."""
        return {path for path in self.ran if not path.startswith("/")}

    @cached_property
    def trained(self) -> list[Tensor]:
        return [tensor for tensor in self.tensors.values() if tensor.updates]

    @cached_property
    def most_updates(self) -> int:
        return max((tensor.updates for tensor in self.trained), default=0)

    @cached_property
    def ranks(self) -> list[str]:
        return sorted({tensor.rank for tensor in self.tensors.values()}, key=_rank_order)

    @cached_property
    def has_one_learner(self) -> bool:
        """Several ranks of one job count as one."""
        return len({t.id[0] for t in self.trained if t.rank == self.ranks[0]}) == 1

    @cached_property
    def training_environments(self) -> list[Stream]:
        activities = {stream: self._activity(stream) for stream in self.streams.values()}
        return training_environments(activities)

    def _activity(self, stream: Stream) -> Activity:
        events = self.training_events(stream)
        gaps = [self.optimizer_steps_before(time_ns) for time_ns in stream.times_ns[:events]]
        # A vector environment resets itself, so its episodes may always be under way.
        continues = any(
            gaps[at] != gaps[at - 1] and at not in stream.resets for at in range(1, events)
        )
        named = [in_evaluation for at, in_evaluation in stream.resets.items() if at < events]
        return Activity(set(gaps), continues, bool(named) and all(named))

    def training_events(self, stream: Stream) -> int:
        """How many of a stream's events come before the last optimizer step."""
        return bisect_left(stream.times_ns, self.step_times_ns[-1]) if self.step_times_ns else 0

    def optimizer_steps_before(self, time_ns: float) -> int:
        return bisect_left(self.step_times_ns, time_ns)

    def updates_before(self, time_ns: float) -> int:
        """The most updates that any one parameter had had. Splitting an optimizer keeps this."""
        steps = self.optimizer_steps_before(time_ns)
        return max((bisect_left(t.optimizer_steps, steps + 1) for t in self.trained), default=0)

    def env_steps_before(self, time_ns: float) -> int:
        streams = self.training_environments
        return sum(stream.width * bisect_left(stream.times_ns, time_ns) for stream in streams)

    def label(self, tensor: Tensor) -> str:
        """A tensor's name, with its model's class and its rank where the name is ambiguous."""
        twins = {other.root for other in self.tensors.values() if other.name == tensor.name}
        name = f"{tensor.root}.{tensor.name}" if len(twins) > 1 else tensor.name
        return name if tensor.rank == self.ranks[0] else f"{name} on rank {tensor.rank}"


def _rank_order(rank: str) -> tuple[int, str]:
    return len(rank), rank


def read_trace(folder: Path) -> Trace:
    trace = Trace(folder)
    if (folder / RUN_FACTS).exists():
        facts = json.loads((folder / RUN_FACTS).read_bytes())
        trace.own_folders, trace.unprobed = facts["own_folders"], facts["unprobed"]
    learners = _UpdateReader(trace).read()
    _read_streams(trace)
    _read_processes(trace, learners)
    return trace


class _UpdateReader:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._unique = UniqueNames()
        self._learners: dict[int, tuple[str, str]] = {}
        """The name and rank of each process that has stepped an optimizer."""
        self._groups: dict[tuple[str, int], dict[str, float]] = {}
        self._step_times_ns: dict[str, array[int]] = defaultdict(_column)

    def read(self) -> set[int]:
        """Fill in the trace, and return the ids of the processes that learned."""
        trace = self._trace
        for entry in read_topic(trace.folder, records.UPDATES):
            # What a launcher starts after the budget is no part of the check.
            if isinstance(entry.record, records.NewLearner) and not trace.cut_short:
                self._add_learner(entry)
            elif entry.pid in self._learners:
                self._add(entry, *self._learners[entry.pid])
        if self._step_times_ns:
            trace.step_times_ns = self._step_times_ns[min(self._step_times_ns, key=_rank_order)]
        return set(self._learners)

    def _add_learner(self, entry: Entry) -> None:
        trace, record = self._trace, entry.record
        name = self._unique(record.name or f"rank {record.rank}")
        if record.stage:
            trace.second_stage_ns = min(trace.second_stage_ns, entry.timestamp_ns)
        if record.continues:
            taken = {*trace.aliases, *trace.aliases.values()}
            earlier = (n for n, rank in self._learners.values() if rank == record.rank)
            trace.aliases[name] = next((n for n in earlier if n not in taken), name)
        self._learners[entry.pid] = (name, record.rank)
        trace.generators = trace.generators or record.generators

    def _tensor(self, learner: str, number: int) -> Tensor:
        return self._trace.tensors[self._trace.aliases.get((learner, number), (learner, number))]

    def _add(self, entry: Entry, learner: str, rank: str) -> None:
        trace, (timestamp_ns, _, record) = self._trace, entry
        match record:
            case records.OptimizerStep():
                self._step_times_ns[rank].append(timestamp_ns)
                for update in map(records.UpdateDigests._make, record.updates):
                    tensor = self._tensor(learner, update.tensor)
                    tensor.optimizer_steps.append(len(self._step_times_ns[rank]))
                    tensor.gradients.append(update.gradient)
                    tensor.results.append(update.result)
                    tensor.hyperparameters.append(self._groups[learner, update.group])
            case records.Hyperparameters():
                self._groups[learner, record.group] = record.values
            case records.NewTensor():
                self._add_tensor(Tensor((learner, record.tensor), *record[1:], timestamp_ns, rank))
            case records.InOptimizer():
                self._tensor(learner, record.tensor).optimized = True
            case records.FirstGradient():
                tensor = self._tensor(learner, record.tensor)
                tensor.first_gradient = tensor.first_gradient or record.sketch
            case records.FinalValues():
                for number, digest in enumerate(record.digests):
                    self._tensor(learner, number).final = digest
            case records.NonFinite():
                trace.non_finite.append((timestamp_ns, record.what))
            case records.CoarseArithmetic():
                trace.coarse_arithmetic.add(record.dtype)
            case records.Jittered():
                trace.jittered_ns = min(trace.jittered_ns, timestamp_ns)
            case records.StoppedAtBudget():
                trace.stopped_at_budget_ns = timestamp_ns
                trace.idle_optimizers = max(trace.idle_optimizers, record.idle_optimizers)

    def _add_tensor(self, tensor: Tensor) -> None:
        trace = self._trace
        if (earlier := trace.aliases.get(tensor.id[0])) is not None:
            taken = set(trace.aliases.values())
            alike = [
                other
                for other in trace.tensors.values()
                if other.id[0] == earlier and other.id not in taken
                if (other.name, other.shape) == (tensor.name, tensor.shape)
            ]
            if alike:
                trace.aliases[tensor.id] = min(alike, key=lambda t: t.final != tensor.initial).id
                return
        trace.tensors[tensor.id] = tensor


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
                stream = Stream(unique(record.name, record.process), record.name, record.width)
                known[pid, record.stream] = _add_stream(trace, stream, record)
            case records.AfterReset():
                stream = known[pid, record.stream]
                stream.resets[len(stream.times_ns)] = record.in_evaluation
            case records.EpisodeEnds():
                stream = known[pid, record.stream]
                stream.ends.add(len(stream.times_ns) - 1)
                stream.episode_ends += record.episodes
                stream.time_limits += record.time_limits
            case records.Logged():
                trace.logged.append((timestamp_ns, record))
            case records.NonFinite():
                trace.non_finite.append((timestamp_ns, record.what))
    trace.streams = {key: stream for key, stream in trace.streams.items() if stream.times_ns}


def _add_stream(trace: Trace, stream: Stream, record: records.NewStream) -> Stream:
    if record.continues:
        taken = {*trace.aliases, *trace.aliases.values()}
        free = (s for s in trace.streams.values() if s.width == stream.width and s.id not in taken)
        earlier = min(free, key=lambda other: other.name != stream.name, default=stream)
        trace.aliases[stream.id] = earlier.id
        stream = earlier
    trace.streams[stream.id] = stream
    return stream


def _read_processes(trace: Trace, learners: set[int]) -> None:
    inside = f"{json.loads((trace.folder / 'options.json').read_bytes())['tree']}/"
    inputs = Inputs(trace.folder)
    trace.ran = {path.removeprefix(inside) for path in inputs.ran}
    trace.read = {path.removeprefix(inside) for path in inputs.read}
    for timestamp_ns, pid, record in _until_budget(trace, records.PROCESS):
        match record:
            case records.RanLine():
                place = (record.path.removeprefix(inside), record.line)
                trace.lines.setdefault(place, timestamp_ns)
            case records.CoarseArithmetic():
                trace.coarse_arithmetic.add(record.dtype)
            case records.Crashed() if record.pid in learners or not record.is_daemon:
                trace.crash = trace.crash or record.reason
            case records.Started() if not trace.started or pid in learners:
                trace.started = True
                trace.python, trace.python_version = record.python, record.python_version
                trace.import_path = [e for e in record.import_path if not e.startswith(inside[:-1])]
