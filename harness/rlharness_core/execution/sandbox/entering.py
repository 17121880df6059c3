"""Put this process into its sandbox, with a supervisor for a parent."""

import contextlib
import json
import os
import resource
import signal
import socket
import sys
import threading
from typing import NoReturn

from ...probe.wire.files import SUPERVISED_VARIABLE
from .landlock import allow_writes_only_in
from .libc import call
from .mounting import enter_view
from .plan import Plan
from .supervisor import Supervisor
from .system_calls import hold_up_calls

_SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVILEGES = 36, 38
_MEANT_FOR_THE_TRAINER = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
"""A batch system sends these to every process, and the trainer may still have files to save."""


def enter(plan: Plan) -> bool:
    """Returns in the process that is to run the command, and says whether it is supervised."""
    if plan.layers and len(enter_view(plan.layers, plan.own)) < len(plan.layers):
        sys.exit("rlharness: a folder that could be mounted before cannot be mounted now")
    if plan.supervised or plan.hidden:
        call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    if is_supervised := plan.supervised and _fork_under_supervisor(plan):
        os.environ[SUPERVISED_VARIABLE] = "1"
    if plan.hidden:
        if plan.supervised and not is_supervised:
            sys.exit("rlharness: system calls could be watched before, and cannot be now")
        with contextlib.suppress(OSError):
            allow_writes_only_in([*plan.own, *(folders[0] for folders in plan.layers)])
    return is_supervised


def execute(plan: str, *command: str) -> NoReturn:
    """Enter the sandbox, and become the command."""
    enter(Plan(*json.loads(plan)))
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(command[0], command)


def try_out(plan: str) -> None:
    """Print the folders of which this system allows a view, and whether it allows a supervisor."""
    wanted, viewed = Plan(*json.loads(plan)), []
    with contextlib.suppress(OSError):
        viewed = enter_view(wanted.layers, wanted.own) if wanted.layers else []
    is_supervised = enter(Plan(wanted.trace_folder, wanted.supervised))
    os.stat("/")  # Before Linux 5.5, a supervisor cannot let this go ahead.
    print(json.dumps([viewed, is_supervised]))


def _fork_under_supervisor(plan: Plan) -> bool:
    """Only an ancestor may read another process's memory, so the supervisor adopts orphans too."""
    ours, theirs = socket.socketpair()
    call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if child := os.fork():
        theirs.close()
        _supervise(plan, child, socket.recv_fds(ours, 1, 1)[1])
    os.setpgid(0, 0)
    with ours, theirs:
        try:
            listener = hold_up_calls(lstat_too=bool(plan.mirror))
        except OSError:
            return False
        socket.send_fds(theirs, [b"."], [listener])
        os.close(listener)
    return True


def _supervise(plan: Plan, child: int, listeners: list[int]) -> NoReturn:
    """Serve until the command has ended, and then end as it did."""
    for name in _MEANT_FOR_THE_TRAINER:
        signal.signal(getattr(signal, name), signal.SIG_IGN)
    for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {0, 1, 2, *listeners}:
        with contextlib.suppress(OSError):  # Whoever holds the other end must see the command go.
            os.close(descriptor)
    for listener in listeners:
        threading.Thread(target=_serve, args=(plan, listener), daemon=True).start()
    while (ended := os.wait())[0] != child:
        pass
    code = os.waitstatus_to_exitcode(ended[1])
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


def _serve(plan: Plan, listener: int) -> None:
    try:
        Supervisor(plan).serve(listener)
    finally:
        os.close(listener)  # Calls that nobody will answer then fail, and do not hang.
