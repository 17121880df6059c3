"""A user's own training command, with the seeds to run it on."""

import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rlharness_core.experiments.experiment import (
    Experiment,
    check_envs,
    check_name,
    recorded_experiment,
)
from rlharness_core.records.manifest import Manifest


@dataclass(frozen=True)
class Command:
    """What to run. A runner takes it wherever it takes an `Experiment`."""

    name: str
    argv: tuple[str, ...]
    """Its words. `{seed}`, `{out}` and `{port}` are filled in for each run."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The values of its other placeholders, `{env}` among them."""
    seeds: tuple[int, ...] = (0,)
    timeout_seconds: float = math.inf
    """How long it may go without stepping an environment or an optimizer."""
    reads_all_logs: bool = False
    """Whether the logs that it writes outside of `{out}` are read too."""
    reads_calls: bool = True
    """Whether `is_success` and what it hands to loggers become curves. A run that was stored
    without them is repeated without them."""

    def __post_init__(self) -> None:
        check_name(self.name)

    def with_settings(self, overrides: Mapping[str, Any]) -> "Command":
        return replace(self, settings={**self.settings, **overrides})

    def config(self) -> dict[str, Any]:
        """What its runs are stored with."""
        return {**self.settings, "command": shlex.join(self.argv)}

    def options(self) -> dict[str, Any]:
        """The fields that do not alter training, where they are set."""
        timeout = (
            {"timeout_seconds": self.timeout_seconds} if self.timeout_seconds < math.inf else {}
        )
        calls = {} if self.reads_calls else {"reads_calls": False}
        return {**timeout, **calls, "reads_all_logs": self.reads_all_logs}


Job = Experiment | Command


def in_each_env(job: Job, envs: Sequence[str] = ()) -> list[Job]:
    """The job in each of these environments, or else in those of its own list, or as it is."""
    listed = check_envs(envs) if envs else job.envs if isinstance(job, Experiment) else ()
    return [job.with_settings({"env": env}) for env in listed] or [job]


def recorded_job(manifest: Manifest, seeds: Sequence[int]) -> Job:
    """The experiment or command that a stored run was made from, for these seeds."""
    if not manifest.command:
        return recorded_experiment(manifest, seeds)
    argv = tuple(manifest.command)
    return Command(manifest.group, argv, manifest.settings, tuple(seeds), **manifest.options)
