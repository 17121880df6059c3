"""`rlharness.resume`."""

from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from rlharness._api.run import Runs, interrupted
from rlharness_core.execution.watchdog import scratch_folder
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import UNDER_WAY
from rlharness_core.records.manifest import Manifest
from rlharness_core.records.progress import note
from rlharness_core.records.results import RunResult, run_result
from rlharness_core.records.secrets import masked
from rlharness_core.records.snapshot import COMPLETE, Snapshot, read_snapshot
from rlharness_core.running.inspection import Inspection
from rlharness_core.running.progress import TrainingProgress
from rlharness_core.running.recorded import (
    as_run_again,
    choose_interpreter,
    differences,
    manifest_of,
    recorded_code,
    with_secrets,
)
from rlharness_core.running.runner import Runner
from rlharness_core.running.submission import files_in
from rlharness_core.sources.project import state_dir
from rlharness_core.tracking import layout
from rlharness_core.tracking.rows import StoredRun
from rlharness_core.tracking.store import Store, open_existing_store

_Batch = tuple[Manifest, list[tuple[StoredRun, Snapshot]]]


def resume(
    runs: str | Iterable[str],
    *,
    python: str | Path | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
) -> Runs:
    """Go on with interrupted or failed runs from their last checkpoints, on their recorded code.

    A command starts its unfinished seeds again, and each finds its `{out}` as it left it.
    A run that has come to its end is returned as it is. `config` and `plan` are the first run's.

    Args:
        runs: Run ids, or names of groups. A name stands for the newest run of each seed under it.
        python: The trainer's interpreter, if not the recorded one.
        jobs: How many workers train at once. By default, one for each core.
        cluster: The address of a Dask scheduler to train on.

    Raises:
        UsageError: A run is unknown, still running, or was not trained by rlharness.
    """
    names = [runs] if isinstance(runs, str) else list(runs)
    if not names:
        raise UsageError("give the id of a run to resume; see `rlharness list`")
    store = open_existing_store()
    chosen = list({run.run_id: run for name in names for run in _select(store, name)}.values())
    batches = _batches(store, chosen)
    results = {
        run.run_id: _stored_result(store, manifest, run, snapshot)
        for manifest, pairs in batches
        for run, snapshot in pairs
        if run.status in COMPLETE
    }
    unfinished = [
        (with_secrets(choose_interpreter(manifest, python, local=not cluster)), left)
        for manifest, pairs in batches
        if (left := [pair for pair in pairs if pair[0].run_id not in results])
    ]
    notes = [] if unfinished else ["nothing was left to do"]
    try:
        with scratch_folder() as scratch, Runner(store, jobs=jobs, cluster=cluster) as runner:
            # Here, a checkout stays with all that its runs write into it.
            checkouts = scratch if cluster else state_dir() / "checkouts"
            results |= {
                result.run_id: result
                for result in _train(store, runner, unfinished, notes, checkouts)
            }
    except KeyboardInterrupt:
        raise interrupted(names) from None
    for line in notes:
        note(f"note: {line}")
    first = batches[0][0]
    ordered = tuple(results[run.run_id] for run in chosen)
    config = {**first.config, **({} if first.command else first.options)}
    return Runs(first.group, config, first.plan, ordered, tuple(notes), first.reproducible)


def _select(store: Store, name: str) -> list[StoredRun]:
    found = store.require(name)
    trained = [run for run in found if run.kind == layout.TRAINED] or found
    newest = {(run.tags.get(layout.ENV, ""), run.seed or 0): run for run in reversed(trained)}
    for run in newest.values():
        if run.status in UNDER_WAY:
            raise UsageError(f"{run.run_id} is still {run.status}; stop it first, or let it finish")
        if error := store.unrecovered.get(run.tags.get(layout.OWNER_ID, "")):
            raise error
    return [newest[key] for key in sorted(newest)]


def _batches(store: Store, runs: list[StoredRun]) -> list[_Batch]:
    """The runs with their last snapshots, together with those that they were submitted with."""
    batches: dict[str, _Batch] = {}
    for run in runs:
        submission = run.tags.get(layout.SUBMISSION, "")
        if submission not in batches:
            batches[submission] = (manifest_of(store, run), [])
        snapshot = read_snapshot(store.file_reader(run)) or Snapshot(run.seed or 0)
        if run.status not in COMPLETE:
            snapshot = snapshot if snapshot.checkpoint_name else Snapshot(snapshot.seed)
            snapshot = replace(snapshot, status="running", error=None, traceback="")
        batches[submission][1].append((run, snapshot))
    return list(batches.values())


def _stored_result(
    store: Store, manifest: Manifest, run: StoredRun, snapshot: Snapshot
) -> RunResult:
    result = run_result(run.run_id, manifest, snapshot, store.file_location)
    return replace(result, out=files_in(store.out_folder(run.run_id)))


def _train(
    store: Store, runner: Runner, batches: list[_Batch], notes: list[str], checkouts: Path
) -> list[RunResult]:
    env_steps_left = [
        manifest.total_env_steps and max(manifest.total_env_steps - snapshot.env_steps, 0)
        for manifest, pairs in batches
        for _, snapshot in pairs
    ]
    started: list[tuple[Manifest, Future[Inspection], Future[list[RunResult]]]] = []
    results: list[RunResult] = []
    with TrainingProgress("resume", env_steps_left) as progress:
        for manifest, pairs in batches:
            code = recorded_code(store.project, manifest, checkouts / manifest.submission)
            code = code and replace(code, in_place=True)
            for run, snapshot in pairs:
                note(f"{run.label}: going on from env step {snapshot.checkpoint_env_steps:,}")
            futures = runner.resume(
                manifest, pairs, code=code, on_progress=progress.advance, on_result=progress.end_run
            )
            started.append((manifest, *futures))
        for manifest, inspected, future in started:
            results += future.result()
            changed = differences(manifest, as_run_again(manifest, inspected.result(), results[-1]))
            if changed:
                said = f"since the run began: {'; '.join(changed)}"
                notes.append(masked(said, runner.secrets_of(manifest)))
            if not manifest.reproducible:
                notes.append("with these settings a seed is not bit-reproducible")
    notes += [_inexact(result) for result in results if result.resumed_inexactly]
    return results


def _inexact(result: RunResult) -> str:
    if "command" in result.history.config:
        return f"seed {result.seed} went on from its own files, so it has only its logs' curves"
    return (
        f"seed {result.seed} could not be restored exactly (its environment's state, as a rule), "
        "so it differs from a run that was never interrupted"
    )
