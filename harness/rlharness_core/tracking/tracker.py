"""The calls that are made to MLflow. No other module imports it."""

import contextlib
import contextvars
import functools
import getpass
import logging
import posixpath
import re
import tempfile
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rlharness_core.probe.wire.gc_pause import collector_paused
from rlharness_core.probe.wire.imports import after_import
from rlharness_core.records.secrets import without_credentials

PRIVATE_BY_DEFAULT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
}
"""The defaults of these variables, here and in the MLflow processes that we start."""
# Left to itself, MLflow tries a dead server for four minutes and prints a link for every run.
_CLIENT_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
# A server that passes files on to object storage answers an upload only once it has. An upload gets
# MLflow's own 120 seconds, and more for its size at the speed of a slow link.
_UPLOAD_SECONDS, _UPLOAD_BYTES_PER_SECOND = 120, 1_000_000
_upload_timeout = contextvars.ContextVar("upload_timeout", default=0)
_REFUSALS = (400, 401, 403, 404, 413)
"""The HTTP statuses after which the same request would fail again."""
# Tells the web interface that these are training runs, not traces of a language model.
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
_MAX_KEY, _MAX_VALUE, _METRICS_PER_BATCH, _ENTRIES_PER_BATCH = 250, 6000, 900, 50


class StoreError(OSError):
    """The store cannot be reached, read or written."""


class StoreRefusalError(StoreError):
    """The store works, and has refused this request. Other requests may well succeed."""


class Point(NamedTuple):
    metric: str
    env_steps: int
    value: float
    time: float | None = None
    """In seconds since 1970, if it was not made just now."""


class Row(NamedTuple):
    """An MLflow run."""

    run_id: str
    name: str
    experiment: str
    status: str
    started_ms: int
    tags: Mapping[str, str]
    params: Mapping[str, str]
    last_points: Mapping[str, Point]


@functools.cache
def import_mlflow() -> Any:
    """MLflow, with its telemetry off. The import takes seconds, so it waits until it is needed."""
    after_import("mlflow.environment_variables", _set_defaults)
    with collector_paused():
        import mlflow
    # Its own errors reach the user as one line, and its migrations are of no interest.
    for noisy in ("mlflow.store.db.utils", "alembic"):
        logging.getLogger(noisy).setLevel(logging.CRITICAL)
    return mlflow


def _set_defaults(variables: Any) -> None:
    """Setting the variables themselves would reach every trainer, and alter every cache key."""
    for name, text in {**PRIVATE_BY_DEFAULT, **_CLIENT_DEFAULTS}.items():
        if variable := getattr(variables, name, None):
            variable.default = text == "true" if variable.type is bool else variable.type(text)
    timeout = variables.MLFLOW_HTTP_REQUEST_TIMEOUT
    usual = timeout.get
    timeout.get = lambda: max(usual(), _upload_timeout.get())


def mlflow_key(name: str) -> str:
    """A name that MLflow accepts. One that had to change gets a suffix that keeps it distinct."""
    key = re.sub(r"[^\w.\- :/]", "_", name)[:_MAX_KEY]
    if posixpath.normpath(key) != key or key.startswith(("/", "..")) or key == ".":
        key = re.sub(r"[./]", "_", key)
    return key if key == name != "" else f"{key[: _MAX_KEY - 9]}_{zlib.crc32(name.encode()):08x}"


class Tracker:
    """One MLflow store. Whatever goes wrong in it is a `StoreError`."""

    def __init__(self, uri: str, artifact_root: Path | None = None) -> None:
        """`artifact_root` is for new experiments. A server has its own."""
        self.uri, self._artifact_root = uri, artifact_root
        self._experiment_ids: dict[str, str] = {}
        self._artifact_uris: dict[str, str] = {}

    @functools.cached_property
    def _client(self) -> Any:
        return self._connect()

    def _connect(self) -> Any:
        mlflow = import_mlflow()
        with self._translated(), collector_paused():
            return mlflow.MlflowClient(self.uri)

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except Exception as error:
            reason = " ".join(str(error).split())
            if re.search(r"Max retries|timed out|ConnectionError", reason):
                reason = "it does not answer; start it, or unset MLFLOW_TRACKING_URI"
            reason = re.sub(r" \[SQL:.*| \(Background on.*", "", without_credentials(reason))[:300]
            message = without_credentials(f"cannot use the MLflow store at {self.uri}: {reason}")
            status = getattr(error, "get_http_status_code", lambda: None)()
            status = getattr(getattr(error, "response", None), "status_code", status)
            refused = status in _REFUSALS and self.uri.startswith(("http", "databricks"))
            raise (StoreRefusalError if refused else StoreError)(message) from error

    def ping(self) -> None:
        self.newest_experiment_id()

    def newest_experiment_id(self) -> str:
        with self._translated():
            found = self._client.search_experiments(max_results=1, order_by=["creation_time DESC"])
        return str(found[0].experiment_id) if found else "0"

    def disconnect(self) -> None:
        """Close the connections to a database file, which MLflow keeps for the whole process."""
        with contextlib.suppress(AttributeError):
            self._client._tracking_client.store.engine.dispose()

    def create_run(self, experiment: str, name: str, tags: Mapping[str, str]) -> str:
        with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
            tags = {"mlflow.user": getpass.getuser(), **tags}
        with self._translated():
            if experiment not in self._experiment_ids:
                self._experiment_ids[experiment] = self._experiment_id(experiment)
            return self._create_run(
                self._experiment_ids[experiment], name[:_MAX_KEY], _entries(tags)
            )

    def _create_run(self, experiment_id: str, name: str, tags: Mapping[str, str]) -> str:
        run = self._client.create_run(experiment_id, tags=tags, run_name=name)
        self._artifact_uris[run.info.run_id] = run.info.artifact_uri
        return str(run.info.run_id)

    def _experiment_id(self, wanted: str) -> str:
        name, number = wanted, 1
        while (found := self._active_experiment(name)) is None:
            number += 1
            name = f"{wanted} ({number})"
        return found

    def _active_experiment(self, name: str) -> str | None:
        """Its id, once it is made. None if a deleted experiment keeps the name."""
        if (found := self._client.get_experiment_by_name(name)) is None:
            location = self._artifact_root and self._artifact_root.as_uri()
            try:
                return str(self._client.create_experiment(name, location, EXPERIMENT_TAGS))
            except import_mlflow().MlflowException:
                if (found := self._client.get_experiment_by_name(name)) is None:
                    raise  # Otherwise another command has just made it.
        return str(found.experiment_id) if found.lifecycle_stage == "active" else None

    def log(
        self,
        run_id: str,
        *,
        points: Sequence[Point] = (),
        params: Mapping[str, str] | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> None:
        now = time.time()
        metrics = [
            (mlflow_key(metric), float(value), int(1000 * (at or now)), int(steps))
            for metric, steps, value, at in points
        ]
        if metrics or params or tags:
            with self._translated():
                self._log(run_id, metrics, _entries(params or {}), _entries(tags or {}))

    def _log(
        self,
        run_id: str,
        metrics: Sequence[tuple[str, float, int, int]],
        params: Mapping[str, str],
        tags: Mapping[str, str],
    ) -> None:
        """Write in as few batches as MLflow allows, in the order given."""
        entities = import_mlflow().entities
        all_metrics = [entities.Metric(*each) for each in metrics]
        all_params = [entities.Param(*entry) for entry in params.items()]
        all_tags = [entities.RunTag(*entry) for entry in tags.items()]
        while all_metrics or all_params or all_tags:
            self._client.log_batch(
                run_id,
                metrics=_take(all_metrics, _METRICS_PER_BATCH),
                params=_take(all_params, _ENTRIES_PER_BATCH),
                tags=_take(all_tags, _ENTRIES_PER_BATCH),
                synchronous=True,
            )

    def set_status(self, run_id: str, status: str) -> None:
        with self._translated():
            if status in ("SCHEDULED", "RUNNING"):
                self._client.update_run(run_id, status)
            else:
                self._client.set_terminated(run_id, status)

    def delete(self, run_id: str) -> None:
        with self._translated():
            self._client.delete_run(run_id)

    def get(self, run_id: str) -> Row | None:
        """The run, or None if there is none or it was deleted."""
        with self._translated():
            try:
                run = self._client.get_run(run_id)
            except import_mlflow().MlflowException as error:
                if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                    return None
                raise
            if run.info.lifecycle_stage != "active":
                return None
            return _row(run, self._client.get_experiment(run.info.experiment_id).name)

    def experiments(self) -> dict[str, str]:
        """The name of each experiment, by its id."""
        with self._translated():
            return {e.experiment_id: e.name for e in _pages(self._client.search_experiments)}

    def search(
        self,
        tags: Mapping[str, str],
        experiments: Mapping[str, str] | None = None,
        *,
        id_prefix: str = "",
    ) -> list[Row]:
        """The runs with all of these tags, newest first, in these `experiments` or in all.

        `id_prefix` is the start of a run id, in hexadecimal digits.
        """
        names = self.experiments() if experiments is None else experiments
        with self._translated():
            return self._search(_entries(tags), names, id_prefix) if names else []

    def _search(
        self, tags: Mapping[str, str], experiments: Mapping[str, str], id_prefix: str
    ) -> list[Row]:
        # MLflow's filters cannot quote all text, so the rest is matched here.
        clauses = [
            f"tags.`{key}` = '{value}'"
            if re.fullmatch(r"[\w./:+-]+", value)
            else f"tags.`{key}` LIKE '{_like_pattern(value)}'"
            for key, value in tags.items()
        ]
        clauses += [f"attributes.run_id LIKE '{id_prefix}%'"] if id_prefix else []
        runs = _pages(self._client.search_runs, list(experiments), " and ".join(clauses))
        self._artifact_uris |= {run.info.run_id: run.info.artifact_uri for run in runs}
        rows = [_row(run, experiments[run.info.experiment_id]) for run in runs]
        return [row for row in rows if tags.items() <= row.tags.items()]

    def metric_history(self, run_id: str, metric: str) -> list[Point]:
        """Every point of a metric, in the order in which they were logged."""
        with self._translated():
            logged = self._client.get_metric_history(run_id, metric)
        logged = sorted(logged, key=lambda point: (point.timestamp, point.step))
        return [Point(metric, point.step, point.value) for point in logged]

    def artifact_uri(self, run_id: str) -> str:
        if run_id not in self._artifact_uris:
            with self._translated():
                self._artifact_uris[run_id] = self._artifact_uri(run_id)
        return self._artifact_uris[run_id]

    def _artifact_uri(self, run_id: str) -> str:
        return str(self._client.get_run(run_id).info.artifact_uri)

    def upload(self, run_id: str, files: Mapping[str, bytes | Path]) -> None:
        """Store files under their names, which may hold slashes, each whole or not at all."""
        with self._translated(), tempfile.TemporaryDirectory(prefix="rlharness-") as scratch:
            repository = self._files(run_id)
            for name, content in files.items():
                folder, file_name = posixpath.split(name)
                staged = Path(scratch, file_name)
                if isinstance(content, bytes):
                    staged.write_bytes(content)
                else:
                    staged.symlink_to(content.absolute())
                seconds = _UPLOAD_SECONDS + staged.stat().st_size // _UPLOAD_BYTES_PER_SECOND
                context = contextvars.copy_context()
                context.run(_upload_timeout.set, seconds)
                context.run(repository.log_artifact, str(staged), folder or None)
                staged.unlink()

    def _files(self, run_id: str) -> Any:
        """A run's artifact repository. The client's own calls would first fetch the whole run."""
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        return get_artifact_repository(self.artifact_uri(run_id), tracking_uri=self.uri)

    def file_names(self, run_id: str, folder: str | None = None) -> list[str]:
        with self._translated():
            entries = self._files(run_id).list_artifacts(folder)
        nested = (self.file_names(run_id, e.path) if e.is_dir else [e.path] for e in entries)
        return [name for names in nested for name in names]

    def download(self, run_id: str, name: str) -> bytes:
        with self._translated(), tempfile.TemporaryDirectory(prefix="rlharness-") as scratch:
            return self.download_to(run_id, name, Path(scratch)).read_bytes()

    def download_to(self, run_id: str, name: str, folder: Path) -> Path:
        with self._translated():
            return Path(self._files(run_id).download_artifacts(name, str(folder)))


def _entries(table: Mapping[str, str]) -> dict[str, str]:
    """Tags or params as a database takes them: short, and without lone surrogates or NUL."""
    return {
        mlflow_key(key): str(value).encode(errors="replace").decode().replace("\0", "")[:_MAX_VALUE]
        for key, value in table.items()
    }


def _like_pattern(text: str) -> str:
    """A pattern that matches the text, with a wildcard for each character that needs quoting."""
    return re.sub(r"[^a-zA-Z0-9./:+-]+", "%", text) or "%"


def _take(items: list[Any], count: int) -> list[Any]:
    taken, items[:] = items[:count], items[count:]
    return taken


def _pages(search: Any, *arguments: Any) -> list[Any]:
    page = search(*arguments)
    found = list(page)
    while page.token:
        page = search(*arguments, page_token=page.token)
        found += page
    return found


def _row(run: Any, experiment: str) -> Row:
    last_points = {m.key: Point(m.key, m.step, m.value) for m in run.data.to_proto().metrics}
    info = run.info
    return Row(
        info.run_id,
        info.run_name or info.run_id,
        experiment,
        info.status,
        info.start_time or 0,
        run.data.tags,
        run.data.params,
        last_points,
    )
