"""Keep the traces of completed base runs, by what went into them."""

import json
import mmap
import shutil
import tempfile
from pathlib import Path

from rlharness_core.checking.gather.trace_reader import read_trace
from rlharness_core.checking.model.trace import Trace
from rlharness_core.execution.inputs import inputs_hold
from rlharness_core.records.secrets import Secrets
from rlharness_core.records.snapshot import INPUTS_FILE, OUTPUT_FILE

KEPT_TRACES = 32
_LARGEST_ENTRY_BYTES = 200_000_000
_SIZES = "sizes.json"


class TraceCache:
    """An entry holds while all that its run used is as it was."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self, key: str, into: Path) -> Trace | None:
        try:
            shutil.copytree(self._folder / key, into, symlinks=True)
            is_whole = json.loads((into / _SIZES).read_text()) == _sizes(into)
            if is_whole and inputs_hold((into / INPUTS_FILE).read_bytes()):
                (self._folder / key).touch()
                trace = read_trace(into)
                trace.from_cache = True
                return trace
        except (OSError, ValueError):
            pass  # A missing or damaged entry only costs a run.
        self.forget(key)
        return None

    def forget(self, key: str) -> None:
        shutil.rmtree(self._folder / key, ignore_errors=True)

    def save(self, key: str, trace: Trace, secrets: Secrets) -> None:
        """A run that wrote a secret down is not kept, and nor is any run's error output."""
        (trace.folder / OUTPUT_FILE).write_bytes(b"")
        sizes = _sizes(trace.folder)
        if sum(sizes.values()) > _LARGEST_ENTRY_BYTES:
            return
        if any(size and _holds_any(trace.folder / name, secrets) for name, size in sizes.items()):
            return
        try:
            self._folder.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._folder, prefix=".") as scratch:
                entry = Path(shutil.copytree(trace.folder, Path(scratch, key), symlinks=True))
                (entry / _SIZES).write_text(json.dumps(sizes))
                entry.rename(self._folder / key)
            entries = sorted(self._folder.glob("[!.]*"), key=lambda path: path.stat().st_mtime)
        except OSError:  # The disk is full, or another check saved it first.
            return
        for stale in entries[:-KEPT_TRACES]:
            self.forget(stale.name)


def _sizes(folder: Path) -> dict[str, int]:
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return {
        str(path.relative_to(folder)): path.stat().st_size
        for path in files
        if path != folder / _SIZES
    }


def _holds_any(path: Path, secrets: Secrets) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(each.encode(errors="replace")) >= 0 for each in secrets.values())
