"""Keep the traces of completed base runs, by what went into them."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from rlharness_core.checking.trace import Trace, read_trace
from rlharness_core.probe.records import TRACE_FORMAT
from rlharness_core.sources.inputs import digest_of, file_stamps, input_key

KEPT_TRACES = 32
_LARGEST_ENTRY_BYTES = 200_000_000
_INPUTS = "inputs.json"


def cache_key(*inputs: object) -> str:
    """The key of a base's trace, given all that is known of the run beforehand."""
    return input_key(TRACE_FORMAT, inputs)


class TraceCache:
    """An entry holds while the files that its run used outside of the export are untouched."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self, key: str, into: Path) -> Trace | None:
        try:
            shutil.copytree(self._folder / key, into, symlinks=True)
            stored = json.loads((into / _INPUTS).read_text())
            now = [_sizes(into), file_stamps(stored["files"]), _listings(stored["folders"])]
            if [stored["sizes"], stored["files"], stored["folders"]] == now:
                (self._folder / key).touch()
                trace = read_trace(into)
                trace.from_cache = True
                return trace
        except (OSError, ValueError, KeyError):
            pass  # A missing or damaged entry only costs a run.
        self.forget(key)
        return None

    def forget(self, key: str) -> None:
        shutil.rmtree(self._folder / key, ignore_errors=True)

    def save(self, key: str, trace: Trace, lent: Iterable[Path]) -> None:
        def outside(paths: set[str]) -> set[str]:
            own = tuple(trace.own_folders)
            return {path for path in paths if path.startswith("/") and not path.startswith(own)}

        # A file that was looked for in vain counts too, and so does each name in a listed folder.
        files = file_stamps(outside(trace.ran | trace.read))
        folders = _listings({*outside(trace.listed), *map(str, lent)})
        if sum(_sizes(trace.folder).values()) > _LARGEST_ENTRY_BYTES:
            return
        try:
            self._folder.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._folder, prefix=".") as scratch:
                entry = Path(shutil.copytree(trace.folder, Path(scratch, key), symlinks=True))
                inputs = {"files": files, "folders": folders, "sizes": _sizes(entry)}
                (entry / _INPUTS).write_text(json.dumps(inputs))
                entry.rename(self._folder / key)
            entries = sorted(self._folder.glob("[!.]*"), key=lambda path: path.stat().st_mtime)
        except OSError:  # The disk is full, or another check saved it first.
            return
        for stale in entries[:-KEPT_TRACES]:
            self.forget(stale.name)


def _sizes(folder: Path) -> dict[str, int]:
    files = (path for path in folder.rglob("*") if path.is_file() and path != folder / _INPUTS)
    return {str(path.relative_to(folder)): path.stat().st_size for path in files}


def _listings(folders: Iterable[str]) -> dict[str, str]:
    """A digest of the names in each folder."""
    names = {folder: next(os.walk(folder), ("", [], [])) for folder in folders}
    return {
        folder: digest_of(sorted({*subfolders, *files} - {"__pycache__", ".rlharness"}))
        for folder, (_, subfolders, files) in names.items()
    }
