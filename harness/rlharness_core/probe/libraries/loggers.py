"""Record what a trainer hands to a library's logger, wherever that logger then sends it."""

import functools
from collections.abc import Mapping
from typing import Any

from ..hooks.identity import rank
from ..wire.imports import after_import
from ..wire.log import Log
from ..wire.records import Logged


def log_metrics(log: Log, source: str, step: Any, values: Mapping[str, Any]) -> None:
    """Only single numbers count. Every rank logs the same ones, so the first speaks for all."""
    numbers = {
        str(name): float(value)
        for name, value in values.items()
        if isinstance(value, int | float) or getattr(value, "shape", None) == ()
    }
    if numbers and rank() == "0":
        log.write(Logged(source, int(step), numbers))


def watch_loggers(log: Log) -> None:
    def watch_stable_baselines3(module: Any) -> None:
        original = module.Logger.dump

        @functools.wraps(original)
        def dump(logger: Any, step: int = 0) -> None:
            log_metrics(log, "Stable-Baselines3's logger", step, logger.name_to_value)
            original(logger, step)

        module.Logger.dump = dump

    def watch_transformers(module: Any) -> None:
        original = module.CallbackHandler.on_log

        @functools.wraps(original)
        def on_log(
            handler: Any, args: Any, state: Any, control: Any, logs: Any, **more: Any
        ) -> Any:
            log_metrics(log, "the logger of transformers", state.global_step, logs)
            return original(handler, args, state, control, logs, **more)

        module.CallbackHandler.on_log = on_log

    after_import("stable_baselines3.common.logger", watch_stable_baselines3)
    after_import("transformers.trainer_callback", watch_transformers)
