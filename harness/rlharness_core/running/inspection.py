"""A worker's first look at a job: is it valid, what does it run on, how large is it?"""

import contextlib
import shlex
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from rlharness_core.execution.command import fill, is_python, with_interpreter
from rlharness_core.execution.environment import pinned_environment
from rlharness_core.experiments.command import Command, Job
from rlharness_core.experiments.configs import build_config, import_object
from rlharness_core.experiments.experiment import Experiment
from rlharness_core.experiments.validation import Resolved, close, resolve
from rlharness_core.probe.wire.gc_pause import collector_paused
from rlharness_core.probe.wire.machine import describe_platform
from rlharness_core.records.errors import UsageError
from rlharness_core.running.source_digests import Source, loaded_sources
from rlharness_core.running.worker import Channel
from rlharness_core.sources.packages import installed_packages

MEMORY_HEADROOM = 2
"""Training adds gradients, optimizer state and activations to what building a trainer takes."""


@dataclass(frozen=True)
class Inspection:
    resolved: Resolved
    packages: Mapping[str, str]
    platform: Mapping[str, str]
    sources: Mapping[str, Source]
    worker_bytes: int = 0
    """The memory of a worker that has imported the trainer."""
    seed_bytes: int = 0
    """What each seed adds to that."""
    total_env_steps: int | None = None
    """The length of each run. Of a command that is not known beforehand."""
    machine_key: str = ""
    """A digest of the worker's interpreter, machine and environment variables."""
    interpreter: str | None = None
    """The Python that a command starts with, if its first word is one."""


def inspect(channel: Channel, job: Job, python: str | None) -> Inspection:
    """Validate the job here, where it will be trained."""
    if isinstance(job, Command):
        inspection = _inspect_command(channel, job, python)
    else:
        inspection = _inspect_experiment(channel, job)
    hardware = [inspection.platform.get(part) for part in ("cpu", "gpu", "gpu_driver")]
    return replace(inspection, machine_key=repr((channel.machine_key, sys.executable, hardware)))


def _inspect_command(channel: Channel, command: Command, python: str | None) -> Inspection:
    program, *words = with_interpreter(fill(command.argv, command.settings), python)
    found = shutil.which(program, path=pinned_environment(python).get("PATH"))
    if found is None and "{" not in program:
        raise UsageError(f"cannot find the program {program!r}; give its path, or put it on PATH")
    interpreter = str(Path(found).absolute()) if found and is_python(program) else None
    if interpreter and channel.code.origin and Path(interpreter).is_relative_to(channel.code.tree):
        interpreter = None  # It lies in a copy of the project, which will not last.
    plan = {"command": shlex.join([command.argv[0], *words])}
    resolved = Resolved(command.config(), plan, (), command.settings)
    return Inspection(resolved, {}, describe_platform(), {}, interpreter=interpreter)


def _inspect_experiment(channel: Channel, experiment: Experiment) -> Inspection:
    with collector_paused():
        resolved = resolve(experiment)
    worker_bytes, seed_bytes = _measure_memory(experiment) if len(experiment.seeds) > 1 else (0, 0)
    sources = loaded_sources(channel.code.tree, experiment.trainer)
    packages, length = installed_packages(sys.path), resolved.settings["total_env_steps"]
    return Inspection(
        resolved, packages, describe_platform(), sources, worker_bytes, seed_bytes, length
    )


def _measure_memory(experiment: Experiment) -> tuple[int, int]:
    """Build one more trainer. Virtual size counts buffers that nothing has written to yet."""
    # Without psutil, or where this seed fails, the runner goes by its cores alone.
    with contextlib.suppress(Exception, SystemExit):
        import psutil

        trainer_class = import_object(experiment.trainer)
        config, _ = build_config(trainer_class, experiment.settings)
        before = psutil.Process().memory_info()
        trainer = trainer_class(config, experiment.seeds[0])
        after = psutil.Process().memory_info()
        close(trainer)
        return before.rss, MEMORY_HEADROOM * max(after.vms - before.vms, after.rss - before.rss, 0)
    return 0, 0
