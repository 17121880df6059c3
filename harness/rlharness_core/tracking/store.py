"""The store of runs and records: the project's own database, or a team's MLflow server."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from filelock import FileLock

from rlharness_core.experiments.experiment import check_name
from rlharness_core.experiments.values import suggestion
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import UNDER_WAY, RunGroup, RunHistory, pack_curves
from rlharness_core.records.manifest import CodeState, Manifest
from rlharness_core.records.progress import note
from rlharness_core.records.secrets import find_secrets, masked
from rlharness_core.records.selection import Selection
from rlharness_core.records.snapshot import (
    BEST_FOLDER,
    COMPLETE,
    HISTORY_FILE,
    JSON_FILE,
    POLICY_FOLDER,
    TORCH_FILE,
    read_snapshot,
)
from rlharness_core.sources.project import STATE_FOLDER, project_root, state_dir
from rlharness_core.tracking import layout
from rlharness_core.tracking.database import ARTIFACT_FOLDER, DATABASE_FILE, open_database
from rlharness_core.tracking.groups import current_runs, load_run
from rlharness_core.tracking.outbox import Outbox
from rlharness_core.tracking.publishing import FileReader, file_reader, recover, snapshot_entry
from rlharness_core.tracking.rows import FOREIGN, StoredRun, refuse_newer, stored_run
from rlharness_core.tracking.tracker import Row, Tracker, import_mlflow

URI_VARIABLE = "MLFLOW_TRACKING_URI"
IMPORTED_POINTS = 50


def store_exists(start: Path | None = None) -> bool:
    """Whether there is anything to read, so that reading need not make an empty store."""
    database = project_root(start) / STATE_FOLDER / DATABASE_FILE
    return bool(os.environ.get(URI_VARIABLE)) or database.exists()


def load_client() -> None:
    """Call while waiting for something else. Only a store that the user names needs MLflow's."""
    if os.environ.get(URI_VARIABLE):
        import_mlflow()


def open_existing_store(*, to_list: bool = False) -> "Store":
    """As `open_store`, for a command that looks something up."""
    if not store_exists():
        raise UsageError(f"nothing is stored in {project_root()}; go to the project that was run")
    return open_store(to_list=to_list)


def open_store(start: Path | None = None, *, to_list: bool = False) -> "Store":
    """The store of the project around `start` (the current folder), with dead runs recovered.

    With `to_list`, it is not tried first, so a database of another MLflow is searched as it is.
    """
    folder, uri = state_dir(start), os.environ.get(URI_VARIABLE)
    tracker = _open_named(uri, folder) if uri else open_database(folder)
    if not to_list:
        tracker.ping()
    outboxes = folder / "outbox" / (hashlib.sha256(uri.encode()).hexdigest()[:16] if uri else "own")
    store = Store(tracker, folder.parent, outboxes, shared=bool(uri))
    store.recover_abandoned()
    return store


def _open_named(uri: str, state_folder: Path) -> Tracker:
    if uri.startswith(("file:", "/", ".")):
        if os.environ.get("MLFLOW_ALLOW_FILE_STORE", "").lower() not in ("true", "1"):
            raise UsageError(
                f"{URI_VARIABLE} names a folder, which MLflow no longer takes as a store; "
                "give a server's or a database's URL, or unset it"
            )
    elif "://" not in uri and not uri.startswith("databricks"):
        raise UsageError(f"{URI_VARIABLE} is no URL; start it with http://, say")
    # A database has no place for files, and MLflow would make `mlruns` in the working tree.
    is_database = uri.startswith(("sqlite", "postgresql", "mysql", "mssql"))
    return Tracker(uri, state_folder / ARTIFACT_FOLDER if is_database else None)


class Store:
    """Made by `open_store`. Any thread may use it."""

    def __init__(self, tracker: Tracker, project: Path, outboxes: Path, *, shared: bool) -> None:
        self.tracker, self.project = tracker, project
        self.shared = shared
        """Whether other machines may be reading and writing it."""
        self.unrecovered: dict[str, OSError] = {}
        """Dead drivers whose work could not be handed to MLflow yet, and why."""
        self._outboxes = outboxes

    def exclusive(self) -> FileLock:
        """A lock among this project's commands, for taking runs over."""
        self._outboxes.mkdir(parents=True, exist_ok=True)
        return FileLock(self._outboxes / "lock")

    def new_outbox(self) -> Outbox:
        with self.exclusive():
            return Outbox.create(self._outboxes)

    def recover_abandoned(self) -> None:
        """End the runs of commands that were killed, or that could not reach the store."""
        if not any(self._outboxes.glob("*/")):
            return
        with self.exclusive():
            for outbox in Outbox.abandoned(self._outboxes):
                try:
                    recover(self.tracker, outbox)
                    self.unrecovered.pop(outbox.owner_id, None)
                except OSError as error:
                    self.unrecovered[outbox.owner_id] = error
                    note(
                        f"results of an earlier command are waiting in {outbox.location()}: {error}"
                    )

    def find(self, tags: Mapping[str, str] | None = None) -> list[StoredRun]:
        """What has all of these tags, newest first. Half-saved imports and records are left out."""
        return self._whole_runs(self.tracker.search(tags or {}))

    def _whole_runs(self, rows: list[Row]) -> list[StoredRun]:
        kinds = (layout.TRAINED, FOREIGN)
        return [
            self._stored_run(row)
            for row in rows
            if row.tags.get(layout.KIND) != layout.PARENT
            and (row.status != "RUNNING" or row.tags.get(layout.KIND, FOREIGN) in kinds)
        ]

    def _stored_run(self, row: Row) -> StoredRun:
        """A run that came to its end is listed so, even while its results wait in an outbox."""
        run, owner = stored_run(row, self.unrecovered), row.tags.get(layout.OWNER_ID, "")
        if row.status in layout.NOT_ENDED and owner in self.unrecovered:
            files = Outbox(self._outboxes / owner).get(snapshot_entry(run.run_id))
            ended = read_snapshot(files.get, with_checkpoint=False)
            if ended and ended.status in COMPLETE:
                facts = ("status", "env_steps", "eval_return", "fingerprint", "error")
                return replace(run, **{fact: getattr(ended, fact) for fact in facts})
        return run

    def _refuse_waiting(self, run: StoredRun) -> None:
        """Raise why a run's results are not in the store yet, if they are not."""
        error = self.unrecovered.get(run.tags.get(layout.OWNER_ID, ""))
        if error and run.status in COMPLETE and run.tags.get(layout.STATUS) != run.status:
            raise error

    def lookup(self, name_or_run_id: str) -> list[StoredRun]:
        """The run with this id or the start of it, or all under this name, newest first."""
        word, search = name_or_run_id, self.tracker.search
        if re.fullmatch(r"[0-9a-f]{32}", word) and (row := self.tracker.get(word)):
            return [self._stored_run(row)]
        experiments = self.tracker.experiments()
        of_that_name = {key: name for key, name in experiments.items() if name == word}
        foreign = [run for run in self._whole_runs(search({}, of_that_name)) if run.kind == FOREIGN]
        named = self._whole_runs(search({layout.GROUP: word}, experiments)) + foreign
        if named or (named := self._whole_runs(search({"mlflow.runName": word}, experiments))):
            return named
        is_prefix = re.fullmatch(r"[0-9a-f]{6,31}", word)
        begun = self._whole_runs(search({}, experiments, id_prefix=word)) if is_prefix else []
        if len(begun) > 1:
            raise UsageError(f"{len(begun)} run ids start with {word}; give more of the id")
        return begun

    def require(self, name_or_run_id: str) -> list[StoredRun]:
        """As `lookup`, but finding nothing is an error that names the nearest name."""
        if found := self.lookup(name_or_run_id):
            return found
        # A group is an experiment, so only the few experiments that hold records are read.
        experiments = self.tracker.experiments()
        of_records = {
            key: name for key, name in experiments.items() if name.startswith("rlharness ")
        }
        records = {run.group for run in self._whole_runs(self.tracker.search({}, of_records))}
        groups = {name for key, name in experiments.items() if key not in of_records}
        hint = suggestion(name_or_run_id, groups | records)
        hint = hint if hint.endswith("?") else "see `rlharness list`"
        raise UsageError(f"nothing is stored under the name or run id {name_or_run_id!r}; {hint}")

    def find_record(self, name_or_run_id: str) -> StoredRun | None:
        """The check, study or comparison with this id, or the newest of this name."""
        return next((run for run in self.lookup(name_or_run_id) if run.is_record), None)

    def load_group(self, name_or_run_id: str, where: Mapping[str, Any] | None = None) -> RunGroup:
        """The runs under a name, or one run. Others' MLflow experiments and runs count too.

        With `where`, only the runs with these config values count, though they are not the newest.
        """
        found = self.require(name_or_run_id)
        runs = [run for run in found if not run.is_record and (run.kind != FOREIGN or run.metrics)]
        if not runs:
            what = f"a {found[0].kind}" if found[0].is_record else "without metrics"
            raise UsageError(f"{name_or_run_id!r} is {what}; name a group of runs instead")
        wanted = Selection(where=where or {})
        runs = [run for run in runs if wanted.matches(None, None, None, run.config)] or runs
        for run in runs:
            self._refuse_waiting(run)
        loaded = [load_run(self.tracker, run) for run in runs]
        name = name_or_run_id if name_or_run_id == runs[0].group else runs[0].label
        return RunGroup(name, tuple(current_runs(name, loaded)))

    def load_history(self, run: StoredRun) -> RunHistory:
        self._refuse_waiting(run)
        return load_run(self.tracker, run).history

    def save_history(
        self, history: RunHistory, *, group: str, tags: Mapping[str, str] | None = None
    ) -> str:
        """Store curves that another program made, with every point, and return the run's id."""
        check_name(group)
        history = replace(history, config=masked(history.config, find_secrets(history.config)))
        made = history.provenance
        code = CodeState(made.commit, made.diff.encode(errors="replace"))
        manifest = Manifest(
            group, dict(history.config), code, dict(made.packages), dict(made.platform)
        )
        status = "interrupted" if history.status in UNDER_WAY else history.status
        steps = [int(curve.env_steps[-1]) for curve in history.curves.values() if len(curve.values)]
        env_steps = max(steps, default=0)
        facts = {layout.SEED: history.seed, layout.ENV: history.env, layout.ENV_STEPS: env_steps}
        own_tags = {key: str(value) for key, value in facts.items() if value is not None}
        own_tags |= {**(tags or {}), layout.GROUP: group, layout.STATUS: status}
        own_tags |= layout.score_tag(history.curves)
        points = layout.thinned(
            history.curves, env_steps, IMPORTED_POINTS, complete=True, logged_until={}
        )
        with self._saving(layout.IMPORTED, group, history.label or group, own_tags) as run_id:
            files = {**manifest.files(), HISTORY_FILE: pack_curves(history.curves)}
            self.tracker.upload(run_id, files)
            self.tracker.log(run_id, points=points, params=layout.as_params(history.config))
            self.tracker.set_status(run_id, layout.MLFLOW_STATUS[status])
        return run_id

    def save_record(
        self,
        kind: str,
        name: str,
        *,
        params: Mapping[str, Any] | None = None,
        tags: Mapping[str, str] | None = None,
        files: Mapping[str, Path] | None = None,
    ) -> str:
        """Store a check, study or comparison, and return its id. File names may hold slashes."""
        own_tags = {**(tags or {}), layout.GROUP: name}
        with self._saving(kind, f"rlharness {kind}", name or kind, own_tags) as run_id:
            self.tracker.log(run_id, params=layout.as_params(params or {}))
            self.tracker.upload(run_id, files or {})
            self.tracker.set_status(run_id, layout.MLFLOW_STATUS["finished"])
        return run_id

    @contextlib.contextmanager
    def _saving(
        self, kind: str, experiment: str, label: str, tags: Mapping[str, str]
    ) -> Iterator[str]:
        """A new run, which the next command deletes if this one fails to end it."""
        outbox = self.new_outbox()
        own_tags = {layout.VERSION: str(layout.LAYOUT_VERSION), layout.KIND: kind}
        try:
            own_tags |= {layout.OWNER_ID: outbox.owner_id}
            yield self.tracker.create_run(experiment, label, {**tags, **own_tags})
            with self.exclusive():
                outbox.remove()
        finally:
            outbox.release()

    def delete(self, run_id: str) -> None:
        self.tracker.delete(run_id)

    def file_reader(self, run: StoredRun) -> FileReader:
        """A function that gives one of the run's files by name, or None."""
        refuse_newer(run)
        self._refuse_waiting(run)
        return file_reader(self.tracker, run.run_id)

    def read_files(self, run: StoredRun) -> dict[str, bytes]:
        """All of a record's files, under the names that they were saved with."""
        refuse_newer(run)
        names = self.tracker.file_names(run.run_id)
        return {name: self.tracker.download(run.run_id, name) for name in names}

    def download_saved_files(self, run: StoredRun, folder: Path) -> None:
        """An experiment's checkpoints and exported policy."""
        folder.mkdir(parents=True)
        for name in self.tracker.file_names(run.run_id):
            if name.partition("/")[0] in (TORCH_FILE, JSON_FILE, BEST_FOLDER, POLICY_FOLDER):
                self.tracker.download_to(run.run_id, name, folder)

    def out_folder(self, run_id: str) -> Path:
        """Where the files stay that a command wrote under `{out}`."""
        return self.project / STATE_FOLDER / "outputs" / run_id

    def file_location(self, run_id: str, name: str) -> str:
        """The path of a run's file, or its URI where that is not on this machine."""
        root = self.tracker.artifact_uri(run_id)
        return f"{unquote(urlsplit(root).path) if root.startswith('file:') else root}/{name}"
