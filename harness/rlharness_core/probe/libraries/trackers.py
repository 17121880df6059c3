"""Keep a hidden run from reaching a tracker or uploading to a hub, whatever its script asks for.

Each library has a variable for this, but an argument in the script overrules that. So the argument
is set too.
"""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

from ..wire.imports import after_import

_ARGUMENTS: list[tuple[str, str, dict[str, Any]]] = [
    ("wandb.sdk.wandb_init", "init", {"mode": "disabled"}),
    ("comet_ml._online", "Experiment.__init__", {"disabled": True}),
    ("comet_ml.comet_start.comet_start", "start", {"online": False}),
    ("neptune.metadata_containers.run", "Run.__init__", {"mode": "debug"}),
    ("neptune.metadata_containers.model", "Model.__init__", {"mode": "debug"}),
    ("neptune.metadata_containers.model_version", "ModelVersion.__init__", {"mode": "debug"}),
    ("neptune.metadata_containers.project", "Project.__init__", {"mode": "debug"}),
    ("neptune_scale.api.run", "Run.__init__", {"mode": "disabled"}),
    ("clearml.task", "Task.set_offline", {"offline_mode": True}),
]
_LOGINS = [("wandb.sdk.wandb_login", "login"), ("comet_ml.config.config_init", "login")]
_ONLY_ONLINE = [
    ("wandb.sdk.wandb_sweep", "sweep"),
    ("wandb.wandb_agent", "agent"),
    ("wandb.apis.public.api", "Api.__init__"),
    ("comet_ml.api", "API.__init__"),
]
_COMMITS = ("create_commit", "upload_file", "upload_folder", "delete_file", "delete_folder")
_OTHER_UPLOADS = ("upload_large_folder", "preupload_lfs_files", "create_branch", "create_tag")
_POSTS_THAT_ONLY_READ = ("/paths-info", "/api/validate-yaml")


def switch_off_trackers() -> None:
    for module, name, values in _ARGUMENTS:
        _wrap(module, name, functools.partial(_with_arguments, values))
    for module, name in _LOGINS:
        _wrap(module, name, lambda _: lambda *args, **kwargs: None)
    for module, name in _ONLY_ONLINE:
        _wrap(module, name, _refused)
    keep_private = functools.partial(_keep_mlflow_private, os.environ.get("TMPDIR", "/tmp"))
    after_import("mlflow.tracking._tracking_service.utils", keep_private)
    after_import("huggingface_hub.hf_api", _upload_nothing)
    after_import("huggingface_hub.utils._http", _refuse_changes_to_the_hub)


def _wrap(module_name: str, name: str, wrapper: Callable[[Any], Any]) -> None:
    """Replace a function or a method as soon as its module exists, before others import it."""

    def patch(module: Any) -> None:
        holder, _, last = name.rpartition(".")
        owner = getattr(module, holder, None) if holder else module
        if (original := inspect.getattr_static(owner, last, None)) is not None:
            function = getattr(original, "__func__", original)
            new = functools.wraps(function)(wrapper(function))
            setattr(owner, last, classmethod(new) if isinstance(original, classmethod) else new)

    after_import(module_name, patch)


def _with_arguments(values: dict[str, Any], function: Any) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        positional = dict(zip(inspect.signature(function).parameters, args, strict=False))
        given = [values.get(name, value) for name, value in positional.items()]
        by_name = {name: value for name, value in values.items() if name not in positional}
        return function(*given, *args[len(given) :], **{**kwargs, **by_name})

    return call


def _refused(function: Any) -> Any:
    def call(*args: Any, **kwargs: Any) -> None:
        raise PermissionError(f"a hidden run reaches no tracker, which {function.__module__} needs")

    return call


def _keep_mlflow_private(folder: str, utilities: Any) -> None:
    """Whichever store is named, MLflow gets one in the run's own temporary folder."""
    uri, files = f"sqlite:///{folder}/mlflow.db", f"{folder}/mlflow-artifacts"
    utilities._resolve_tracking_uri = utilities.get_tracking_uri = lambda *args, **kwargs: uri
    stores = utilities._tracking_store_registry
    get_store = stores.get_store
    stores.get_store = lambda *args, **kwargs: get_store(uri, files)

    def keep_models_private(registry: Any) -> None:
        registry._resolve_registry_uri = lambda *args, **kwargs: uri

    after_import("mlflow.tracking._model_registry.utils", keep_models_private)
    # A new experiment may name a bucket of its own for its files.
    no_location = functools.partial(_with_arguments, {"artifact_location": None})
    client = "mlflow.tracking._tracking_service.client"
    _wrap(client, "TrackingServiceClient.create_experiment", no_location)


def _upload_nothing(module: Any) -> None:
    """The usual ways to upload seem to work, so that the script goes on as it would."""

    def address(api: Any, repo_id: str) -> str:
        return f"{api.endpoint}/{repo_id if '/' in repo_id else f'user/{repo_id}'}"

    def create_repo(api: Any, repo_id: str, *args: Any, **kwargs: Any) -> Any:
        return module.RepoUrl(address(api, repo_id), endpoint=api.endpoint)

    def commit(api: Any, *args: Any, run_as_future: bool = False, **kwargs: Any) -> Any:
        if run_as_future:
            return api.run_as_future(commit, api, *args, **kwargs)
        oid = "0" * 40
        return module.CommitInfo(f"https://huggingface.co/user/repo/commit/{oid}", "", "", oid)

    stand_ins: dict[str, Any] = {"create_repo": create_repo, **dict.fromkeys(_COMMITS, commit)}
    stand_ins |= dict.fromkeys(_OTHER_UPLOADS, lambda *args, **kwargs: None)
    for name, function in stand_ins.items():
        setattr(module.HfApi, name, function)
        setattr(module, name, getattr(module.api, name))


def _refuse_changes_to_the_hub(http: Any) -> None:
    """Whatever else would change something there fails. Downloads go on."""

    def refuse(request: Any) -> None:
        only_reads = any(path in str(request.url) for path in _POSTS_THAT_ONLY_READ)
        if request.method not in ("GET", "HEAD") and not only_reads:
            raise PermissionError(f"a hidden run may not {request.method} {request.url}")

    def guarded(function: Any, position: int) -> Any:
        return lambda *args, **kwargs: refuse(args[position]) or function(*args, **kwargs)  # type: ignore[func-returns-value]

    if hasattr(http, "hf_request_event_hook"):
        http.hf_request_event_hook = guarded(http.hf_request_event_hook, 0)
    else:  # Before version 1.
        http.UniqueRequestIdAdapter.send = guarded(http.UniqueRequestIdAdapter.send, 1)
