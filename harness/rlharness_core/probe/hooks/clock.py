"""Shift the clock that the trainer sees, to find out which of its outputs depend on it.

A second run alone cannot show that: a duration in whole seconds often repeats by chance. The
libraries that wait on timeouts keep the true clock, and so does most of the standard library.
"""

import datetime
import sys
import threading
import time
from typing import Any

from ..wire.imports import replace_attribute

_OFFSET_SECONDS = 400 * 86400 + 4000
"""Every field of a date and a time differs by this much."""
_SECONDS_PER_READING = 1.3
_CLOCKS = ("time", "perf_counter", "monotonic", "process_time", "thread_time")
_TRUE_CLOCK_PACKAGES = {
    *sys.stdlib_module_names - {"logging", "timeit"},
    *("torch", "filelock", "urllib3", "psutil", "ray", "grpc", "zmq", "wandb"),
    *(__name__.partition(".")[0], "rlharness_core"),
}


def shift_clock(stopped_at: float | None) -> None:
    """If the true clock is taken to have stopped, the readings are the same in every such run."""
    thread = threading.local()

    def read(clock: Any, is_date: bool = True, per_second: int = 1) -> Any:
        caller, reading = sys._getframe(2).f_globals.get("__name__") or "", clock()
        if caller != "__main__" and caller.partition(".")[0] in _TRUE_CLOCK_PACKAGES:
            return reading
        thread.readings = getattr(thread, "readings", 0) + 1
        shift_seconds = _OFFSET_SECONDS * is_date + _SECONDS_PER_READING * thread.readings
        start = reading if stopped_at is None else type(reading)(stopped_at * per_second)
        return start + type(reading)(shift_seconds * per_second)

    def shifted(name: str, per_second: int) -> Any:
        clock = getattr(time, name)

        class Clock:  # A function would become a method where a class keeps it.
            __name__ = name

            def __call__(self) -> Any:
                return read(clock, name.startswith("time"), per_second)

            def __reduce__(self) -> Any:
                return getattr, (time, name)

        return Clock()

    true_time, true_strftime, true_localtime = time.time, time.strftime, time.localtime
    for name in _CLOCKS:
        setattr(time, name, shifted(name, 1))
        setattr(time, f"{name}_ns", shifted(f"{name}_ns", 10**9))

    def strftime(form: str, *when: Any) -> str:
        return true_strftime(form, *(when or [true_localtime(read(true_time))]))

    def now(cls: Any, tz: Any = None) -> Any:
        return cls.fromtimestamp(read(true_time), tz)

    time.strftime = strftime
    replace_attribute(datetime.datetime, "now", classmethod(now))
