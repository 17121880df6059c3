"""Put the tasks of thread pools in order, or say which threads draw random numbers."""

import functools
import sys
import threading
from collections import Counter
from types import FrameType
from typing import Any

from ..hooks.files import package_of
from ..wire.imports import after_import
from ..wire.log import Log
from ..wire.records import PoolTask, ThreadDrew

_LONGEST_TASK_SECONDS = 2.0
"""A task that takes longer may be a loop that waits for the main thread, and is let go."""
_DRAWS = frozenset(
    """
    rand randn randint randperm rand_like randn_like multinomial normal bernoulli uniform_ normal_
    random_ random integers choice permutation shuffle uniform standard_normal getrandbits
    """.split()  # noqa: SIM905
)
_LIBRARIES = ("torch", "numpy", *sys.stdlib_module_names)


def watch_pools(log: Log, *, in_order: bool) -> None:
    """In order, a task is done before `submit` returns. It still runs in the pool's thread."""
    counts, let_go = Counter[str](), set[str]()

    def watch(module: Any) -> None:
        original = module.ThreadPoolExecutor.submit

        @functools.wraps(original)
        def submit(pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
            name = str(getattr(function, "__qualname__", type(function).__name__))
            counts[name] += 1
            if counts[name].bit_count() == 1:
                log.write(PoolTask(name))
            future = original(pool, function, *args, **kwargs)
            if in_order and name not in let_go:
                wait = sys.modules["concurrent.futures"].wait
                let_go.update(name for _ in wait([future], _LONGEST_TASK_SECONDS).not_done)
            return future

        module.ThreadPoolExecutor.submit = submit

    after_import("concurrent.futures.thread", watch)


def name_drawing_threads(log: Log, tree: str) -> None:
    """Each new thread is profiled until it calls a compiled function that is named like a draw."""

    def profile(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and function.__name__ in _DRAWS:
            while frame.f_back and package_of(frame) in _LIBRARIES:
                frame = frame.f_back
            if package_of(frame) not in _LIBRARIES:
                sys.setprofile(None)
                place = f"{frame.f_code.co_filename.removeprefix(f'{tree}/')}:{frame.f_lineno}"
                log.write(ThreadDrew(threading.current_thread().name, place))

    threading.setprofile(profile)
