"""What the driver tells the probe."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .script import Intervention

OPTIONS_VARIABLE = "RLHARNESS_PROBE"
NESTED_VARIABLE = "RLHARNESS_IN_PYTHON"
"""Set in the processes that a probed one starts."""
BUDGET_MARKER = "cut"
"""A process that stops at its budget leaves a file whose name starts with this."""
LEADER = "leader"


@dataclass(frozen=True)
class Replaying:
    """A process's part in a replay."""

    address: str
    """The path of the driver's socket."""
    spool: str
    """The folder through which large tensors pass."""
    role: str = LEADER
    """Every role but the leader's is forced to follow the leader."""
    jitter_pattern: int = 0
    """Which pattern to jitter the parameters by, or 0 for none."""
    shares_draws: bool = False


@dataclass(frozen=True)
class Tracing:
    """How a check's run is recorded."""

    budget: int | None = None
    """Stop the process when a parameter is about to get more updates than this."""
    seconds: float | None = None
    """Stop it also at the first update after this long."""
    lines: dict[str, list[int | str]] = field(default_factory=dict)
    """By path inside the tree, the `lines.Mark`s whose first occurrence is recorded."""
    max_episode_steps: int | None = None
    shifts_action_box: bool = False
    settings: dict[str, Sequence[float]] = field(default_factory=dict)
    """By name, the value that a setting has and the one that it is to get."""
    spare_seed: int | None = None
    """What to seed the generators from that the trainer leaves unseeded."""
    orders_threads: bool = False
    names_threads: bool = False
    in_float32: bool = False
    by_slot: bool = False
    parts: Sequence[Sequence[Any]] = ()
    """The fields of each `Part` that is recorded in place of its tensor."""
    keeps_values: bool = False
    """Whether the initial values of the parameters are written beside the trace."""
    stage: int = 0
    """0 for the command, and 1 for the command that `--then` names."""
    updates_before: int | None = None
    """Set if this stage is to count as the rest of the one before, which had so many updates."""
    replaying: Replaying | None = None
    disturbed: dict[str, int] = field(default_factory=dict)
    """By stream, the step from which on its results are falsified, to see what follows them."""
    disturbs_upwards: bool = True
    intervention: Intervention | None = None


@dataclass(frozen=True)
class ProbeOptions:
    tracing: Tracing | None = None
    tracks: bool = False
    """Whether a run that is not traced has its episodes, steps and fingerprint recorded."""
    shifted_clock: bool = False
    stopped_clock: float | None = None
    """The time at which the clock under a shifted one stands still, so that readings repeat."""
    # `Run` fills in the rest.
    hidden: bool = False
    volatile_variables: Sequence[str] = ()
    folder: str = ""
    """Where the trace goes."""
    repository: str | None = None
    tree: str | None = None
    """The checkout that stands in for `repository`."""
    import_path: list[str] = field(default_factory=list)
    """What PYTHONPATH must hold, in case a launcher script replaces it."""

    def save(self) -> Path:
        path = Path(self.folder, "options.json")
        path.write_text(json.dumps(asdict(self)), encoding="utf-8")
        return path

    @staticmethod
    def load(path: str) -> "ProbeOptions":
        table = json.loads(Path(path).read_text(encoding="utf-8"))
        if tracing := table.pop("tracing"):
            for name, kind in (("replaying", Replaying), ("intervention", Intervention)):
                tracing[name] = tracing[name] and kind(**tracing[name])
            tracing = Tracing(**tracing)
        return ProbeOptions(**table, tracing=tracing)
