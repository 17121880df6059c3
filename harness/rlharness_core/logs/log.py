"""What each reader hands back, and what all readers of one path share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rlharness_core.records.errors import UsageError

Kind = Literal["table", "json", "tensorboard", "evaluations", "monitor"]


class NotALogError(UsageError):
    """A file of another sort, such as a config. In a folder it is passed over."""


class NoStepsError(UsageError):
    """A table has returns but no steps. Beside a run's logs it is a summary, and is passed over."""


@dataclass(frozen=True)
class Points:
    """One metric in the order in which it was written.

    `sessions` rises wherever the writer is known to have started again.
    """

    env_steps: NDArray[np.int64]
    values: NDArray[np.float64]
    sessions: NDArray[np.int64]


@dataclass(frozen=True)
class Log:
    """What one file holds of one run. Metric names are in lower case, unless two would meet."""

    path: Path
    kind: Kind
    metrics: dict[str, Points]
    part: str = ""
    """The run's name, in a file that holds several."""
    env: str | None = None
    seed: int | None = None
    config: dict[str, Any] = field(default_factory=dict)
    started: float = 0.0
    """Seconds since 1970, where the file says."""
    resumed_at: int | None = None
    """The step from which the writer declared all earlier files void."""
    variant: str | None = None
    run_name: str = ""
    """What the user called the run inside the file. It may name the run's task or variant."""


@dataclass
class ReadOptions:
    """The user's choices, and what the user should know of how the files were understood."""

    step_column: str | None = None
    notes: list[str] = field(default_factory=list)
    layout: str | None = None
    """Where in a path the task, the variant and the seed stand, as `--layout` gives it."""
    is_one_run: bool = False
    """Whether one training run wrote the files, so that its tasks and agents are no runs."""

    def note(self, path: Path, message: str) -> None:
        if f"{path}: {message}" not in self.notes:
            self.notes.append(f"{path}: {message}")


def unpacked(path: Path) -> Path:
    """The name that tells what a file holds: `scores.json` for `scores.json.gz`."""
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path
