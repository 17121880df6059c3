"""Notice arithmetic in half precision, and switch it off on request."""

import functools
from typing import Any

from .log import Log
from .records import Autocast


def watch_precision(torch: Any, log: Log, in_float32: bool) -> None:
    original = torch.autocast.__enter__
    seen = set()

    @functools.wraps(original)
    def enter(context: Any) -> Any:
        if in_float32:
            context._enabled = False
        if context._enabled and context.fast_dtype not in seen:
            seen.add(context.fast_dtype)
            log.write(Autocast(str(context.fast_dtype).removeprefix("torch.")))
        return original(context)

    torch.autocast.__enter__ = enter
