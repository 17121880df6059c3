"""Which of the runs under one name count as its group, and their curves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlharness_core.logs.curves import to_curve
from rlharness_core.logs.log import Points
from rlharness_core.records.histories import UNDER_WAY, Curve, RunHistory, unpack_curves
from rlharness_core.records.manifest import Manifest, read_manifest
from rlharness_core.records.metric_names import with_standard_names
from rlharness_core.records.progress import note
from rlharness_core.records.snapshot import COMPLETE, HISTORY_FILE, read_snapshot
from rlharness_core.tracking.publishing import file_reader
from rlharness_core.tracking.rows import FOREIGN, StoredRun, refuse_newer
from rlharness_core.tracking.tracker import Tracker


class Loaded(NamedTuple):
    history: RunHistory
    manifest: Manifest


def load_run(tracker: Tracker, run: StoredRun) -> Loaded:
    """Every point of a run of ours that has ended. Of any other, the points that MLflow has."""
    refuse_newer(run)
    manifest, curves, snapshot = None, None, None
    if run.kind != FOREIGN:
        read = file_reader(tracker, run.run_id)
        manifest = read_manifest(read)
        snapshot = read_snapshot(read, with_checkpoint=False)
        if run.status not in UNDER_WAY:
            curves = unpack_curves(snapshot.history if snapshot else read(HISTORY_FILE) or b"")
    manifest = manifest or Manifest(run.group, run.params)
    history = RunHistory(
        label=run.label,
        curves=curves or _logged_curves(tracker, run),
        status=run.status,
        env=run.env,
        seed=run.seed,
        variant=run.variant,
        run_id=run.run_id,
        config=manifest.config_of(snapshot),
        provenance=manifest.provenance(snapshot.platform if snapshot else None),
        samples=snapshot.samples if snapshot else (),
        return_source=snapshot.return_source if snapshot else None,
    )
    return Loaded(history, manifest)


def _logged_curves(tracker: Tracker, run: StoredRun) -> dict[str, Curve]:
    curves = {}
    for metric in run.metrics:
        _, steps, values, _ = zip(*tracker.metric_history(run.run_id, metric), strict=True)
        logged = np.array(values, np.float64)
        # MLflow's databases store an infinity as the largest float.
        logged = np.where(np.abs(logged) > 1.797e308, np.copysign(np.inf, logged), logged)
        points = Points(np.array(steps, np.int64), logged, np.zeros(len(logged), np.int64))
        curves[metric] = to_curve(points, lambda message: note(f"{run.label}: {message}"))
    return dict(with_standard_names(curves))


def current_runs(name: str, newest_first: Sequence[Loaded]) -> list[RunHistory]:
    """The runs that a name stands for, when `run` has been given that name more than once.

    For each environment these are the runs of the newest trainer, config and code, and of each
    seed one: a repeated seed is no new evidence, and an older variant is another group.
    """
    others = [loaded.history for loaded in newest_first if loaded.manifest.trainer is None]
    newest: dict[str | None, Manifest] = {}
    by_seed: dict[tuple[str, int], RunHistory] = {}
    outdated = repeated = 0
    for history, manifest in newest_first:
        if manifest.trainer is None:
            continue
        if not _same_variant(newest.setdefault(manifest.env, manifest), manifest):
            outdated += 1
            continue
        key = (manifest.env or "", history.seed or 0)
        repeated += key in by_seed
        if key not in by_seed or (
            history.status in COMPLETE and by_seed[key].status not in COMPLETE
        ):
            by_seed[key] = history
    if outdated:
        note(f"{name}: left out {outdated} earlier runs with other settings or code")
    if repeated:
        note(f"{name}: left out {repeated} runs that repeat a seed")
    return [*(by_seed[key] for key in sorted(by_seed)), *reversed(others)]


def _same_variant(a: Manifest, b: Manifest) -> bool:
    shared_modules = a.sources.keys() & b.sources.keys()
    same_code = all(a.sources[name][1] == b.sources[name][1] for name in shared_modules)
    return same_code and (a.trainer, a.config) == (b.trainer, b.config)
