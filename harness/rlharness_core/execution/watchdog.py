"""Clean up after a driver that was killed, whatever the signal.

The driver starts one watchdog process and holds the other end of its standard input. It names each
process and temporary folder there before using it, and withdraws the name afterwards. When the
pipe closes, the watchdog kills and removes whatever is still named.
"""

import atexit
import contextlib
import functools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlharness_core.execution.bootstrap import own_command
from rlharness_core.execution.killing import kill_family

_SCRATCH = re.compile(r"/rlharness-[a-z-]*[0-9a-f]{10}(/|$)")
_lock = threading.Lock()
_until_exit = contextlib.ExitStack()
_watchdogs: dict[int, "subprocess.Popen[bytes]"] = {}
"""By the driver's process id, since a fork of a driver needs its own."""


def watch_process(token: str, pid: int | None = None) -> None:
    """Have the family of a process killed if this driver dies. `pid` follows once it is known."""
    _tell(token, {"pid": pid})


def forget(token: str) -> None:
    _tell(token, None)


@contextlib.contextmanager
def scratch_folder(purpose: str = "") -> Iterator[Path]:
    """A temporary folder that is removed on the way out, and also if this driver is killed."""
    token = uuid.uuid4().hex
    folder = Path(tempfile.gettempdir()).resolve() / f"rlharness-{purpose}{token[:10]}"
    _tell(token, {"folder": str(folder)})
    folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        remove_folder(folder)
        forget(token)


@functools.cache
def lasting_scratch_folder(purpose: str) -> Path:
    """As `scratch_folder`, for as long as this process lives."""
    return _until_exit.enter_context(scratch_folder(purpose))


def is_in_scratch(path: str) -> bool:
    """Whether it lies in a temporary folder of any of our processes."""
    return bool(_SCRATCH.search(path))


def remove_folder(folder: str | Path) -> None:
    """Remove a folder of ours, also where the user's code left read-only folders in it."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with contextlib.suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _tell(token: str, duty: dict[str, Any] | None) -> None:
    # If somebody killed the watchdog, the driver still cleans up after itself.
    with _lock, contextlib.suppress(BrokenPipeError):
        if os.getpid() not in _watchdogs:
            if duty is None:
                return
            _watchdogs[os.getpid()] = subprocess.Popen(
                own_command(None, "execution.watchdog:serve"),
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
        pipe = _watchdogs[os.getpid()].stdin
        assert pipe is not None
        pipe.write(json.dumps([token, duty]).encode() + b"\n")


@atexit.register
def _dismiss() -> None:
    """A driver that ends in an orderly way leaves no process, not even for a moment."""
    if os.getpid() in _watchdogs:
        _until_exit.close()
    if watchdog := _watchdogs.pop(os.getpid(), None):
        with contextlib.suppress(subprocess.TimeoutExpired):  # A fork of ours may hold the pipe.
            watchdog.communicate(timeout=2)


def serve() -> None:
    """The watchdog process."""
    duties = dict(json.loads(line) for line in sys.stdin if line.endswith("\n"))
    for token, duty in duties.items():
        if duty and "pid" in duty:
            kill_family(duty["pid"], token)
    for duty in duties.values():
        if duty and "folder" in duty:
            remove_folder(duty["folder"])
