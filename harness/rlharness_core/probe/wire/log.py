"""Write a trace as it happens: subprocess workers never reach `atexit`."""

import json
import os
import time
from pathlib import Path

from .records import KIND_OF, TRACE_FORMAT, Format

# Bound now, in case the trainer's code replaces the clock.
now = time.monotonic_ns


class Log:
    """One JSON list a line: the kind of record, a clock that all processes share, then fields.

    Each process has a file of its own, `<topic>-<pid>-<time>.jsonl`.
    """

    def __init__(self, folder: str, topic: str) -> None:
        self.folder, self._topic = folder, topic
        self._descriptor: int | None = None
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._descriptor = None

    def write(self, record: tuple[object, ...]) -> None:
        self.write_encoded(type(record), json.dumps(record, separators=(",", ":"))[1:-1])

    def write_encoded(self, record_type: type, fields: str) -> None:
        """For hot paths, which format their own JSON."""
        if self._descriptor is None:
            path = Path(self.folder, f"{self._topic}-{os.getpid()}-{now()}.jsonl")
            self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            self.write(Format(TRACE_FORMAT))
        line = f'["{KIND_OF[record_type]}",{now()}{fields and ","}{fields}]\n'.encode()
        while line:
            line = line[os.write(self._descriptor, line) :]
