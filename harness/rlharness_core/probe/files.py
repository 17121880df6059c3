"""Record which files a process runs and reads, and keep today's code out of its import path."""

import os
import sys
from pathlib import Path
from typing import Any

from .lines import LineTracer
from .log import Log
from .records import RanFile, ReadFile, WroteFile

_OWN_PACKAGE = f"{Path(__file__).resolve().parent.parent}{os.sep}"
_NOT_INPUTS = ("/proc/", "/sys/", "/dev/")


def redirect_import_path(repository: str, tree: str) -> None:
    """Point the entries that an editable install made into the repository at the export."""
    for position, entry in enumerate(sys.path):
        path = Path(entry).resolve()
        if path.is_relative_to(repository) and not path.is_relative_to(tree):
            exported = Path(tree, path.relative_to(repository))
            if exported.is_dir() and not path.is_relative_to(Path(sys.prefix).resolve()):
                sys.path[position] = str(exported)


def watch_files(log: Log, tracer: LineTracer) -> None:
    seen: set[tuple[type, str]] = set()

    def record(kind: type[RanFile | ReadFile | WroteFile], filename: str) -> None:
        if (kind, filename) in seen:
            return
        seen.add((kind, filename))
        path = os.path.realpath(filename)
        if not path.startswith((_OWN_PACKAGE, log.folder + os.sep, *_NOT_INPUTS)):
            log.write(kind(path))
        if kind is RanFile:
            tracer.file_starts(filename, path)

    def on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            filename = getattr(arguments[0], "co_filename", "<")
            if not filename.startswith("<"):
                record(RanFile, filename)
        elif event == "open":
            path, _, flags = arguments
            if not isinstance(path, int) and ".pyc" not in (filename := os.fsdecode(path)):
                if flags & (os.O_WRONLY | os.O_RDWR):
                    record(WroteFile, filename)
                else:
                    record(ReadFile, filename)
        elif event == "os.rename" and ".pyc" not in (filename := os.fsdecode(arguments[1])):
            record(WroteFile, filename)

    sys.addaudithook(on_audit_event)
