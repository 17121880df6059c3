"""Start a side under the probe, watch it, and end it."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import rlharness_core.probe
from rlharness_core.checking.request import Side
from rlharness_core.git import REPOSITORY_VARIABLES
from rlharness_core.probe.learner import CUT_MARKER
from rlharness_core.probe.options import OPTIONS_VARIABLE, ProbeOptions

PROBE_FOLDER = Path(rlharness_core.probe.__file__).parent
PINNED = {
    "PYTHONHASHSEED": "0",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "NUMEXPR_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
}
POLL_SECONDS = 0.03
TIMEOUTS_WITHOUT_UPDATE = 10
"""How many timeouts a side may go on stepping environments without an optimizer step."""
_SECONDS_AFTER_CUT = 2.0
_OUTPUT_TAIL_BYTES = 6000


def probe_variables(options: ProbeOptions, source_roots: Iterable[Path | str]) -> dict[str, str]:
    """The environment variables that load the probe and put `source_roots` first."""
    Path(options.folder).mkdir(parents=True, exist_ok=True)
    inherited = [e for e in os.environ.get("PYTHONPATH", "").split(os.pathsep) if e]
    import_path = [str(PROBE_FOLDER / "boot"), *map(str, source_roots), *inherited]
    return {
        **PINNED,
        "PYTHONPATH": os.pathsep.join(import_path),
        OPTIONS_VARIABLE: str(options.save()),
    }


class Run:
    """One process group. It gets its own copy of the export, so it sees no other run's files."""

    def __init__(
        self,
        side: Side,
        command: Sequence[str],
        options: ProbeOptions,
        traced_lines: Mapping[str, Iterable[int]],
    ) -> None:
        self.side = side
        self.folder = Path(options.folder)
        self.problem: str | None = None
        """Why the run is of no use: `crashed with exit code 1`."""
        self._scratch = self.folder.with_name(f"{self.folder.name}-files")
        self._tree = tree = self._scratch / "tree"
        shutil.copytree(side.tree, tree, symlinks=True)
        for made in (tree / side.folder, self._scratch / "out"):
            made.mkdir(parents=True, exist_ok=True)
        lines = {str(tree / path): sorted(numbers) for path, numbers in traced_lines.items()}
        options = replace(options, tree=str(tree), lines=lines)
        env = {key: value for key, value in os.environ.items() if key not in REPOSITORY_VARIABLES}
        env |= probe_variables(options, (tree / root for root in side.source_roots))
        env |= {"PYTHONUNBUFFERED": "1", "PWD": str(tree / side.folder)}
        if side.python:
            env["PATH"] = os.pathsep.join([str(Path(side.python).parent), env.get("PATH", "")])
        self._done = False
        self._sizes = (0, 0)
        self._last_event = self._last_update = self._last_look = time.monotonic()
        self._process: subprocess.Popen[bytes] | None = None
        with (self.folder / "output.txt").open("wb") as output:
            try:
                self._process = subprocess.Popen(
                    [word.replace("{out}", str(self._scratch / "out")) for word in command],
                    cwd=tree / side.folder,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            except OSError as error:
                self.stop(f"could not start {command[0]!r} ({error.strerror})")

    def finished(self, timeout_seconds: float) -> bool:
        """Whether the run has ended. One that hangs, or outlives its cut, is ended here."""
        if self._done or self._process is None:
            return True
        code = self._process.poll()
        now = time.monotonic()
        if code is not None:
            reason = f"signal {-code}" if code < 0 else f"exit code {code}"
            self.stop(f"crashed with {reason}" if code and not self._was_cut() else None)
        elif now - self._last_look > 10 * POLL_SECONDS:
            self._look(now, timeout_seconds)
        return self._done

    def _look(self, now: float, timeout_seconds: float) -> None:
        self._last_look = now
        sizes = (self._size_of("updates"), self._size_of("streams"))
        if sizes != self._sizes:
            self._last_event = now
        if sizes[0] != self._sizes[0]:
            self._last_update = now
        self._sizes = sizes
        if self._was_cut() and now - self._cut_seen > _SECONDS_AFTER_CUT:
            self.stop()
        elif now - self._last_event > timeout_seconds:
            self.stop(f"hung: no environment or optimizer step for {timeout_seconds:g} s")
        elif now - self._last_update > (limit := timeout_seconds * TIMEOUTS_WITHOUT_UPDATE):
            self.stop(f"hung: no optimizer step for {limit:g} s")

    def _size_of(self, topic: str) -> int:
        return sum(path.stat().st_size for path in self.folder.glob(f"{topic}-*"))

    def _was_cut(self) -> bool:
        if not hasattr(self, "_cut_seen") and any(self.folder.glob(f"{CUT_MARKER}-*")):
            self._cut_seen = time.monotonic()
        return hasattr(self, "_cut_seen")

    def excuse_waiting(self) -> None:
        """In a replay a side waits for the other, which is no hang."""
        self._last_event = self._last_update = time.monotonic()

    def stop(self, problem: str | None = None) -> None:
        if self._done:
            return
        self._done, self.problem = True, problem
        if self._process is not None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def output(self) -> str:
        """The end of what the run printed, with the export's paths made relative."""
        with (self.folder / "output.txt").open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _OUTPUT_TAIL_BYTES, 0))
            return file.read().decode(errors="replace").replace(f"{self._tree}/", "").strip()


def wait_for(runs: Sequence[Run], timeout_seconds: float) -> None:
    """Wait until all have ended, or one has a problem."""
    while not all([run.finished(timeout_seconds) for run in runs]):  # noqa: C419
        if any(run.problem for run in runs):
            break
        time.sleep(POLL_SECONDS)
    for run in runs:
        run.stop()
