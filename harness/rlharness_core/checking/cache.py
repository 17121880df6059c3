"""Keep the traces of completed base runs, by what went into them."""

import hashlib
import json
import os
import platform
import re
import shutil
import tempfile
from pathlib import Path

from rlharness_core.checking.trace import Trace, read_trace
from rlharness_core.launching.probed_run import PROBE_FOLDER
from rlharness_core.probe.options import TRACE_FORMAT
from rlharness_core.records import timings

KEPT_TRACES = 32
_INPUTS = "inputs.json"
# They differ from one terminal, test or CI job to the next.
_VOLATILE = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|(PYTEST|GITHUB|RUNNER|ACTIONS|SSH|XDG|VSCODE)_.*|TERM.*|TMUX.*"
)


def cache_key(*inputs: object) -> str:
    """A digest of `inputs`, the machine, the environment variables and the probe."""
    variables = {key: value for key, value in os.environ.items() if not _VOLATILE.fullmatch(key)}
    side_scripts = (Path(__file__).with_name("experiment_side.py"), Path(timings.__file__))
    scripts = (*PROBE_FOLDER.rglob("*.py"), *side_scripts)
    probe = [path.read_text("utf-8") for path in sorted(scripts)]
    content = [TRACE_FORMAT, inputs, variables, platform.uname()[:5], probe]
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()


class TraceCache:
    """An entry holds while the files that its run used outside of the export are untouched."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self, key: str, into: Path) -> Trace | None:
        try:
            shutil.copytree(self._folder / key, into)
            stored = json.loads((into / _INPUTS).read_text())
            if stored["sizes"] == _sizes(into) and stored["files"] == _stamps(stored["files"]):
                (self._folder / key).touch()
                return read_trace(into)
        except (OSError, ValueError, KeyError):
            pass  # A missing or damaged entry only costs a run.
        self.forget(key)
        return None

    def forget(self, key: str) -> None:
        shutil.rmtree(self._folder / key, ignore_errors=True)

    def save(self, key: str, trace: Trace) -> None:
        outside = {path: None for path in trace.ran | trace.read if Path(path).is_absolute()}
        files = {path: stamp for path, stamp in _stamps(outside).items() if stamp}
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


def _stamps(paths: dict[str, object] | dict[str, None]) -> dict[str, list[int] | None]:
    def stamp(path: Path) -> list[int] | None:
        try:
            status = path.stat()
        except OSError:
            return None
        return [status.st_size, status.st_mtime_ns] if path.is_file() else None

    return {path: stamp(Path(path)) for path in paths}
