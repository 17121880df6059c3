"""`rlharness.run`."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlharness_core.experiments.experiment import Experiment
from rlharness_core.experiments.loading import format_seeds, load_experiment
from rlharness_core.experiments.validation import Resolved
from rlharness_core.records.errors import UsageError
from rlharness_core.records.progress import Progress, note
from rlharness_core.running.processes import WorkerLostError
from rlharness_core.running.runner import Runner, RunResult
from rlharness_core.tracking.store import open_store
from rlharness_core.tracking.tracker import import_mlflow


@dataclass(frozen=True)
class Runs:
    """The runs of one experiment."""

    name: str
    config: Mapping[str, Any]
    """The resolved settings, under their `--set` keys."""
    plan: Mapping[str, Any]
    """What each seed does: its environment steps, updates, gradient steps and learning rates."""
    runs: tuple[RunResult, ...]
    """One for each seed. A dry run has none."""
    notes: tuple[str, ...] = ()
    reproducible: bool = True
    """False where the trainer says that a seed can give another result each time."""


def run(
    experiment: str | Path | Mapping[str, Any],
    *,
    seeds: str | Iterable[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    name: str | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    dry_run: bool = False,
) -> Runs:
    """Train each seed of an experiment, and store it as one MLflow run.

    A seed that crashes or diverges does not raise: its `status` says so.

    Args:
        experiment: A TOML or YAML file, a preset's name, or the keys of such a file.
        seeds: Which seeds, as numbers or as text such as `"0-7"`.
        settings: Overrides of the experiment's keys.
        name: The group to store the runs under. By default, the experiment's name.
        jobs: How many workers train at once. By default, one for each core.
        cluster: The address of a Dask scheduler to train on.
        dry_run: Only validate, and resolve the config and the plan.

    Raises:
        UsageError: The experiment is not valid. Nothing has been stored.
    """
    loaded = load_experiment(experiment, settings=settings, seeds=seeds, name=name)
    results: list[RunResult] = []
    with Runner(open_store, jobs=jobs, cluster=cluster) as runner:
        inspected = runner.inspect(loaded)
        if not dry_run:
            import_mlflow()  # While a worker imports the trainer.
        try:
            resolved = inspected.result().resolved
        except WorkerLostError as error:
            raise UsageError(f"cannot load {loaded.trainer}: {error}") from None
        for line in resolved.notes:
            note(f"note: {line}")
        plan = {"seeds": format_seeds(loaded.seeds), **resolved.plan}
        if not dry_run:
            note(describe_plan(loaded.name, plan))
            results = _train(runner, loaded, resolved)
    config = {**resolved.settings, **loaded.options()}
    return Runs(loaded.name, config, plan, tuple(results), resolved.notes, resolved.reproducible)


def _train(runner: Runner, experiment: Experiment, resolved: Resolved) -> list[RunResult]:
    if not resolved.reproducible:
        note("note: with these settings a seed is not bit-reproducible")
    total = resolved.settings["total_env_steps"] * len(experiment.seeds)
    try:
        with Progress(experiment.name, total, "env steps") as progress:
            return runner.submit(experiment, on_progress=progress.advance).result()
    except KeyboardInterrupt:
        raise interrupted([experiment.name]) from None


def interrupted(names: Iterable[str]) -> KeyboardInterrupt:
    return KeyboardInterrupt(f"interrupted; go on with: rlharness resume {shlex.join(names)}")


def describe_plan(name: str, plan: Mapping[str, Any]) -> str:
    lines = [f"  {key:<{max(map(len, plan))}}  {_figure(value)}" for key, value in plan.items()]
    return "\n".join([f"{name}: the plan for each seed", *lines])


def _figure(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)
