"""Record which files a process runs and reads, and keep today's code out of its import path."""

import functools
import os
import sys
from pathlib import Path
from typing import Any

from .imports import after_import
from .lines import LineTracer
from .log import Log
from .records import ListedFolder, RanFile, ReadFile, WroteFile

_OWN_PACKAGE = f"{Path(__file__).resolve().parent.parent}{os.sep}"
_NOT_INPUTS = ("/proc/", "/sys/", "/dev/")


def restore_import_path(entries: list[str]) -> None:
    """Put back what a launcher script dropped from PYTHONPATH, after the script's own entries."""
    given = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    if missing := [entry for entry in entries if entry not in given]:
        os.environ["PYTHONPATH"] = os.pathsep.join([*given, *missing])
        position = next((at for at, entry in enumerate(sys.path) if entry.endswith(".zip")), 0)
        sys.path[position:position] = missing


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

    def record(kind: type[ListedFolder | RanFile | ReadFile | WroteFile], filename: str) -> None:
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
                if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
                    record(ReadFile, filename)
        elif event in ("os.listdir", "os.scandir") and not isinstance(arguments[0], int):
            record(ListedFolder, os.fsdecode(arguments[0] or "."))
        elif event == "sqlite3.connect" and isinstance(arguments[0], str | os.PathLike):
            record(ReadFile, os.fsdecode(arguments[0]))
        elif event == "os.rename" and ".pyc" not in (filename := os.fsdecode(arguments[1])):
            record(WroteFile, filename)

    def noting(module: Any, name: str, kind: Any, position: int, keyword: str) -> None:
        """Record the files of a function whose compiled code opens them by itself."""
        original = getattr(module, name)

        @functools.wraps(original)
        def noted(*args: Any, **kwargs: Any) -> Any:
            target = args[position] if len(args) > position else kwargs.get(keyword)
            if isinstance(target, str | os.PathLike):
                record(kind, os.fsdecode(target))
            return original(*args, **kwargs)

        setattr(module, name, noted)

    def watch_safetensors(module: Any) -> None:
        noting(module, "save_file", WroteFile, 1, "filename")
        noting(module, "load_file", ReadFile, 0, "filename")

    sys.addaudithook(on_audit_event)
    after_import("torch", lambda module: noting(module, "save", WroteFile, 1, "f"))
    after_import("safetensors.torch", watch_safetensors)
