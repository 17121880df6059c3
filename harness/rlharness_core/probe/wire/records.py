"""The records of a trace. On disk each is a JSON list: its kind, a timestamp, then its fields.

A trace has one file for each process and topic. Only a check's cache keeps traces, and it uses
none that other code wrote.
"""

import signal
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

TRACE_FORMAT = 3
TOPICS = PROCESS, FILES, STREAMS, UPDATES, AUDIT = "process", "files", "streams", "updates", "audit"
KERNEL_CHOICES = ("foreach", "fused", "capturable", "differentiable")
"""The keys of a torch optimizer's parameter group that only choose how its update is computed."""
PRINTED_FILE = "printed"
"""Each process of a traced run prints to a file whose name starts with this."""
VALUES_FILE = "values"
STACK_FILE = "stack"
STACK_SIGNAL = signal.SIGURG
"""Makes a rank write its stack to a file. A process that has no handler ignores it."""
STEP_COUNTER = "steps"
"""Each environment keeps its count of steps in a file whose name starts with this."""
GLOBAL_GENERATORS = {"torch": "torch", "numpy": "numpy.random", "random": "Python's random"}

R = TypeVar("R", bound=type)
RECORD_TYPES: dict[str, Any] = {}
KIND_OF: dict[type, str] = {}


def _kind(kind: str) -> Callable[[R], R]:
    def register(record_type: R) -> R:
        RECORD_TYPES[kind], KIND_OF[record_type] = record_type, kind
        return record_type

    return register


@_kind("format")
class Format(NamedTuple):
    """The first record of every file."""

    version: int


# The topic `process`.


@_kind("start")
class Started(NamedTuple):
    python: str
    python_version: str
    import_path: list[str]
    rank: str | None = None
    is_outermost: bool = True
    """Whether no other Python process of the run stands above it."""


@_kind("crashed")
class Crashed(NamedTuple):
    """An exception that nothing caught, or a child of `multiprocessing` that failed."""

    pid: int
    reason: str
    is_daemon: bool


@_kind("line")
class RanLine(NamedTuple):
    path: str
    line: int | str


@_kind("autocast")
class CoarseArithmetic(NamedTuple):
    """Autocast, or TF32 on a GPU."""

    dtype: str


@_kind("platform")
class Platform(NamedTuple):
    facts: dict[str, str]


@_kind("settings")
class Settings(NamedTuple):
    """What a script parsed, or gave to a tracker as its config. Dots join nested names."""

    values: dict[str, Any]


@_kind("numbers")
class ParsedNumbers(NamedTuple):
    """The settings of a traced run that a variation can alter."""

    values: dict[str, int | float]
    flags: dict[str, str]
    """For those that the command line can set, what stands before the value, as `--lr=`."""


@_kind("seeded")
class SeedGiven(NamedTuple):
    """The probe has seeded a generator that the trainer left unseeded."""

    what: str
    process: str


@_kind("pooled")
class PoolTask(NamedTuple):
    """A function was handed to a pool of threads, for the first, second, fourth... time."""

    function: str


@_kind("drew")
class ThreadDrew(NamedTuple):
    """The first random draw of a thread other than the main one."""

    thread: str
    place: str


# The topic `files`.


@_kind("used")
class Used(NamedTuple):
    """The first use of a path, or of a variable, in one way."""

    how: str
    """Python `ran` it; it was `read`, `looked` for or a run `wrote` it; a folder was `listed`,
    `scanned` by a Python process, `searched` for modules or is `on the path`; or `variable`."""
    path: str
    state: Any
    """A file's stamp, or the names in a folder."""


@_kind("supervised")
class Supervised(NamedTuple):
    sees_all: bool


@_kind("refused")
class Refused(NamedTuple):
    """A write outside of a hidden run's own folders."""

    path: str
    is_routine: bool
    """Whether programs expect such a write to fail, so that it matters only if the run does."""


@_kind("exited")
class Exited(NamedTuple):
    """A process that a signal ends has no such record."""

    pid: int
    code: int


# The topic `streams`.


@_kind("stream")
class NewStream(NamedTuple):
    """An environment's first step. Later records name it by `stream`, its number in the process."""

    stream: int
    name: str
    width: int
    """How many environments one step advances."""
    process: str = ""
    rank: str = "0"
    stage: int = 0
    continues: bool = False
    """Whether it counts as the rest of a stream of the stage before."""
    label: str = ""
    """What people call it."""
    has_action_box: bool = False


@_kind("event")
class Event(NamedTuple):
    stream: int
    digests: list[int]
    """One for each of the stream's fields."""


@_kind("ends")
class EpisodeEnds(NamedTuple):
    stream: int
    episodes: int
    time_limits: int


@_kind("reset")
class AfterReset(NamedTuple):
    """The stream's next step is the first after a reset."""

    stream: int
    in_evaluation: bool
    """Whether a function that is named like an evaluation takes it."""
    steps_before: int = 0


@_kind("episode")
class Episode(NamedTuple):
    stream: int
    episode_return: float
    length: int
    success: float
    """The `is_success` in its last `info`, or NaN."""


@_kind("env_id")
class EnvId(NamedTuple):
    """The id that a tracked environment was made from."""

    stream: int
    env_id: str


@_kind("logged")
class Logged(NamedTuple):
    """Numbers that a trainer returned from an update, or handed to a library's logger."""

    source: str
    step: int | None
    """None where the trainer gave none."""
    values: dict[str, float]


@_kind("non_finite")
class NonFinite(NamedTuple):
    what: str


# The topic `updates`.


@_kind("learner")
class NewLearner(NamedTuple):
    """A process's first optimizer step."""

    rank: str
    generators: dict[str, int]
    name: str = ""
    stage: int = 0
    continues: bool = False
    """Whether it counts as the rest of a learner of the stage before."""
    world_size: int = 1


@_kind("tensor")
class NewTensor(NamedTuple):
    """A parameter or buffer. Later records name it by `tensor`, its number in the process."""

    tensor: int
    name: str
    root: str
    """The variable that holds its outermost module, or else that module's class."""
    layer: int
    shape: list[int]
    dtype: str
    is_parameter: bool
    created_ns: int
    initial: int
    sketch: list[float]
    requires_grad: bool = False
    readable: bool = True


@_kind("optimized")
class InOptimizer(NamedTuple):
    tensor: int


@_kind("outside")
class OutsideOptimizers(NamedTuple):
    """A tensor gets gradients while no optimizer holds it."""

    tensor: int


@_kind("first_gradient")
class FirstGradient(NamedTuple):
    tensor: int
    sketch: list[float]


@_kind("group")
class Hyperparameters(NamedTuple):
    """A parameter group's values, from the next step on."""

    group: int
    values: dict[str, float]


class UpdateDigests(NamedTuple):
    tensor: int
    group: int
    gradient: int
    result: int


@_kind("step")
class OptimizerStep(NamedTuple):
    updates: list[list[int]]
    """The fields of one `UpdateDigests` for each parameter."""


@_kind("final")
class FinalValues(NamedTuple):
    digests: list[int]


@_kind("fingerprint")
class Fingerprint(NamedTuple):
    """A digest of all parameters that the process's optimizers held, at its end."""

    digest: str
    finite: bool


@_kind("cut")
class StoppedAtBudget(NamedTuple):
    idle_optimizers: int = 0
    """How many optimizers had been built and had not taken a step yet."""


@_kind("jittered")
class Jittered(NamedTuple):
    """From the next optimizer step on, jitter has moved a parameter."""


# The topic `audit`.


@_kind("time_limit")
class TimeLimitMade(NamedTuple):
    """An environment has been given a time limit."""


@_kind("scripted")
class ScriptedEpisode(NamedTuple):
    """An environment begins an episode of the script."""

    env: int
    episode: int
    steps_before: int
    """Of the episode before it, or 0 if no reset came between them."""
    observation_size: int


@_kind("samples")
class Samples(NamedTuple):
    """One batch's gradient at a network's last layer, by row."""

    layer: int
    outputs: int
    network: float
    keys: list[int]
    sizes: list[float]


@_kind("mode")
class TrainedInMode(NamedTuple):
    """A gradient has passed a layer that behaves otherwise under `eval()`."""

    layer: int
    kind: str
    is_training: bool


@_kind("ratio")
class Ratios(NamedTuple):
    """How far the clipped ratios of one loss are from 1."""

    samples: int
    ninth_decile: float
    largest: float
