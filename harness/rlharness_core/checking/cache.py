"""Keep the traces of completed base runs, by what went into them."""

import json
import shutil
import tempfile
from pathlib import Path

from rlharness_core.checking.trace import Trace, read_trace
from rlharness_core.probe.records import TRACE_FORMAT
from rlharness_core.sources.inputs import file_stamps, input_key

KEPT_TRACES = 32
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
            shutil.copytree(self._folder / key, into)
            stored = json.loads((into / _INPUTS).read_text())
            if stored["sizes"] == _sizes(into) and stored["files"] == file_stamps(stored["files"]):
                (self._folder / key).touch()
                return read_trace(into)
        except (OSError, ValueError, KeyError):
            pass  # A missing or damaged entry only costs a run.
        self.forget(key)
        return None

    def forget(self, key: str) -> None:
        shutil.rmtree(self._folder / key, ignore_errors=True)

    def save(self, key: str, trace: Trace) -> None:
        outside = {path for path in trace.ran | trace.read if Path(path).is_absolute()}
        files = {path: stamp for path, stamp in file_stamps(outside).items() if stamp}
        try:
            self._folder.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._folder, prefix=".") as scratch:
                entry = Path(shutil.copytree(trace.folder, Path(scratch, key)))
                (entry / _INPUTS).write_text(json.dumps({"files": files, "sizes": _sizes(entry)}))
                entry.rename(self._folder / key)
            entries = sorted(self._folder.glob("[!.]*"), key=lambda path: path.stat().st_mtime)
        except OSError:  # The disk is full, or another check saved it first.
            return
        for stale in entries[:-KEPT_TRACES]:
            self.forget(stale.name)


def _sizes(folder: Path) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in folder.glob("*.jsonl")}
