"""What the probe recorded of a command's run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rlharness_core.launching.episodes import read_episode_returns
from rlharness_core.launching.trace_files import records
from rlharness_core.records.histories import Curve


@dataclass(frozen=True)
class TrainingRecord:
    episode_returns: Curve | None
    env_steps: int
    optimizer_steps: int
    import_path: list[str]
    ran: set[str]
    read: set[str]
    written: set[str] = field(default_factory=set)
    fingerprint: str | None = None
    diverged: bool = False
    platform: Mapping[str, str] = field(default_factory=dict)


def read_training(folder: Path) -> TrainingRecord:
    returns, process = read_episode_returns(folder), list(records(folder, "process"))
    return TrainingRecord(
        returns,
        int(returns.env_steps[-1]) if returns else 0,
        sum(kind == "step" for _, _, kind, _ in records(folder, "updates")),
        next((fields[2] for _, _, kind, fields in process if kind == "start"), []),
        {fields[0] for _, _, kind, fields in process if kind == "ran"},
        {fields[0] for _, _, kind, fields in process if kind == "read"},
    )
