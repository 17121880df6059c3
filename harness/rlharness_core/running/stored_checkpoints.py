"""Find a stored run's last or best checkpoint, and what its policy scored then."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlharness_core.experiments.experiment import Experiment, recorded_experiment
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import EVAL_RETURN, UNDER_WAY, unpack_curves
from rlharness_core.records.manifest import Manifest
from rlharness_core.records.progress import note
from rlharness_core.records.results import RunResult
from rlharness_core.records.snapshot import BEST_FOLDER, JSON_FILE, TORCH_FILE, read_snapshot
from rlharness_core.records.text import listed
from rlharness_core.running.recorded import manifest_of, with_secrets
from rlharness_core.running.submission import files_in
from rlharness_core.tracking.rows import StoredRun
from rlharness_core.tracking.store import Store


class StoredCheckpoint(NamedTuple):
    run: StoredRun
    manifest: Manifest
    """With its secrets."""
    file: Path
    eval_returns: dict[int, float]
    """What the run's evaluations gave, by their env step."""

    @property
    def experiment(self) -> Experiment:
        return recorded_experiment(self.manifest, [self.run.seed or 0])


def fetch_checkpoint(
    store: Store, wanted: str | StoredRun | RunResult, folder: Path, *, best: bool
) -> StoredCheckpoint:
    """Download it into the folder. `wanted` may also be the name of a group of one run."""
    name = wanted if isinstance(wanted, str) else wanted.run_id
    run, *others = store.require(name)
    if others:
        raise UsageError(
            f"{name!r} names {len(others) + 1} runs; give one id from `rlharness list`"
        )
    manifest = manifest_of(store, run)
    if manifest.command:
        raise UsageError(_where_its_files_are(store, run))
    if run.status in UNDER_WAY:
        raise UsageError(f"{run.run_id} is still {run.status}; let it finish, or stop it")
    snapshot = read_snapshot(store.file_reader(run), with_checkpoint=False)
    names = store.tracker.file_names(run.run_id)
    chosen = next((name for name in (TORCH_FILE, JSON_FILE) if name in names), None)
    if snapshot is None or chosen is None:
        raise UsageError(f"{run.run_id} has no checkpoint; first: rlharness resume {run.run_id}")
    curve, scores = unpack_curves(snapshot.history).get(EVAL_RETURN), {}
    if curve:
        scores = dict(zip(curve.env_steps.tolist(), curve.values.tolist(), strict=True))
    kept_best = [name for name in snapshot.large_files if name.startswith(f"{BEST_FOLDER}/")]
    if best and kept_best:
        (chosen,) = kept_best
    elif best and not _is_best(snapshot.checkpoint_env_steps, scores):
        raise UsageError(
            f"{run.run_id} kept no best checkpoint; leave out --best, or train it again with "
            "eval_every_env_steps"
        )
    elif run.status != "finished":
        step = snapshot.checkpoint_env_steps
        note(f"note: the run's status is {run.status}, and its checkpoint is of env step {step:,}")
    file = store.tracker.download_to(run.run_id, chosen, folder)
    return StoredCheckpoint(run, with_secrets(manifest), file, scores)


def _is_best(env_steps: int, scores: dict[int, float]) -> bool:
    return env_steps in scores and not (np.array(list(scores.values())) > scores[env_steps]).any()


def _where_its_files_are(store: Store, run: StoredRun) -> str:
    snapshot, places = read_snapshot(store.file_reader(run), with_checkpoint=False), []
    if out := files_in(store.out_folder(run.run_id)):
        places.append(f"its files under {{out}} are in {out}")
    elif snapshot and snapshot.large_files:
        places.append(f"its files under {{out}} are in {store.file_location(run.run_id, 'out')}")
    if snapshot and snapshot.written:
        files = [name for name in snapshot.written if not (store.project / name).is_dir()]
        places += [f"in the project it wrote {listed(files, 5)}"] if files else []
    where = "; ".join(places) or "it left no file in the project, so have it save under {out}"
    return f"{run.run_id} is a command's run, and only its own code can load its policy: {where}"
