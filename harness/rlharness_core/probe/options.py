"""What the driver tells the probe."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

OPTIONS_VARIABLE = "RLHARNESS_PROBE"
TRACE_FORMAT = 1
LEADER = "leader"


@dataclass(frozen=True)
class ProbeOptions:
    folder: str
    """Where the trace goes."""
    episodes_only: bool = False
    """Record nothing but episode returns and when the optimizer stepped."""
    budget: int | None = None
    """Stop the process when a parameter is about to get more updates than this."""
    repository: str | None = None
    tree: str | None = None
    """The export that stands in for `repository`."""
    lines: dict[str, list[int]] = field(default_factory=dict)
    """By absolute path, the lines whose first execution is recorded."""
    max_episode_steps: int | None = None
    without_autocast: bool = False
    hub: str | None = None
    """In a replay: the path of the driver's socket."""
    role: str = LEADER
    """In a replay: every role but the leader's is forced to follow it."""
    jitter_pattern: int = 0
    """In a replay: which pattern to jitter the parameters by, or 0 for none."""

    def save(self) -> Path:
        path = Path(self.folder, "options.json")
        path.write_text(json.dumps(asdict(self)), encoding="utf-8")
        return path

    @staticmethod
    def load(path: str) -> "ProbeOptions":
        return ProbeOptions(**json.loads(Path(path).read_text(encoding="utf-8")))
