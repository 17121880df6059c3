"""Record a failure of any process or thread, which its parent may never report."""

import faulthandler
import functools
import os
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

from ..wire.imports import after_import
from ..wire.log import Log
from ..wire.records import STACK_FILE, STACK_SIGNAL, Crashed
from .identity import rank

_SHUTDOWN_ERRORS = (SystemExit, KeyboardInterrupt, EOFError, ConnectionError)


def watch_crashes(log: Log) -> None:
    def record(error: BaseException) -> None:
        if "torch" in sys.modules and not isinstance(error, _SHUTDOWN_ERRORS):
            reason = traceback.format_exception_only(type(error), error)[-1].strip()
            log.write(Crashed(os.getpid(), reason[:300], is_daemon=False))

    def on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "sys.excepthook":  # Also where the trainer has replaced that hook.
            record(arguments[2])

    thread_hook = threading.excepthook

    def on_thread_error(details: Any) -> None:
        if details.thread is not None and not details.thread.daemon:
            record(details.exc_value)
        thread_hook(details)

    sys.addaudithook(on_audit_event)
    threading.excepthook = on_thread_error
    after_import("multiprocessing.process", lambda module: _watch_joins(module.BaseProcess, log))
    if "RANK" in os.environ:
        path = Path(log.folder, f"{STACK_FILE}-{rank()}-{os.getpid()}")
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        faulthandler.register(STACK_SIGNAL, descriptor, all_threads=False)


def _watch_joins(process_class: Any, log: Log) -> None:
    original = process_class.join

    @functools.wraps(original)
    def join(process: Any, *args: Any, **kwargs: Any) -> None:
        original(process, *args, **kwargs)
        code = process.exitcode
        if code and code != -signal.SIGTERM:
            reason = f"exit code {code}" if code > 0 else f"signal {-code}"
            log.write(Crashed(process.pid, reason, is_daemon=process.daemon))

    process_class.join = join
