"""What a check is asked to compare."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlharness_core.records.verdicts import Requirement

DEFAULT_OPTIMIZER_STEPS = 2000
DEFAULT_TIMEOUT_SECONDS = 120.0


@dataclass(frozen=True)
class CheckRequest:
    """The options of one check. `options.CheckOptions` says what each means."""

    folder: Path = field(default_factory=lambda: Path.cwd().resolve())
    experiment: str | Path | None = None
    command: tuple[str, ...] = ()
    name: str | None = None
    base: str = "HEAD"
    head: str | None = None
    require: Requirement = "rounding"
    seeds: tuple[int, ...] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    base_settings: Mapping[str, Any] = field(default_factory=dict)
    head_settings: Mapping[str, Any] = field(default_factory=dict)
    base_command: tuple[str, ...] = ()
    base_python: str | None = None
    head_python: str | None = None
    source_roots: tuple[str, ...] = ()
    with_ignored: tuple[str, ...] = ()
    require_exercised: bool = False
    max_episode_steps: int | None = None
    optimizer_steps: int = DEFAULT_OPTIMIZER_STEPS
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    cache: bool = True
    # For `no-worse`. None leaves the choice to the test over seeds.
    envs: tuple[str, ...] = ()
    metric: str | None = None
    lower_is_better: bool | None = None
    margin: str | float | None = None
    max_seeds: int | None = None
    jobs: int | None = None
    cluster: str | None = None
