"""The project's own SQLite store: made whole or not at all, and at home wherever it is moved."""

import contextlib
import functools
import gzip
import importlib.metadata
import os
import shutil
import sqlite3
import subprocess
import sys
import uuid
import zlib
from pathlib import Path
from typing import Any

from filelock import FileLock

from rlharness_core.records.progress import note
from rlharness_core.tracking.tables import Tables, connected, database_uri
from rlharness_core.tracking.tracker import (
    PRIVATE_BY_DEFAULT,
    StoreError,
    Tracker,
    import_mlflow,
)

DATABASE_FILE, ARTIFACT_FOLDER = "mlflow.db", "artifacts"
_MAX_PATH_BYTES = 504
"""SQLite takes paths of 512 bytes, and adds `-journal` to that of the database."""
_DRAFT_EXTRA_BYTES = len(f"draft-{uuid.uuid4().hex}.db") - len(DATABASE_FILE)


class OwnDatabase(Tables):
    """Loads MLflow only to make or to migrate the schema, and for its rarer calls."""

    def ping(self) -> None:
        with self._translated():
            if not _is_accepted(self._path):
                self._connect()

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
            _mark_accepted(self._path)
        return self._client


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
        database.ping()  # It refuses a newer schema, which must not be written to.
        with _lock(path):
            _relocate(path, artifacts.as_uri())
    return database


def _lock(path: Path) -> FileLock:
    return FileLock(path.with_name("mlflow.lock"))


@functools.cache
def _mlflow_version() -> str:
    return importlib.metadata.version("mlflow")


def _acceptance(database: sqlite3.Connection) -> int:
    """Stands for one schema under one MLflow. SQLite has a number free for such a mark."""
    revisions = database.execute("SELECT version_num FROM alembic_version").fetchall()
    return zlib.crc32(f"{_mlflow_version()} {revisions}".encode()) >> 1


def _is_accepted(path: Path) -> bool:
    with connected(path) as database:
        return bool(database.execute("PRAGMA user_version").fetchone()[0] == _acceptance(database))


def _mark_accepted(path: Path) -> None:
    """On a full or read-only disk it stays unmarked, which only costs time."""
    with contextlib.suppress(sqlite3.Error), connected(path) as database:
        if not _is_accepted(path):
            database.execute(f"PRAGMA user_version = {_acceptance(database)}")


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
    template = cache / "rlharness" / f"mlflow-{_mlflow_version()}.db.gz"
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
    _mark_accepted(draft)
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
    with connected(draft) as upgraded, connected(path) as database:
        upgraded.backup(database)
    draft.unlink()


def _artifact_root(path: Path) -> str | None:
    """The default experiment's location records where the folder was when it was last opened."""
    try:
        with connected(path) as database:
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
        with connected(path) as database, database:
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    roots,
                )
    except sqlite3.Error as error:
        raise StoreError(f"cannot use the MLflow store at {path}: {error}") from error
