"""Write trained runs to MLflow, in steps that can each be taken again after a crash."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from rlharness_core.records.histories import unpack_curves
from rlharness_core.records.manifest import Manifest, read_manifest
from rlharness_core.records.progress import note
from rlharness_core.records.snapshot import COMPLETE, Snapshot, read_snapshot
from rlharness_core.tracking import layout
from rlharness_core.tracking.outbox import Outbox
from rlharness_core.tracking.tracker import Row, StoreRefusalError, Tracker, mlflow_key

FileReader = Callable[[str], bytes | None]
_FILE_SET_NAME = "file_set"


@dataclass
class OpenRun:
    """A run that MLflow shows as queued or running."""

    run_id: str
    manifest: Manifest
    logged_until: dict[str, int] | None = field(default_factory=dict)
    """The last step that MLflow has of each metric. None where it has to be asked."""
    sent_at: float = field(default_factory=time.monotonic)
    has_started: bool = False
    params: set[str] = field(default_factory=set)
    """The keys of those that a script has added. MLflow refuses another value for one."""


def manifest_entry(manifest: Manifest) -> str:
    return f"{manifest.submission}.manifest"


def snapshot_entry(run_id: str) -> str:
    return f"{run_id}.snapshot"


def put_snapshot(outbox: Outbox, run_id: str, snapshot: Snapshot) -> None:
    """Its large files must be in the outbox already, since the entry only names their folder."""
    pointer = {_FILE_SET_NAME: snapshot.file_set.folder.name.encode()} if snapshot.file_set else {}
    outbox.put(snapshot_entry(run_id), snapshot.files() | pointer)


def _waiting_snapshot(outbox: Outbox, run_id: str) -> Snapshot | None:
    files = outbox.get(snapshot_entry(run_id))
    snapshot = read_snapshot(files.get)
    if snapshot is None or _FILE_SET_NAME not in files:
        return snapshot
    if file_set := outbox.file_set(files[_FILE_SET_NAME].decode()):
        return replace(snapshot, file_set=file_set)
    return replace(snapshot, large_files=())  # The temporary folder has been emptied since.


def file_reader(tracker: Tracker, run_id: str) -> FileReader:
    """A function that gives a run's file by name, or None."""
    names = tracker.file_names(run_id)
    return lambda name: tracker.download(run_id, name) if name in names else None


def register(
    tracker: Tracker, owner_tags: Mapping[str, str], manifest: Manifest, existing: Mapping[int, str]
) -> list[str]:
    """Give each seed a run with its config and provenance. `existing` are those that have one."""
    tags = {
        **manifest.tags,
        layout.VERSION: str(layout.LAYOUT_VERSION),
        layout.KIND: layout.TRAINED,
        layout.GROUP: manifest.group,
        **owner_tags,
        layout.SUBMISSION: manifest.submission,
        layout.REUSE_KEY: manifest.reuse_key,
        layout.REPRODUCIBLE: str(manifest.reproducible).lower(),
        "rlharness.platform": ", ".join(f"{key} {text}" for key, text in manifest.platform.items()),
    }
    if manifest.env:
        tags[layout.ENV] = manifest.env
    if manifest.code.commit:
        tags["mlflow.source.git.commit"] = manifest.code.commit
        tags["mlflow.source.git.dirty"] = str(bool(manifest.code.diff)).lower()
    experiment = manifest.tags.get(layout.STUDY, manifest.group)
    if origin := manifest.tags.get(layout.STUDY_ORIGIN):
        tags["mlflow.parentRunId"] = _parent_run(tracker, experiment, origin)
    files, run_ids = manifest.files(), []
    for seed in manifest.seeds:
        own_tags = {**tags, layout.SEED: str(seed)}
        name = f"{manifest.group} seed {seed}"
        run_id = existing.get(seed) or tracker.create_run(experiment, name, own_tags)
        tracker.set_status(run_id, layout.MLFLOW_STATUS["queued"])
        params = {**manifest.config, **manifest.options, "trainer": manifest.trainer, "seed": seed}
        tracker.log(run_id, params=layout.as_params(params))
        tracker.upload(run_id, files)
        run_ids.append(run_id)
    return run_ids


def _parent_run(tracker: Tracker, study: str, origin: str) -> str:
    """MLflow folds a run only under one of the same experiment."""
    tags = {layout.KIND: layout.PARENT, layout.STUDY_ORIGIN: origin}
    if found := tracker.search(tags):
        return found[0].run_id
    run_id = tracker.create_run(study, study, {**tags, layout.VERSION: str(layout.LAYOUT_VERSION)})
    tracker.set_status(run_id, layout.MLFLOW_STATUS["finished"])
    return run_id


def log_points(
    tracker: Tracker, run: OpenRun, snapshot: Snapshot, tags: Mapping[str, str] | None = None
) -> None:
    """Send the thinned points that MLflow lacks, and what a command has shown of itself."""
    logged_until, run.logged_until = run.logged_until, None
    if logged_until is None:
        row = tracker.get(run.run_id)
        logged_until = {key: p.env_steps for key, p in row.last_points.items()} if row else {}
        run.params = set(row.params if row else ())
    total_env_steps = run.manifest.total_env_steps or snapshot.env_steps
    curves = unpack_curves(snapshot.history)
    points = layout.thinned(
        curves,
        total_env_steps,
        layout.points_per_metric(len(run.manifest.seeds), total_env_steps),
        # A command's length is not known, so each instalment ends with its newest point.
        complete=snapshot.status in COMPLETE or bool(run.manifest.command),
        logged_until=logged_until,
        times=unpack_curves(snapshot.times),
    )
    settings = snapshot.settings.items()
    params = {key: value for key, value in settings if mlflow_key(key) not in run.params}
    tags = {**(tags or {}), **layout.score_tag(curves)}
    if snapshot.env:
        tags[layout.SEEN_ENV] = snapshot.env
    tracker.log(run.run_id, points=points, params=layout.as_params(params), tags=tags)
    run.params.update(map(mlflow_key, params))
    run.logged_until = {**logged_until, **{mlflow_key(p.metric): p.env_steps for p in points}}


def publish(tracker: Tracker, run: OpenRun, snapshot: Snapshot) -> None:
    """End a run. Its status changes last, so a run that shows an end has all of its files."""
    completed = run.manifest.completed_by(snapshot)
    manifest_files = {} if completed is run.manifest else completed.files()
    large_files = snapshot.file_set.paths() if snapshot.file_set else {}
    if run.manifest.command:  # These also stay under `{out}`, so a refusal loses nothing.
        try:
            tracker.upload(run.run_id, large_files)
        except StoreRefusalError as refusal:
            note(f"note: the files under {{out}} stay on this machine: {refusal}")
            snapshot = replace(snapshot, large_files=())
        large_files = {}
    tracker.upload(run.run_id, {**manifest_files, **large_files, **snapshot.files()})
    tags = {layout.STATUS: snapshot.status, layout.ENV_STEPS: str(snapshot.env_steps)}
    if snapshot.fingerprint:
        tags[layout.FINGERPRINT] = snapshot.fingerprint
    if snapshot.resumed_inexactly:
        tags[layout.REPRODUCIBLE] = "false"
    if snapshot.error:
        tags[layout.ERROR] = snapshot.error
    log_points(tracker, run, snapshot, tags)
    tracker.set_status(run.run_id, layout.MLFLOW_STATUS[snapshot.status])


def recover(tracker: Tracker, outbox: Outbox) -> None:
    """End each run that a driver left open with what its outbox holds, and remove the outbox."""
    for entry in outbox.names("*.manifest"):
        if manifest := read_manifest(outbox.get(entry).get):
            rows = tracker.search({layout.SUBMISSION: manifest.submission})
            existing = {int(row.tags[layout.SEED]): row.run_id for row in rows}
            register(tracker, {layout.OWNER_ID: outbox.owner_id}, manifest, existing)
        outbox.discard(entry)
    refusals = []
    for row in tracker.search({layout.OWNER_ID: outbox.owner_id}):
        try:
            if row.status in layout.NOT_ENDED:
                _recover_run(tracker, outbox, row)
        except StoreRefusalError as refusal:  # One run that is refused must not hold up the rest.
            refusals.append(refusal)
    if refusals:
        raise refusals[0]
    outbox.remove()


def _recover_run(tracker: Tracker, outbox: Outbox, row: Row) -> None:
    if row.tags[layout.KIND] != layout.TRAINED:
        tracker.delete(row.run_id)  # Half of an import or a record, which its command will redo.
        return
    snapshot = _waiting_snapshot(outbox, row.run_id)
    manifest = snapshot and read_manifest(file_reader(tracker, row.run_id))
    if snapshot and manifest:
        ended = (
            replace(snapshot, status="interrupted") if snapshot.status == "running" else snapshot
        )
        publish(tracker, OpenRun(row.run_id, manifest, None), ended)
    else:
        tracker.set_status(row.run_id, layout.MLFLOW_STATUS["interrupted"])
    outbox.discard(snapshot_entry(row.run_id))
