"""Give each process its own file to print to, so that the lines of several never mix."""

import contextlib
import os
from pathlib import Path

from ..wire.log import now
from ..wire.records import PRINTED_FILE


def print_apart(folder: str) -> None:
    """A process that prints into a pipe or a file of the user's goes on doing so."""

    def open_own_file() -> None:
        with contextlib.suppress(OSError):
            if Path("/proc/self/fd/1").readlink().name.startswith(f"{PRINTED_FILE}-"):
                path = Path(folder, f"{PRINTED_FILE}-{now()}-{os.getpid()}")
                own = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
                os.dup2(own, 1)
                os.close(own)

    open_own_file()
    os.register_at_fork(after_in_child=open_own_file)
