"""The project's own SQLite store: made whole or not at all, and at home wherever it is moved."""

import contextlib
import gzip
import math
import os
import shutil
import sqlite3
import subprocess
import sys
import uuid
import zlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock

from rlharness_core.probe.wire.gc_pause import collector_paused
from rlharness_core.records.progress import note
from rlharness_core.tracking.tracker import (
    PRIVATE_BY_DEFAULT,
    Point,
    Row,
    StoreError,
    Tracker,
    import_mlflow,
)

DATABASE_FILE, ARTIFACT_FOLDER = "mlflow.db", "artifacts"
_MAX_PATH_BYTES = 504
"""SQLite takes paths of 512 bytes, and adds `-journal` to that of the database."""
_DRAFT_EXTRA_BYTES = len(f"draft-{uuid.uuid4().hex}.db") - len(DATABASE_FILE)


def database_uri(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"


class OwnDatabase(Tracker):
    """Searches MLflow's tables directly.

    Its client takes seconds to import, and builds two objects for each param, tag and metric.
    """

    def __init__(self, path: Path, artifact_root: Path) -> None:
        super().__init__(database_uri(path), artifact_root)
        self._path = path

    def _connect(self) -> Any:
        import_mlflow()
        with _lock(self._path):
            try:
                self._client = super()._connect()
            except StoreError as error:
                if "out-of-date database schema" not in str(error.__cause__):
                    raise
                _upgrade(self._path)
                self._client = super()._connect()
            # This process may still be connected to an earlier file of the same name.
            self.disconnect()
        return self._client

    def experiments(self) -> dict[str, str]:
        query = "SELECT experiment_id, name FROM experiments WHERE lifecycle_stage = 'active'"
        with self._translated(), _connected(self._path) as database:
            return {str(key): name for key, name in database.execute(query)}

    def _search(
        self, tags: Mapping[str, str], experiments: Mapping[str, str], id_prefix: str
    ) -> list[Row]:
        has_tag = " AND run_uuid IN (SELECT run_uuid FROM tags WHERE key = ? AND value = ?)"
        chosen = (
            "FROM runs WHERE lifecycle_stage = 'active' AND run_uuid LIKE ? "
            f"AND experiment_id IN ({', '.join(str(int(key)) for key in experiments)})"
            + has_tag
            * len(tags)
        )
        values = [f"{id_prefix}%", *(text for tag in tags.items() for text in tag)]
        with _connected(self._path) as database, collector_paused():

            def entries(columns: str, table: str) -> sqlite3.Cursor:
                of_chosen = f"WHERE run_uuid IN (SELECT run_uuid {chosen})"
                return database.execute(f"SELECT {columns} FROM {table} {of_chosen}", values)

            database.execute("BEGIN")  # All four queries see the same runs.
            own_tags: dict[str, dict[str, str]] = defaultdict(dict)
            params: dict[str, dict[str, str]] = defaultdict(dict)
            points: dict[str, dict[str, Point]] = defaultdict(dict)
            for table, by_run in (("tags", own_tags), ("params", params)):
                for run_id, key, text in entries("run_uuid, key, value", table):
                    by_run[run_id][key] = text
            columns = "run_uuid, key, step, value, is_nan"
            for run_id, key, step, value, is_nan in entries(columns, "latest_metrics"):
                points[run_id][key] = Point(key, step, math.nan if is_nan else value)
            columns = "run_uuid, name, experiment_id, status, start_time, artifact_uri"
            query = f"SELECT {columns} {chosen} ORDER BY start_time DESC, run_uuid"
            rows = []
            for run_id, name, experiment, status, start, uri in database.execute(query, values):
                self._artifact_uris[run_id] = uri
                about = (run_id, name or run_id, experiments[str(experiment)], status, start or 0)
                rows.append(Row(*about, own_tags[run_id], params[run_id], points[run_id]))
        return rows


def open_database(folder: Path) -> Tracker:
    """The store in a state folder, made on first use."""
    path, artifacts = folder / DATABASE_FILE, folder / ARTIFACT_FOLDER
    _refuse_long_path(path)
    with _lock(path):
        if not path.exists() or not path.stat().st_size:
            _create(path)
            _relocate(path, artifacts.as_uri())
        has_moved = _artifact_root(path) != artifacts.as_uri()
    database = OwnDatabase(path, artifacts)
    if has_moved:
        database._connect()  # It refuses a newer schema, which must not be written to.
        with _lock(path):
            _relocate(path, artifacts.as_uri())
    return database


def _lock(path: Path) -> FileLock:
    return FileLock(path.with_name("mlflow.lock"))


def _connected(path: Path) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(path, timeout=60))


def _refuse_long_path(path: Path) -> None:
    """MLflow would try to open it again and again for two minutes."""
    length = len(os.fsencode(path.resolve()))
    if length > _MAX_PATH_BYTES or (
        not path.exists() and length + _DRAFT_EXTRA_BYTES > _MAX_PATH_BYTES
    ):
        raise StoreError(
            f"the project's path is too long for SQLite ({length} bytes with {DATABASE_FILE}); "
            "move the project to a shorter path, or set MLFLOW_TRACKING_URI"
        )


def _fresh_draft(path: Path) -> Path:
    """A name to build under. What a killed command left there is removed."""
    for leftover in path.parent.glob("draft-*"):
        leftover.unlink()
    return path.with_name(f"draft-{uuid.uuid4().hex}.db")


def _create(path: Path) -> None:
    """MLflow builds a database by replaying all of its migrations, so an empty one is cached."""
    draft = _fresh_draft(path)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    template = cache / "rlharness" / f"mlflow-{import_mlflow().__version__}.db.gz"
    try:
        draft.write_bytes(gzip.decompress(template.read_bytes()))
    except (OSError, EOFError, zlib.error):
        draft.unlink(missing_ok=True)
    if not draft.exists() or not draft.stat().st_size:
        Tracker(database_uri(draft)).disconnect()
        _relocate(draft, "file:///artifacts")
        with contextlib.suppress(OSError):  # A home that cannot be written only costs the time.
            template.parent.mkdir(parents=True, exist_ok=True)
            partial = template.with_name(draft.name)
            partial.write_bytes(gzip.compress(draft.read_bytes(), compresslevel=1))
            partial.replace(template)
    with draft.open("rb") as written:
        os.fsync(written.fileno())
    path.with_name(f"{path.name}-journal").unlink(missing_ok=True)
    draft.replace(path)


def _upgrade(path: Path) -> None:
    """Migrate a copy to the installed MLflow's schema, and keep it only if that works."""
    note(f"upgrading {path} for the installed MLflow")
    draft = _fresh_draft(path)
    shutil.copyfile(path, draft)
    command = [sys.executable, "-P", "-m", "mlflow", "db", "upgrade", database_uri(draft)]
    env = {**PRIVATE_BY_DEFAULT, **os.environ}
    done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
    if done.returncode:
        draft.unlink()
        if "Can't locate revision" in done.stderr:
            raise StoreError(f"{path} was written by a newer MLflow than this one; upgrade mlflow")
        reason = done.stderr.strip().rpartition("\n")[2]
        raise StoreError(f"{path} is unchanged, because MLflow could not upgrade it: {reason}")
    # One transaction on the same file, which connections that are already open will see.
    with _connected(draft) as upgraded, _connected(path) as database:
        upgraded.backup(database)
    draft.unlink()


def _artifact_root(path: Path) -> str | None:
    """The default experiment's location records where the folder was when it was last opened."""
    try:
        with _connected(path) as database:
            query = "SELECT artifact_location FROM experiments WHERE experiment_id = 0"
            return next((root for (root,) in database.execute(query)), None)
    except sqlite3.Error as error:
        raise StoreError(f"cannot use the MLflow store at {path}: {error}") from error


def _relocate(path: Path, artifact_root: str) -> None:
    """Point the artifact paths, which MLflow stores as absolute, at where the folder now is.

    MLflow has no call for this.
    """
    roots = {"old": _artifact_root(path), "new": artifact_root}
    try:
        with _connected(path) as database, database:
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    roots,
                )
    except sqlite3.Error as error:
        raise StoreError(f"cannot use the MLflow store at {path}: {error}") from error
