"""Record a file or a folder as it was when a run first used it."""

import os
import stat
from typing import Any

from .log import Log
from .records import Used

SUPERVISED_VARIABLE = "RLHARNESS_SUPERVISED"
"""Set in the processes that a supervisor watches."""
OWN_PACKAGE = os.path.realpath(f"{os.path.dirname(__file__)}/../..")
_NOT_INPUTS = ("/proc/", "/sys/", "/dev/", f"{OWN_PACKAGE}/")
SHARED_MEMORY = "/dev/shm"
_LISTINGS = ("listed", "scanned")


def stamp_of(path: str) -> Any:
    """What changes when a file does. It is None where there is nothing."""
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            return f"link to {os.readlink(path)}"
    except (OSError, ValueError):
        return None
    if stat.S_ISREG(status.st_mode):
        return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return "folder" if stat.S_ISDIR(status.st_mode) else "special"


def names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


class FileRecorder:
    """Both the probe and the supervisor of a run write through this."""

    def __init__(self, log: Log) -> None:
        self._log, self._own = log, f"{os.path.realpath(log.folder)}/"
        self._noted: set[tuple[str, str]] = set()

    def note(self, how: str, path: str) -> None:
        """`path` is real and absolute."""
        is_input = not path.startswith((*_NOT_INPUTS, self._own)) or path.startswith(
            f"{SHARED_MEMORY}/"
        )
        if is_input and (how, path) not in self._noted and "/__pycache__" not in path:
            self._noted.add((how, path))
            described = names_in if how in _LISTINGS else stamp_of
            self._log.write(Used(how, path, described(path)))
