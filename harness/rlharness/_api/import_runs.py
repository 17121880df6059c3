"""Store other tools' logs as runs."""

from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from rlharness_core.experiments.experiment import check_name
from rlharness_core.logs.groups import FoundRun, find_runs, show_notes
from rlharness_core.logs.log import ReadOptions
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import EPISODE_RETURN
from rlharness_core.records.progress import Progress
from rlharness_core.sources.project import state_dir
from rlharness_core.tracking import importing
from rlharness_core.tracking.layout import GROUP


@dataclass(frozen=True)
class ImportedRun:
    """One run in the store. `action` is `added`, `updated` or `unchanged`."""

    run_id: str
    group: str
    label: str
    source: Path
    action: str
    status: str
    seed: int | None
    env: str | None
    env_steps: int
    metrics: tuple[str, ...]
    variant: str | None = None


@dataclass(frozen=True)
class ImportResult:
    """The runs, and what was left out of their files or assumed about them."""

    runs: tuple[ImportedRun, ...]
    notes: tuple[str, ...]


def import_runs(
    *paths: str | Path,
    name: str | None = None,
    step_column: str | None = None,
    layout: str | None = None,
) -> ImportResult:
    """Store TensorBoard, Stable-Baselines3, Weights & Biases, CSV and JSON Lines logs as runs.

    `name` gathers all paths in one group; without it each folder is a group of its own name.
    `step_column` names the column of environment steps, where that is not one of the usual ones.
    `layout` says where in a path the task, variant and seed stand, as for `compare`.
    Every file is read before anything is stored, and importing again adds nothing.
    """
    if not paths or "" in paths:
        raise UsageError("name a log file or a folder of logs to import")
    reading = ReadOptions(step_column, layout=layout)
    groups = {}
    for batch in importing.batches([Path(path).expanduser() for path in paths], name):
        groups[batch] = find_runs(batch.paths, reading)
        check_name(batch.name)
    for run in (run for found in groups.values() for run in found):
        if EPISODE_RETURN not in run.history.curves:
            logged = ", ".join(list(run.history.curves)[:8])
            reading.note(run.source, f"no known return among {logged}; compare with --metric")
    show_notes(reading.notes)

    from rlharness_core.tracking.store import open_store  # Bad input is refused without MLflow.

    store = open_store()
    runs = []
    # Two imports at once would each find the other's runs missing.
    with FileLock(state_dir() / "import.lock"):
        for batch, found in groups.items():
            importing.refuse_taken_name(store, batch, found)
        with Progress("importing", sum(map(len, groups.values())), "runs") as progress:
            for batch, found in groups.items():
                earlier = store.find({GROUP: batch.name})
                for run in found:
                    stored = importing.store_run(store, batch.name, run, earlier)
                    runs.append(_imported(run, batch.name, *stored))
                    progress.advance()
    return ImportResult(tuple(runs), tuple(reading.notes))


def _imported(run: FoundRun, group: str, run_id: str, action: str) -> ImportedRun:
    history = run.history
    return ImportedRun(
        run_id=run_id,
        group=group,
        label=history.label,
        source=run.source,
        action=action,
        status=history.status,
        seed=history.seed,
        env=history.env,
        env_steps=max(int(curve.env_steps[-1]) for curve in history.curves.values()),
        metrics=tuple(history.curves),
        variant=history.variant,
    )
