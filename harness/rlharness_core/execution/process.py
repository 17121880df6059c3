"""A child process that never outlives its driver."""

import os
import subprocess
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import psutil

from rlharness_core.execution import watchdog
from rlharness_core.execution.environment import LINEAGE_VARIABLE
from rlharness_core.execution.killing import kill_family


class Process:
    """Starts when it is made, in a session of its own so that Ctrl-C passes it by.

    Call `kill` when done with it, also after it has exited: its children may live on.
    Its standard output goes to `printed`, or else to `output` with its errors.
    Raises `OSError` if the program cannot be started.
    """

    def __init__(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: Path | None = None,
        output: int | IO[bytes] = 2,
        printed: IO[bytes] | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self.token = uuid.uuid4().hex
        """Marks all that it starts. It is empty once those have been killed."""
        lineage = f"{os.environ.get(LINEAGE_VARIABLE, '')}:{self.token}"
        watchdog.watch_process(self.token)
        self._popen = subprocess.Popen(
            argv,
            cwd=cwd,
            env={**env, LINEAGE_VARIABLE: lineage},
            stdin=subprocess.DEVNULL,
            stdout=printed or output,
            stderr=output,
            pass_fds=pass_fds,
            start_new_session=True,
        )
        self.pid = self._popen.pid
        watchdog.watch_process(self.token, self.pid)

    def exit_code(self, timeout_seconds: float = 0) -> int | None:
        """None if it still runs after that time. A negative code is the signal that ended it."""
        try:
            return self._popen.wait(timeout_seconds)
        except subprocess.TimeoutExpired:
            return None

    def kill(self) -> None:
        """End it and all that it started."""
        if token := self.token:
            reused = self._popen.returncode is not None and psutil.pid_exists(self.pid)
            kill_family(None if reused else self.pid, token)
            self._popen.wait()
            watchdog.forget(token)
            self.token = ""
