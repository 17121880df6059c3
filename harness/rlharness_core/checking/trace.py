"""Read what the probe wrote during one run."""

from array import array
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from rlharness_core.launching.trace_files import records
from rlharness_core.probe.options import ProbeOptions

TensorId = tuple[str, int]
"""The learner's name and the tensor's number in that process."""

_column = partial(array, "q")


class Namer:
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
    born: int
    initial: int
    sketch: list[float]
    first_seen: int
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
    moments: "array[int]" = field(default_factory=_column)
    columns: "list[array[int]]" = field(default_factory=list)
    episode_ends: int = 0
    time_limits: int = 0


@dataclass
class Trace:
    """A moment is a reading of the clock that a run's processes share. It only orders events."""

    folder: Path
    tensors: dict[TensorId, Tensor] = field(default_factory=dict)
    streams: dict[str, Stream] = field(default_factory=dict)
    step_moments: "array[int]" = field(default_factory=_column)
    cut_at: int | None = None
    started: bool = False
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
        return self.cut_at is not None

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
            len({self.optimizer_steps_before(m) for m in s.moments[: self.training_events(s)]})
            for s in self.environments
        ]
        most = max(gaps, default=0)
        return [s for s, count in zip(self.environments, gaps, strict=True) if 2 * count > most]

    def training_events(self, stream: Stream) -> int:
        """How many of a stream's events come before the last optimizer step."""
        return bisect_left(stream.moments, self.step_moments[-1]) if self.step_moments else 0

    def optimizer_steps_before(self, moment: float) -> int:
        return bisect_left(self.step_moments, moment)

    def env_steps_before(self, moment: float) -> int:
        streams = self.training_environments
        return sum(stream.width * bisect_left(stream.moments, moment) for stream in streams)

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
    namer = Namer()
    learners: dict[str, str] = {}
    groups: dict[tuple[str, int], dict[str, float]] = {}
    for moment, file, kind, fields in records(trace.folder, "updates"):
        # What a launcher starts after the cut is no part of the check.
        if kind == "learner" and not trace.cut_short:
            learners[file] = namer("rank", fields[0])
            trace.generators = trace.generators or fields[1]
        if file not in learners:
            continue
        learner = learners[file]
        if kind == "step":
            trace.step_moments.append(moment)
            for index, group, gradient, result in fields[0]:
                tensor = trace.tensors[learner, index]
                tensor.optimizer_steps.append(len(trace.step_moments))
                tensor.gradients.append(gradient)
                tensor.results.append(result)
                tensor.hyperparameters.append(groups[learner, group])
        elif kind == "group":
            groups[learner, fields[0]] = fields[1]
        elif kind == "tensor":
            key = (learner, fields[0])
            trace.tensors[key] = Tensor(id=key, first_seen=moment, **fields[1])
        elif kind == "optimized":
            trace.tensors[learner, fields[0]].optimized = True
        elif kind == "first_gradient":
            trace.tensors[learner, fields[0]].first_gradient = fields[1]
        elif kind == "final":
            for index, digest in enumerate(fields[0]):
                trace.tensors[learner, index].final = digest
        elif kind == "non_finite":
            trace.non_finite.append((moment, fields[0]))
        elif kind == "cut":
            trace.cut_at = moment


def _read_streams(trace: Trace) -> None:
    namer = Namer()
    known: dict[tuple[str, int], Stream] = {}
    for moment, file, kind, fields in records(trace.folder, "streams"):
        if trace.cut_at is not None and moment > trace.cut_at:
            break
        if kind == "event":
            stream = known[file, fields[0]]
            stream.moments.append(moment)
            stream.columns = stream.columns or [_column() for _ in fields[1:]]
            for column, digest in zip(stream.columns, fields[1:], strict=True):
                column.append(digest)
        elif kind == "stream":
            number, stream_kind, name, width = fields
            stream = Stream(namer(stream_kind, name), stream_kind, name, width)
            known[file, number] = trace.streams[stream.id] = stream
        elif kind == "ends":
            known[file, fields[0]].episode_ends += fields[1]
            known[file, fields[0]].time_limits += fields[2]
        elif kind == "non_finite":
            trace.non_finite.append((moment, fields[0]))
    trace.streams = {key: stream for key, stream in trace.streams.items() if stream.moments}


def _read_processes(trace: Trace) -> None:
    inside = f"{ProbeOptions.load(str(trace.folder / 'options.json')).tree}/"
    learner_pids = {path.name.split("-")[1] for path in trace.folder.glob("updates-*")}
    for moment, file, kind, fields in records(trace.folder, "process"):
        if trace.cut_at is not None and moment > trace.cut_at:
            break
        if kind == "ran":
            trace.ran.add(fields[0].removeprefix(inside))
        elif kind == "read":
            trace.read.add(fields[0].removeprefix(inside))
        elif kind == "line":
            trace.lines.setdefault((fields[0].removeprefix(inside), fields[1]), moment)
        elif kind == "autocast":
            trace.autocast.add(fields[0])
        elif kind == "start" and (not trace.started or file.split("-")[1] in learner_pids):
            trace.started = True
            trace.python, trace.python_version = fields[:2]
            trace.import_path = [entry for entry in fields[2] if not entry.startswith(inside[:-1])]
