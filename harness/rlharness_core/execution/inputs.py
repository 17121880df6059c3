"""The one record of what a run used. It says whether that was the right code, and whether the
run's result may be reused.

What is known before a run goes into a key. All else is recorded as the run first uses it.
"""

import functools
import gzip
import hashlib
import json
import os
import platform
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from rlharness_core.execution.environment import lasting_variables
from rlharness_core.execution.hooks import START_UP_FILE
from rlharness_core.execution.trace_files import read_topic
from rlharness_core.execution.watchdog import is_in_scratch
from rlharness_core.probe.wire import records
from rlharness_core.probe.wire.files import OWN_PACKAGE, names_in, stamp_of
from rlharness_core.sources.project import STATE_FOLDER

INPUTS_VERSION = 3
_MODULE_SUFFIXES = (".py", ".so", ".pth", "-info", ".egg-link")
_NEVER_LISTED = ("__pycache__", STATE_FOLDER, START_UP_FILE)


def input_key(*inputs: object) -> str:
    """A digest of `inputs`, the machine, the environment variables and rlharness's own code."""
    return digest_of(inputs, lasting_variables(), platform.uname()[:5], _own_code())


@functools.cache
def _own_code() -> str:
    return digest_of(stamps_of(map(str, Path(OWN_PACKAGE).rglob("*.py"))))


def digest_of(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def stamps_of(paths: Iterable[str]) -> dict[str, Any]:
    return {path: stamp_of(path) for path in paths}


class Inputs:
    """Read from a run's trace. Paths are real and absolute."""

    def __init__(self, folder: Path) -> None:
        self.ran: set[str] = set()
        self.read: set[str] = set()
        """The files that it opened, or tried to, before it had written them itself."""
        self.written: set[str] = set()
        self.stamps: dict[str, Any] = {}
        """Of all that it ran, read or looked for, as that was then."""
        self.import_path: list[str] = []
        self.refused: list[records.Refused] = []
        self.exit_codes: dict[int, int] = {}
        self.is_whole = False
        """Whether a supervisor saw all that every process used."""
        self._folder, self._positions = folder, dict[Path, int]()
        self._names: dict[str, list[str]] = {}
        self._listed, self._searched, self._variables = set[str](), set[str](), set[str]()
        self._was_blind = False
        self.catch_up()

    def catch_up(self) -> bool:
        """Take in what the run has used since, and say whether there was anything."""
        entries = list(read_topic(self._folder, records.FILES, self._positions))
        for _, _, record in entries:
            match record:
                case records.Used():
                    self._add(*record)
                case records.Refused():
                    self.refused.append(record)
                case records.Exited():
                    self.exit_codes[record.pid] = record.code
                case records.Supervised():
                    self._was_blind |= not record.sees_all
                    self.is_whole = not self._was_blind
        return bool(entries)

    def _add(self, how: str, path: str, state: Any) -> None:
        if how == "variable":
            self._variables.add(path)
        elif how == "wrote":
            self.written.add(path)
        elif how in ("searched", "on the path"):
            self._searched.add(path)
            self.import_path += [path] * (how == "on the path")
        elif how in ("listed", "scanned"):
            self._names.setdefault(path, state)
            self._listed.update([path] * (how == "listed"))
        elif path not in self.written:
            self.stamps.setdefault(path, state)
            self.read.update([path] * (how == "read"))
        if how == "ran":
            self.ran.add(path)

    @property
    def listed(self) -> set[str]:
        """The folders that it listed for another reason than to find a module."""
        return self._listed | (self._names.keys() - self._searched)

    def has_read(self, path: str) -> bool:
        """Whether it read a file that was there before."""
        return path in self.read and isinstance(self.stamps[path], list)

    def pack(self, lasting: Collection[str], out: Path | None = None) -> bytes:
        """The record for `inputs_hold`. It is empty, and never holds, unless all was seen.

        Args:
            lasting: What it wrote that stays written. Finding that later is no change.
            out: A folder of its own, apart from the temporary ones.
        """

        def is_input(path: str) -> bool:
            is_ours = is_in_scratch(path) or path.endswith(f"/{START_UP_FILE}")
            return not is_ours and not (out and f"{path}/".startswith(f"{out}/"))

        files = {
            path: stamp
            for path, stamp in self.stamps.items()
            if is_input(path) and (path not in lasting or self.has_read(path))
        }
        listed = self.listed
        folders: dict[str, list[str] | None] = {
            folder: [] if folder in listed else None for folder in filter(is_input, self._names)
        }
        for folder, name in map(os.path.split, lasting):
            if (own_names := folders.get(folder)) is not None:
                own_names.append(name)
        used = {"files": list(files), "folders": folders, "variables": sorted(self._variables)}
        record = {"version": INPUTS_VERSION, **used, "digest": _digest(used, files, self._names)}
        return gzip.compress(json.dumps(record).encode(), 1, mtime=0) if self.is_whole else b""


def inputs_hold(packed: bytes) -> bool:
    """Whether all in a record of `Inputs.pack` is as it was, on this machine."""
    record = json.loads(gzip.decompress(packed)) if packed else {}
    if record.get("version") != INPUTS_VERSION:
        return False
    names = {folder: names_in(folder) for folder in record["folders"]}
    return bool(record["digest"] == _digest(record, stamps_of(record["files"]), names))


def _digest(used: Mapping[str, Any], stamps: Mapping[str, Any], names: Mapping[str, Any]) -> str:
    """A folder comes with the run's own names in it, or with None if only its modules count."""
    listings = {
        folder: [
            name
            for name in sorted(set(names[folder]).difference(own_names or (), _NEVER_LISTED))
            if own_names is not None or name.endswith(_MODULE_SUFFIXES)
        ]
        for folder, own_names in used["folders"].items()
    }
    return digest_of(stamps, listings, {name: os.environ.get(name) for name in used["variables"]})
