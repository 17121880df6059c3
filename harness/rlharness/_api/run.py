"""`rlharness.run`."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rlharness_core.execution.command import fill, find_interpreter
from rlharness_core.experiments.command import Command, Job, in_each_env
from rlharness_core.experiments.loading import load_experiment
from rlharness_core.experiments.seeds import format_seeds
from rlharness_core.records.errors import UsageError
from rlharness_core.records.progress import note
from rlharness_core.records.results import RunResult
from rlharness_core.records.secrets import find_secrets, masked
from rlharness_core.running.command_loading import load_command
from rlharness_core.running.inspection import Inspection
from rlharness_core.running.processes import WorkerLostError
from rlharness_core.running.progress import TrainingProgress
from rlharness_core.running.runner import Runner
from rlharness_core.tracking.store import load_client, open_store


@dataclass(frozen=True)
class Runs:
    """The runs of one experiment or command."""

    name: str
    config: Mapping[str, Any]
    """The resolved settings, under their `--set` keys."""
    plan: Mapping[str, Any]
    """What each seed does: its environment steps, updates, gradient steps and learning rates."""
    runs: tuple[RunResult, ...]
    """One for each environment and seed. A dry run has none."""
    notes: tuple[str, ...] = ()
    reproducible: bool = True
    """False where the trainer says that a seed can give another result each time."""


def run(
    experiment: str | Path | Mapping[str, Any] | None = None,
    *,
    command: str | Sequence[str] | None = None,
    seeds: str | Iterable[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    envs: str | Sequence[str] = (),
    name: str | None = None,
    python: str | Path | None = None,
    reuse: bool | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    dry_run: bool = False,
) -> Runs:
    """Train each seed of an experiment or of your own command, and store it as one MLflow run.

    A seed that crashes or diverges does not raise: its `status` says so.

    Args:
        experiment: A TOML or YAML file, a preset's name, or the keys of such a file.
        command: In place of an experiment, a command with `{seed}` where the seed goes.
        seeds: Which seeds, as numbers or as text such as `"0-7"`.
        settings: Overrides of the experiment's keys, or the values of the command's placeholders.
        envs: The environments to train each seed in. In a command they go where `{env}` is.
        name: The group to store the runs under. By default, the experiment's or the script's name.
        python: The trainer's interpreter or virtual environment.
        reuse: Whether to keep the seeds that have finished under this name, if all that went into
            them is the same. By default a command does, and an experiment does not.
        jobs: How many workers train at once. By default, one for each core.
        cluster: The address of a Dask scheduler to train on.
        dry_run: Only validate, and resolve the config and the plan.

    Raises:
        UsageError: The experiment or the command is not valid. Nothing has been stored.
    """
    envs = [envs] if isinstance(envs, str) else list(envs)
    job: Job
    if experiment is not None and command is None:
        job = load_experiment(experiment, settings=settings, seeds=seeds, name=name, envs=envs)
    elif command is not None and experiment is None:
        job = load_command(command, settings=settings, seeds=seeds, name=name, envs=envs)
        job = replace(job, reads_all_logs=True)
    else:
        raise UsageError("give either an experiment, or a command after `--`")
    per_env = in_each_env(job, envs)
    interpreter = python and (str(python) if cluster else find_interpreter(python))
    reuse = command is not None if reuse is None else reuse
    results: list[RunResult] = []
    with Runner(open_store, jobs=jobs, cluster=cluster) as runner:
        inspected = [runner.inspect(each, python=interpreter or None) for each in per_env]
        if not dry_run:
            load_client()  # This takes as long as the worker does to import the trainer.
        try:
            inspections = [future.result() for future in inspected]
        except WorkerLostError as error:
            raise UsageError(f"cannot load {getattr(job, 'trainer', job.name)}: {error}") from None
        resolved = masked(inspections[0].resolved, _secrets_in(job, inspections[0]))
        for line in resolved.notes:
            note(f"note: {line}")
        config = {**resolved.settings, **({} if command else job.options())}
        plan = {"seeds": format_seeds(job.seeds), **resolved.plan}
        if len(per_env) > 1:
            config["env"] = [each.settings["env"] for each in per_env]
            plan["envs"] = ", ".join(config["env"])
        reproducible = all(each.resolved.reproducible for each in inspections)
        if not dry_run:
            note(describe_plan(job.name, plan))
            if not reproducible:
                note("note: with these settings a seed is not bit-reproducible")
            results = _train(runner, per_env, inspections, interpreter or None, reuse)
    blind = [r for r in results if r.status == "finished" and r.fingerprint is None]
    notes = [_NO_TRAINING_SEEN] if blind else []
    for line in notes:
        note(f"note: {line}")
    return Runs(job.name, config, plan, tuple(results), (*resolved.notes, *notes), reproducible)


def _secrets_in(job: Job, inspection: Inspection) -> dict[str, str]:
    words = fill(job.argv, job.settings) if isinstance(job, Command) else ()
    return find_secrets(words, job.settings, inspection.resolved.settings)


_NO_TRAINING_SEEN = (
    "no step of a torch.optim.Optimizer was seen, so there is no fingerprint; if the command does "
    "train, run Python 3.10 or later without -I, -E or -S"
)


def _train(
    runner: Runner,
    per_env: Sequence[Job],
    inspections: Sequence[Inspection],
    python: str | None,
    reuse: bool,
) -> list[RunResult]:
    name, seeds = per_env[0].name, per_env[0].seeds
    lengths = [inspection.total_env_steps for inspection in inspections for _ in seeds]
    try:
        with TrainingProgress(name, lengths) as progress:
            futures = [
                runner.submit(
                    job,
                    python=python,
                    reuse="group" if reuse else "none",
                    on_progress=progress.advance,
                    on_result=progress.end_run,
                )
                for job in per_env
            ]
            return [result for future in futures for result in future.result()]
    except KeyboardInterrupt:
        raise interrupted([name]) from None


def interrupted(names: Iterable[str]) -> KeyboardInterrupt:
    return KeyboardInterrupt(f"interrupted; go on with: rlharness resume {shlex.join(names)}")


def describe_plan(name: str, plan: Mapping[str, Any]) -> str:
    lines = [f"  {key:<{max(map(len, plan))}}  {_figure(value)}" for key, value in plan.items()]
    return "\n".join([f"{name}: the plan for each seed", *lines])


def _figure(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)
