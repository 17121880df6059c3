"""The files that a run used, kept with it so that a later job can tell whether to reuse it."""

import gzip
import json
import os
import sys
import time
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from rlharness_core.sources.inputs import Stamps, digest_of, file_stamps
from rlharness_core.sources.packages import installed_packages

_NOT_INPUTS = ("/proc/", "/sys/", "/dev/")


def pack_inputs(
    paths: Iterable[str], import_path: Sequence[str], started_ns: int, covered: Collection[Path]
) -> bytes:
    """Record the files and packages as they are now. Folders that the key covers are left out.

    The record is empty, and so never holds, if a file has changed since the run started.
    """
    skipped = (*_NOT_INPUTS, *(f"{folder}/" for folder in covered))
    stamps = file_stamps(sorted(path for path in paths if not path.startswith(skipped)))
    if any(stamp and started_ns < stamp[1] <= time.time_ns() for stamp in stamps.values()):
        return b""
    folders = [folder for folder in import_path if not f"{folder}/".startswith(skipped)]
    record = {"files": list(stamps), "import_path": folders, "digest": _digest(stamps, folders)}
    return gzip.compress(json.dumps(record).encode(), compresslevel=1, mtime=0)


def inputs_hold(packed_records: Sequence[bytes]) -> list[bool]:
    """For each record of `pack_inputs`, whether this machine's files and packages match it."""

    def holds(packed: bytes) -> bool:
        if not packed:
            return False
        record = json.loads(gzip.decompress(packed))
        digest: str = record["digest"]
        return digest == _digest(file_stamps(record["files"]), record["import_path"])

    answers = {packed: holds(packed) for packed in set(packed_records)}
    return [answers[packed] for packed in packed_records]


def _digest(stamps: Stamps, import_path: Sequence[str]) -> str:
    return digest_of(stamps, installed_packages(import_path))


class OpenedFiles:
    """Watches which files this process reads, from now until it ends."""

    def __init__(self, covered: Collection[Path]) -> None:
        self._covered, self._started_ns = covered, time.time_ns()
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._real_paths: dict[str, str] = {}
        self._packed, self._packed_counts = b"", (0, 0)
        sys.addaudithook(self._on_audit_event)

    def _on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            writes = arguments[2] & (os.O_WRONLY | os.O_RDWR)
            path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100
            (self._written if writes else self._read).add(path)

    def packed(self) -> bytes:
        """`pack_inputs` of the modules and files so far, apart from those that it wrote itself."""
        if self._packed_counts != (len(self._read), len(sys.modules)):
            modules = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
            named = {sys.executable, *self._read} - self._written
            named |= {file for names in modules if isinstance(file := names.get("__file__"), str)}
            for path in named - self._real_paths.keys():
                self._real_paths[path] = os.path.realpath(path)
            paths = {self._real_paths[path] for path in named if "__pycache__" not in path}
            self._packed = pack_inputs(paths, sys.path, self._started_ns, self._covered)
            self._packed_counts = (len(self._read), len(sys.modules))
        return self._packed
