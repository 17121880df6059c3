"""`rlharness.reproduce`."""

from dataclasses import dataclass, replace
from pathlib import Path

from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import unpack_curves
from rlharness_core.records.metric_difference import MetricDifference, first_difference
from rlharness_core.records.snapshot import COMPLETE, Snapshot, read_snapshot
from rlharness_core.records.timings import is_timing
from rlharness_core.running.progress import TrainingProgress
from rlharness_core.running.recorded import (
    as_run_again,
    choose_interpreter,
    differences,
    manifest_of,
    recorded_code,
)
from rlharness_core.running.runner import Runner
from rlharness_core.tracking.rows import StoredRun
from rlharness_core.tracking.store import Store, open_existing_store


@dataclass(frozen=True)
class Reproduction:
    """A recorded run beside the same run made again."""

    run_id: str
    identical: bool
    """Whether the final parameters and every metric, timings aside, are the same bit for bit."""
    recorded_fingerprint: str | None
    fingerprint: str | None
    first_difference: MetricDifference | None
    differences: tuple[str, ...]
    """What is not as recorded, among source files, settings, platform and packages."""
    notes: tuple[str, ...] = ()
    """Other known causes of a difference."""
    error: str | None = None
    """Why the second run failed, if it did."""


def reproduce(run_id: str, *, python: str | Path | None = None) -> Reproduction:
    """Run a recorded run again, from its commit and uncommitted diff, and compare the two.

    The second run is not stored, and the working tree is not touched.

    Args:
        python: The trainer's interpreter, if not the recorded one.

    Raises:
        UsageError: The run is unknown or unfinished, or its code cannot be rebuilt here.
    """
    store = open_existing_store()
    run = _one_run(store, run_id)
    manifest = choose_interpreter(manifest_of(store, run), python, local=True)
    recorded = read_snapshot(store.file_reader(run), with_checkpoint=False)
    if run.status not in COMPLETE or recorded is None:
        fix = "let it finish" if run.status == "running" else f"rlharness resume {run.run_id}"
        raise UsageError(f"{run.run_id} has not finished (it is {run.status}); first: {fix}")
    curves = unpack_curves(recorded.history)
    if recorded.fingerprint is None and all(map(is_timing, curves)):
        raise UsageError(
            f"{run.run_id} has neither a fingerprint nor a metric to compare; it took no step of a "
            "torch.optim.Optimizer, so have it write a log under {out}"
        )
    outputs = recorded.written if manifest.command else None
    code = recorded_code(store.project, manifest, outputs=outputs)
    length = manifest.total_env_steps or recorded.env_steps or None
    with Runner(None, jobs=1) as runner, TrainingProgress(run.label, [length]) as progress:
        start = [(run, Snapshot(recorded.seed))]
        inspected, future = runner.resume(manifest, start, code=code, on_progress=progress.advance)
        (again,) = future.result()
    first = first_difference(curves, again.history.curves)
    same_end = (again.status, again.fingerprint) == (recorded.status, recorded.fingerprint)
    causes = {
        "with these settings a seed is not bit-reproducible": not manifest.reproducible,
        "the run was resumed from a state that was not exact": recorded.resumed_inexactly,
        f"untracked files were not recorded, and were used as they are now: "
        f"{', '.join(manifest.code.left_out[:5])}": bool(manifest.code.left_out),
    }
    before = replace(manifest, platform=recorded.platform)
    identical = same_end and first is None
    return Reproduction(
        run_id=run.run_id,
        identical=identical,
        recorded_fingerprint=recorded.fingerprint,
        fingerprint=again.fingerprint,
        first_difference=first,
        differences=tuple(differences(before, as_run_again(manifest, inspected.result(), again))),
        notes=tuple(cause for cause, holds in causes.items() if holds and not identical),
        error=again.error if again.status == "failed" else None,
    )


def _one_run(store: Store, run_id: str) -> StoredRun:
    found = store.require(run_id)
    if len(found) > 1:
        raise UsageError(f"{run_id!r} names {len(found)} runs; give one id from `rlharness list`")
    return found[0]
