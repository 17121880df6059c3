"""The one way to end a process together with everything that it started."""

import contextlib
import os
import time

import psutil

from rlharness_core.execution.environment import LINEAGE_VARIABLE

_PATIENCE_SECONDS = 10.0


def kill_family(pid: int | None, token: str | None = None) -> None:
    """Kill a process, its session, their descendants, and whatever inherited `token`.

    A process group is not enough: torchrun starts each rank in a session of its own, and a daemon
    also loses its parent. Both keep their environment. This returns once all of them are dead.
    """
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (family := _living_family(pid, token)) and time.monotonic() < deadline:
        for member in family:
            with contextlib.suppress(psutil.Error):
                member.kill()
        time.sleep(0.002)


def _living_family(pid: int | None, token: str | None) -> list[psutil.Process]:
    children: dict[int, list[psutil.Process]] = {}
    family = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid == os.getpid() or _is_dead(process):
                continue
            if pid in (process.pid, os.getsid(process.pid)) or _inherited(process, token):
                family.append(process)
            else:
                children.setdefault(process.ppid(), []).append(process)
    for member in family:  # The list grows as it is walked.
        family += children.pop(member.pid, [])
    return family


def _is_dead(process: psutil.Process) -> bool:
    """A zombie's other threads may still hold its files and ports."""
    return bool(process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1)


def _inherited(process: psutil.Process, token: str | None) -> bool:
    try:
        return token is not None and token in process.environ().get(LINEAGE_VARIABLE, "")
    except (psutil.Error, OSError):  # It belongs to another user.
        return False
