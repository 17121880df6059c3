"""`rlharness.reproduce`."""

import itertools
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from rlharness_core.checking.model.trace import OUTPUTS, Trace
from rlharness_core.checking.reproduce import CURVES, as_trace, compare_runs, link_saved_files
from rlharness_core.execution.watchdog import scratch_folder
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import EPISODE_RETURN, Curve, unpack_curves
from rlharness_core.records.manifest import Manifest
from rlharness_core.records.metric_difference import MetricDifference, first_difference
from rlharness_core.records.progress import note
from rlharness_core.records.results import RunResult
from rlharness_core.records.return_sources import LOGGED_RETURN, has_logged_return
from rlharness_core.records.secrets import masked
from rlharness_core.records.snapshot import COMPLETE, Snapshot, read_snapshot
from rlharness_core.records.timings import is_timing
from rlharness_core.running.command_runs import own_folders_in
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
from rlharness_core.tracking.rows import StoredRun
from rlharness_core.tracking.store import Store, open_existing_store


@dataclass(frozen=True)
class Reproduction:
    """A recorded run beside the same run made again."""

    run_id: str
    identical: bool
    """Whether the final parameters, every metric and every saved file are the same bit for bit."""
    recorded_fingerprint: str | None
    fingerprint: str | None
    first_difference: MetricDifference | None
    differences: tuple[str, ...]
    """What is not as recorded, among source files, settings, platform and packages."""
    notes: tuple[str, ...] = ()
    """Other known causes of a difference."""
    error: str | None = None
    """Why the second run failed, if it did."""
    saved_differences: tuple[str, ...] = ()
    """What differs in the files that the two runs wrote."""
    saved_files: tuple[str, ...] = ()
    """The saved files that were compared."""
    not_compared: tuple[str, ...] = ()


def reproduce(run_id: str, *, python: str | Path | None = None) -> Reproduction:
    """Run a recorded run again, from its commit and uncommitted diff, and compare the two.

    The second run is hidden: it is not stored, changes none of your files and reaches no tracker.

    Args:
        python: The trainer's interpreter, if not the recorded one.

    Raises:
        UsageError: The run is unknown or unfinished, or its code cannot be rebuilt here.
    """
    store = open_existing_store()
    run = _one_run(store, run_id)
    stored = choose_interpreter(manifest_of(store, run), python, local=True)
    recorded = read_snapshot(store.file_reader(run), with_checkpoint=False)
    if run.status not in COMPLETE or recorded is None:
        fix = "let it finish" if run.status == "running" else f"rlharness resume {run.run_id}"
        raise UsageError(f"{run.run_id} has not finished (it is {run.status}); first: {fix}")
    curves = unpack_curves(recorded.history)
    if not (recorded.fingerprint or recorded.saved) and all(map(is_timing, curves)):
        raise UsageError(
            f"{run.run_id} has neither a fingerprint nor a metric to compare; it took no step of a "
            "torch.optim.Optimizer, so have it write a log under {out}"
        )
    with scratch_folder() as scratch:
        repeats = _Repeats(store, run, with_secrets(stored), recorded, scratch)
        again, trace = repeats.run()
        same_end = (again.status, again.fingerprint) == (recorded.status, recorded.fingerprint)
        on_a_stopped_clock = repeats.on_a_stopped_clock if same_end else lambda: None
        first, changed = repeats.as_recorded()
        compared = compare_runs(first, trace, on_a_stopped_clock, changed, store.project)
    # Where training itself differs, no run is spent on telling timings from the rest.
    found = [d for d in compared.differences if same_end or not is_timing(d.name)]
    metrics = {difference.name for difference in found if difference.source == CURVES}
    causes = {
        "with these settings a seed is not bit-reproducible": not stored.reproducible,
        "the run was resumed from a state that was not exact": recorded.resumed_inexactly,
        f"untracked files were not recorded, and were used as they are now: "
        f"{', '.join(stored.code.left_out[:5])}": bool(stored.code.left_out),
    }
    identical = same_end and not found
    in_files = (
        row.divergence.detail
        for row in found
        if row.divergence and row.source != CURVES and row.name not in metrics
    )
    result = Reproduction(
        run_id=run.run_id,
        identical=identical,
        recorded_fingerprint=recorded.fingerprint,
        fingerprint=again.fingerprint,
        first_difference=first_difference(curves, again.history.curves, metrics),
        differences=tuple(differences(replace(stored, platform=recorded.platform), repeats.used)),
        notes=tuple(cause for cause, holds in causes.items() if holds and not identical),
        error=again.error if again.status == "failed" else None,
        saved_differences=tuple(map(_in_our_words, in_files)),
        saved_files=tuple(compared.saved_files),
        not_compared=tuple(compared.left_out),
    )
    return masked(result, repeats.secrets)


class _Repeats:
    """Makes hidden runs of a recorded one."""

    def __init__(
        self, store: Store, run: StoredRun, manifest: Manifest, recorded: Snapshot, scratch: Path
    ) -> None:
        self._store, self._run, self._manifest, self._recorded = store, run, manifest, recorded
        self._folders = (scratch / str(number) for number in itertools.count())
        self._code = recorded_code(
            store.project, manifest, scratch / "tree", outputs=recorded.written
        )
        self._stopped_clock = time.time()

    def run(self, stopped_clock: float | None = None) -> tuple[RunResult, Trace]:
        folder, manifest = next(self._folders), self._manifest
        length = manifest.total_env_steps or self._recorded.env_steps or None
        with (
            Runner(None, jobs=1, hidden=True) as runner,
            TrainingProgress(self._run.label, [length]) as progress,
        ):
            inspected, future = runner.resume(
                manifest,
                [(self._run, Snapshot(self._recorded.seed))],
                code=self._code,
                on_progress=progress.advance,
                outputs=folder / OUTPUTS,
                stopped_clock=stopped_clock,
            )
            (result,) = future.result()
            self.secrets = runner.secrets_of(manifest)
        self.used = masked(as_run_again(manifest, inspected.result(), result), self.secrets)
        is_old = manifest.command and self._recorded.saved is None
        self._return_may_be_a_logs = is_old and has_logged_return(result.history.curves)
        curves = self._comparable(result.history.curves)
        return result, as_trace(folder, curves, own_folders_in(folder / OUTPUTS))

    def _comparable(self, curves: Mapping[str, Curve]) -> dict[str, Curve]:
        """In a run stored before version 3, a log came before the episodes. The log is compared."""
        moved = (EPISODE_RETURN, LOGGED_RETURN) if self._return_may_be_a_logs else ()
        return {name: curve for name, curve in curves.items() if name not in moved}

    def on_a_stopped_clock(self) -> Trace | None:
        note("some values differ; running again on another clock, to see whether they are timings")
        result, trace = self.run(self._stopped_clock)
        end = (self._recorded.status, self._recorded.fingerprint)
        return trace if (result.status, result.fingerprint) == end else None

    def as_recorded(self) -> tuple[Trace, dict[str, str]]:
        """The recorded run, and the digests of the files that it wrote and that have changed."""
        store, run_id, folder = self._store, self._run.run_id, next(self._folders)
        out, changed = store.out_folder(run_id), {}
        if self._manifest.command:
            changed = link_saved_files(self._recorded, store.project, out, folder / OUTPUTS)
        else:
            store.download_saved_files(self._run, folder / OUTPUTS / "out")
        curves = self._comparable(unpack_curves(self._recorded.history))
        return as_trace(folder, curves, [str(out), str(store.project)]), changed


def _in_our_words(difference: str) -> str:
    return difference.replace("the head", "the second run").replace("the base", "the recorded one")


def _one_run(store: Store, run_id: str) -> StoredRun:
    found = store.require(run_id)
    if len(found) > 1:
        raise UsageError(f"{run_id!r} names {len(found)} runs; give one id from `rlharness list`")
    return found[0]
