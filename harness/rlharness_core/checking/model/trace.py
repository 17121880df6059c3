"""What the probe recorded during one run, as tensors and streams."""

import math
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from rlharness_core.execution.evaluation import Activity, training_environments
from rlharness_core.probe.wire import records

OUTPUTS, FIRST_STAGE_OUTPUTS = "outputs", "first-outputs"
"""The folders beside a trace that hold what the run wrote, and what its first command had."""

TensorId = tuple[str, int]
"""The learner's name and the tensor's number in that process."""

new_column = partial(array, "q")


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
    outside_optimizers: bool = False
    """Whether it got gradients while no optimizer held it."""
    first_gradient: list[float] | None = None
    final: int | None = None
    optimizer_steps: "array[int]" = field(default_factory=new_column)
    gradients: "array[int]" = field(default_factory=new_column)
    results: "array[int]" = field(default_factory=new_column)
    hyperparameters: list[dict[str, float]] = field(default_factory=list)

    @property
    def updates(self) -> int:
        return len(self.gradients)

    @property
    def is_moved_by_hand(self) -> bool:
        return self.outside_optimizers and not self.updates and self.final != self.initial


@dataclass(eq=False)
class Stream:
    """One environment's steps, with a column of digests for each of `ENVIRONMENT_FIELDS`."""

    id: str
    name: str
    width: int
    label: str
    has_action_box: bool = False
    times_ns: "array[int]" = field(default_factory=new_column)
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
    step_times_ns: "array[int]" = field(default_factory=new_column)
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
    """Its `{out}`, its checkout, and any folder that holds both."""
    ran: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    """Paths are relative inside the checkout, and absolute outside of it."""
    lines: dict[tuple[str, int | str], int] = field(default_factory=dict)
    """The time at which each traced line first ran."""
    generators: dict[str, int] = field(default_factory=dict)
    numbers: dict[str, set[float]] = field(default_factory=dict)
    """The numeric settings, each with the values that its processes parsed."""
    flags: dict[str, str] = field(default_factory=dict)
    spare_seeds: list[tuple[int, records.SeedGiven]] = field(default_factory=list)
    """What the probe seeded, and when. A global generator counts from the start."""
    pool_tasks: set[str] = field(default_factory=set)
    """The functions that pools of threads ran while it trained."""
    drawing_threads: list[records.ThreadDrew] = field(default_factory=list)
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
        return sorted({tensor.rank for tensor in self.tensors.values()}, key=rank_order)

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

    def time_after(self, updates: int) -> float:
        """That of the first optimizer step which follows so many updates, if there is one."""
        at = bisect_left(self.step_times_ns, updates, key=self.updates_before)
        return self.step_times_ns[at] if at < len(self.step_times_ns) else math.inf

    def env_steps_before(self, time_ns: float) -> int:
        streams = self.training_environments
        return sum(stream.width * bisect_left(stream.times_ns, time_ns) for stream in streams)

    def first_ran(self, path: str, marks: Iterable[int | str]) -> float:
        """When the first of some traced lines ran. It is infinite if none did."""
        return min((self.lines.get((path, mark), math.inf) for mark in marks), default=math.inf)

    @cached_property
    def _only_model(self) -> str | None:
        models = {tensor.root for tensor in self.trained if tensor.root}
        return models.pop() if len(models) == 1 else None

    def label(self, tensor: Tensor) -> str:
        """A tensor's name, led by its network's, as in `critic.4.bias`, and then its rank."""
        holder, dot, _ = tensor.name.partition(".")
        is_clear = tensor.root == self._only_model and dot and not holder.isdigit()
        name = tensor.name if is_clear or not tensor.root else f"{tensor.root}.{tensor.name}"
        return name if tensor.rank == self.ranks[0] else f"{name} on rank {tensor.rank}"


def rank_order(rank: str) -> tuple[int, str]:
    return len(rank), rank
