"""Record what a trainer hands to a library's logger, wherever that logger then sends it."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..hooks.identity import rank
from ..wire.imports import after_import
from ..wire.log import Log
from ..wire.records import Logged


def log_metrics(log: Log, source: str, step: Any, values: Mapping[Any, Any]) -> None:
    """Only single numbers count. Every rank logs the same ones, so the first speaks for all."""
    if (numbers := dict(_numbers(values))) and rank() == "0":
        log.write(Logged(source, None if step is None else int(step), numbers))


def _numbers(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{name}.")
            continue
        if hasattr(value, "item") and all(size == 1 for size in getattr(value, "shape", (0,))):
            value = value.item()
        if isinstance(value, int | float):
            yield f"{prefix}{name}", float(value)


def watch_loggers(log: Log) -> None:
    def watched(function: Any, source: str, points: Callable[..., Any]) -> Any:
        """`points` gets the call's arguments by name, and gives each step with its values."""
        signature = inspect.signature(function)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            # A call that is wrong gets the library's own error.
            with contextlib.suppress(TypeError, ValueError, AttributeError):
                arguments = signature.bind(*args, **kwargs)
                arguments.apply_defaults()
                for step, values in points(**arguments.arguments):
                    log_metrics(log, source, step, values)
            return function(*args, **kwargs)

        return call

    def watch(module: str, method: str, source: str, points: Callable[..., Any]) -> None:
        def patch(imported: Any) -> None:
            holder, name = method.split(".")
            owner = getattr(imported, holder)
            setattr(owner, name, watched(getattr(owner, name), source, points))

        after_import(module, patch)

    watch(
        "stable_baselines3.common.logger",
        "Logger.dump",
        "Stable-Baselines3's logger",
        lambda self, step: [(step, self.name_to_value)],
    )
    watch(
        "transformers.trainer_callback",
        "CallbackHandler.on_log",
        "the logger of transformers",
        lambda state, logs, **_: [(state.global_step, logs)],
    )
    for module in ("torch.utils.tensorboard.writer", "tensorboardX.writer"):
        watch(
            module,
            "SummaryWriter.add_scalar",
            "TensorBoard",
            lambda tag, scalar_value, global_step, **_: [(global_step, {tag: scalar_value})],
        )
    watch(
        "mlflow.tracking._tracking_service.client",
        "TrackingServiceClient.log_metric",
        "MLflow",
        lambda key, value, step, **_: [(step, {key: value})],
    )
    watch(
        "mlflow.tracking._tracking_service.client",
        "TrackingServiceClient.log_batch",
        "MLflow",
        lambda metrics, **_: [(metric.step, {metric.key: metric.value}) for metric in metrics],
    )
    after_import("wandb.sdk.wandb_init", functools.partial(_watch_wandb, log))


def _watch_wandb(log: Log, module: Any) -> None:
    """Each run gets its own `log`, since one that is switched off does not use its class's."""
    original = module.init

    @functools.wraps(original)
    def init(*args: Any, **kwargs: Any) -> Any:
        run, wandb = original(*args, **kwargs), sys.modules["wandb"]
        own_log = run.log

        def watched(data: Any, step: Any = None, *args: Any, **kwargs: Any) -> Any:
            result = own_log(data, step, *args, **kwargs)
            log_metrics(log, "Weights & Biases", step, data)
            return result

        if own_log.__module__ != __name__:  # `init` may give the same run again.
            run.log = watched
        if wandb.run is run:
            wandb.log = run.log  # type: ignore[attr-defined]
        return run

    module.init = init
