"""What a run logged, wherever it came from: our store, another tool's files or a check."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

RunStatus = Literal["finished", "diverged", "failed", "interrupted", "running"]

EPISODE_RETURN = "episode_return"
"""The learning curve: mean undiscounted return of the training episodes that just ended."""
EVAL_RETURN = "eval_return"
"""Mean return of the greedy policy on separate environments."""


@dataclass(frozen=True)
class Curve:
    """One metric of one run. `env_steps` rises strictly; `values` may hold NaN or infinity."""

    env_steps: NDArray[np.int64]
    values: NDArray[np.float64]


@dataclass(frozen=True)
class Provenance:
    """The code and machine behind a run. Empty where that is not known."""

    commit: str | None = None
    diff: str = ""
    packages: Mapping[str, str] = field(default_factory=dict)
    platform: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class RunHistory:
    """One seed's curves, by metric name, with what is known of how they were made."""

    label: str
    curves: Mapping[str, Curve]
    status: RunStatus = "finished"
    env: str | None = None
    seed: int | None = None
    run_id: str | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    provenance: Provenance = field(default_factory=Provenance)


@dataclass(frozen=True)
class RunGroup:
    """Runs that differ only in their seed, and perhaps their environment."""

    name: str
    runs: tuple[RunHistory, ...]
