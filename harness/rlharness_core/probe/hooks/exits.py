"""Run code when this process ends, also if it is a worker of `multiprocessing`."""

import atexit
import os
import sys
from collections.abc import Callable


def at_exit(function: Callable[[], None]) -> None:
    """Call `function` once, and only in this process. A forked worker never runs `atexit`."""
    pending = [os.getpid()]

    def once() -> None:
        if pending and pending.pop() == os.getpid():
            function()

    atexit.register(once)
    if utilities := sys.modules.get("multiprocessing.util"):
        utilities.Finalize(None, once, exitpriority=100)
