"""Read and write the tables and folders of a local MLflow store, without its client.

The client takes longer to import than a short run takes to train. A test holds every row that is
written here to the one that the client writes.
"""

import contextlib
import math
import shutil
import sqlite3
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from rlharness_core.probe.wire.gc_pause import collector_paused
from rlharness_core.tracking.tracker import EXPERIMENT_TAGS, Point, Row, Tracker

_UPLOADING = ".artifact.uploading."
"""MLflow lists no file whose name starts so."""
_LATEST = """ON CONFLICT (key, run_uuid) DO UPDATE SET (step, timestamp, value, is_nan) =
(excluded.step, excluded.timestamp, excluded.value, excluded.is_nan)
WHERE (excluded.step, excluded.timestamp, excluded.value) > (step, timestamp, value)"""


def database_uri(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"


def connected(path: Path) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(path, timeout=60))


class Tables(Tracker):
    """`ping` is called before each write, to refuse a schema that is not the installed MLflow's."""

    def __init__(self, path: Path, artifact_root: Path) -> None:
        super().__init__(database_uri(path), artifact_root)
        self._path, self._new_runs_at = path, artifact_root.as_uri()

    @contextlib.contextmanager
    def _writing(self, run_id: str | None = None) -> Iterator[sqlite3.Connection]:
        self.ping()
        with connected(self._path) as database, database:
            database.execute("BEGIN IMMEDIATE")
            query = "SELECT 1 FROM runs WHERE run_uuid = ? AND lifecycle_stage = 'active'"
            if run_id is not None and not database.execute(query, [run_id]).fetchone():
                raise LookupError(f"the run {run_id} has been deleted")
            yield database

    def _active_experiment(self, name: str) -> str | None:
        with self._writing() as database:
            query = "SELECT experiment_id, lifecycle_stage FROM experiments WHERE name = ?"
            if found := database.execute(query, [name]).fetchone():
                return str(found[0]) if found[1] == "active" else None
            made = database.execute(
                "INSERT INTO experiments (name, artifact_location, lifecycle_stage, creation_time, "
                "last_update_time) VALUES (:name, :root, 'active', :now, :now)",
                {"name": name, "root": self._new_runs_at, "now": _now_ms()},
            ).lastrowid
            tags = [(*tag, made) for tag in EXPERIMENT_TAGS.items()]
            insert = "INSERT INTO experiment_tags (key, value, experiment_id) VALUES (?, ?, ?)"
            database.executemany(insert, tags)
        return str(made)

    def _create_run(self, experiment_id: str, name: str, tags: Mapping[str, str]) -> str:
        run_id, user = uuid.uuid4().hex, tags.get("mlflow.user", "unknown")
        with self._writing() as database:
            made = database.execute(
                "INSERT INTO runs (run_uuid, name, user_id, start_time, experiment_id, "
                "artifact_uri, status, lifecycle_stage, source_type, source_name, "
                "entry_point_name, source_version) "
                "SELECT :run, :name, :user, :now, experiment_id, "
                "rtrim(artifact_location, '/') || '/' || :run || '/artifacts', "
                "'RUNNING', 'active', 'UNKNOWN', '', '', '' FROM experiments "
                "WHERE experiment_id = :experiment AND lifecycle_stage = 'active'",
                {
                    "run": run_id,
                    "name": name,
                    "user": user,
                    "now": _now_ms(),
                    "experiment": experiment_id,
                },
            )
            if not made.rowcount:
                raise LookupError(f"the experiment {experiment_id} has been deleted")
            _put(database, "REPLACE INTO tags", run_id, {**tags, "mlflow.runName": name})
        return run_id

    def _log(
        self,
        run_id: str,
        metrics: Sequence[tuple[str, float, int, int]],
        params: Mapping[str, str],
        tags: Mapping[str, str],
    ) -> None:
        rows = [(run_id, key, *_storable(value), at, step) for key, value, at, step in metrics]
        values = "(run_uuid, key, value, is_nan, timestamp, step) VALUES (?, ?, ?, ?, ?, ?)"
        with self._writing(run_id) as database:
            database.executemany(f"INSERT OR IGNORE INTO metrics {values}", rows)
            database.executemany(f"INSERT INTO latest_metrics {values} {_LATEST}", rows)
            _put(database, "INSERT OR IGNORE INTO params", run_id, params)
            _put(database, "REPLACE INTO tags", run_id, tags)

    def set_status(self, run_id: str, status: str) -> None:
        ended = None if status in ("SCHEDULED", "RUNNING") else _now_ms()
        with self._translated(), self._writing(run_id) as database:
            database.execute(
                "UPDATE runs SET status = ?, end_time = coalesce(?, end_time) WHERE run_uuid = ?",
                (status, ended, run_id),
            )

    def get(self, run_id: str) -> Row | None:
        found = self.search({}, id_prefix=run_id) if len(run_id) == 32 else []
        return next((row for row in found if row.run_id == run_id), None)

    def _artifact_uri(self, run_id: str) -> str:
        with connected(self._path) as database:
            query = "SELECT artifact_uri FROM runs WHERE run_uuid = ?"
            for (uri,) in database.execute(query, [run_id]):
                return str(uri)
        raise LookupError(f"there is no run {run_id}")

    def _files(self, run_id: str) -> Any:
        """Another program may have logged a run here whose files lie elsewhere."""
        uri = urlsplit(self.artifact_uri(run_id))
        return _Folder(Path(unquote(uri.path))) if uri.scheme == "file" else super()._files(run_id)

    def experiments(self) -> dict[str, str]:
        query = "SELECT experiment_id, name FROM experiments WHERE lifecycle_stage = 'active'"
        with self._translated(), connected(self._path) as database:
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
        with connected(self._path) as database, collector_paused():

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


class _Entry(NamedTuple):
    path: str
    is_dir: bool


class _Folder(NamedTuple):
    """The calls that are made to an artifact repository."""

    root: Path

    def log_artifact(self, file: str, folder: str | None) -> None:
        target = self.root / (folder or "") / Path(file).name
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(_UPLOADING + uuid.uuid4().hex)
        try:
            shutil.copy2(file, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    def list_artifacts(self, folder: str | None) -> list[_Entry]:
        paths = sorted((self.root / (folder or "")).glob("*"))
        whole = (path for path in paths if not path.name.startswith(_UPLOADING))
        return [_Entry(path.relative_to(self.root).as_posix(), path.is_dir()) for path in whole]

    def download_artifacts(self, name: str, folder: str) -> Path:
        (target := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy2(self.root / name, target))


def _put(database: sqlite3.Connection, into: str, run_id: str, entries: Mapping[str, str]) -> None:
    rows = [(run_id, *entry) for entry in entries.items()]
    database.executemany(f"{into} (run_uuid, key, value) VALUES (?, ?, ?)", rows)


def _storable(value: float) -> tuple[float, bool]:
    """As MLflow has it: NaN is 0 with a flag, and infinity the largest number."""
    if math.isnan(value):
        return 0.0, True
    return max(-sys.float_info.max, min(value, sys.float_info.max)), False


def _now_ms() -> int:
    return int(1000 * time.time())
