"""Read what the probe recorded during one run into a `Trace`."""

import json
import math
from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from rlharness_core.checking.model.trace import (
    Stream,
    Tensor,
    Trace,
    UniqueNames,
    new_column,
    rank_order,
)
from rlharness_core.execution.inputs import Inputs
from rlharness_core.execution.trace_files import Entry, read_topic
from rlharness_core.probe.wire import records
from rlharness_core.sources.packages import installed_packages

RUN_FACTS = "facts.json"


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
        self._step_times_ns: dict[str, array[int]] = defaultdict(new_column)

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
            trace.step_times_ns = self._step_times_ns[min(self._step_times_ns, key=rank_order)]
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
            case records.OutsideOptimizers():
                self._tensor(learner, record.tensor).outside_optimizers = True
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
                stream.columns = stream.columns or [new_column() for _ in record.digests]
                for column, digest in zip(stream.columns, record.digests, strict=True):
                    column.append(digest)
            case records.NewStream():
                about = record.name, record.width, record.label, record.has_action_box
                stream = Stream(unique(record.name, record.process), *about)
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
            case records.ParsedNumbers():
                trace.flags |= record.flags
                for name, value in record.values.items():
                    trace.numbers.setdefault(name, set()).add(value)
            case records.SeedGiven():
                is_global = record.what in records.GLOBAL_GENERATORS.values()
                trace.spare_seeds.append((0 if is_global else timestamp_ns, record))
            case records.PoolTask() if trace.optimizer_steps_before(timestamp_ns):
                trace.pool_tasks.add(record.function)
            case records.ThreadDrew():
                trace.drawing_threads.append(record)
            case records.Crashed() if record.pid in learners or not record.is_daemon:
                trace.crash = trace.crash or record.reason
            case records.Started() if not trace.started or pid in learners:
                trace.started = True
                trace.python, trace.python_version = record.python, record.python_version
                trace.import_path = [e for e in record.import_path if not e.startswith(inside[:-1])]


def used_packages(trace: Trace) -> dict[str, str]:
    """The versions of Python and of the installed packages that ran."""
    folders = {part.replace("_", "-").lower() for part in {*"/".join(trace.ran).split("/")}}
    installed = installed_packages(trace.import_path)
    used = {name: version for name, version in installed.items() if name in folders}
    return {"python": trace.python_version, **used}
