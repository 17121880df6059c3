"""Start one command under the probe, watch it, and end it."""

import os
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from rlharness_core.launching import failures, hooks, warm_start
from rlharness_core.launching.command import fill, free_port, is_python, with_interpreter
from rlharness_core.launching.environment import pinned_environment
from rlharness_core.launching.process import Process
from rlharness_core.launching.training_record import env_steps_so_far
from rlharness_core.launching.views import View
from rlharness_core.probe.options import BUDGET_MARKER, ProbeOptions

OUTPUT_FILE = "output.txt"
POLL_SECONDS = 0.03
TIMEOUTS_WITHOUT_UPDATE = 10
"""How many timeouts a run may go on stepping environments without an optimizer step."""
_SECONDS_AFTER_BUDGET = 2.0
_OUTPUT_TAIL_BYTES = 6000


@dataclass(frozen=True)
class Launch:
    """What to run, and where."""

    argv: Sequence[str]
    """The command. `{out}` and `{port}` are filled in when it starts."""
    tree: Path
    """The root of the code. The command may write there."""
    out: Path
    folder: str = "."
    """Where the command starts, relative to `tree`."""
    source_roots: Sequence[str] = ()
    """Folders to import from, relative to `tree`."""
    python: str | None = None
    """The interpreter, if not the one on the PATH."""
    variables: Mapping[str, str | None] = field(default_factory=dict)
    """Further environment variables. None removes one."""
    view: View | None = None
    site_folders: Sequence[Path] = ()
    """Those of the interpreters that the command may start. They matter only with a view."""
    may_fork: bool = False
    """Whether it may start as a fork of a process that has imported torch."""


class ProbedRun:
    """A command that starts when this is made. Leaving the context ends all of its processes.

    Poll `finished` until it is true, then read `problem`. The probe's records and the command's
    output are in `folder`.
    """

    def __init__(self, launch: Launch, options: ProbeOptions) -> None:
        self.launch = launch
        self.folder = Path(options.folder)
        self.problem: str | None = None
        """Why the run is of no use, such as `crashed with exit code 1`."""
        self.unprobed: list[str] = []
        """The command lines of its processes that used torch and did not load the probe."""
        self._maybe_unprobed: dict[int, str] = {}
        self._done = False
        self._sizes = (0, 0)
        self._budget_seen_at: float | None = None
        self._last_event = self._last_update = self._last_look = time.monotonic()
        self._process: Process | warm_start.ForkedProcess | None = None
        start = launch.tree / launch.folder
        for made in (start, launch.out):
            made.mkdir(parents=True, exist_ok=True)
        roots = [launch.tree / root for root in launch.source_roots]
        env = pinned_environment(launch.python)
        env |= hooks.probe_variables(replace(options, tree=str(launch.tree)), roots)
        env |= {"PYTHONUNBUFFERED": "1", "PWD": str(start)}
        env = {
            key: value for key, value in (env | dict(launch.variables)).items() if value is not None
        }
        argv = fill(launch.argv, {"out": launch.out, "port": free_port()})
        program, *_ = argv = with_interpreter(argv, launch.python)
        if launch.view:
            hooks.add_start_up_files(launch.view, launch.site_folders)
        elif not is_python(program):
            env["PATH"] = hooks.path_with_wrappers(env.get("PATH", ""), self.folder / "bin")
        with (self.folder / OUTPUT_FILE).open("ab") as output:
            try:
                if not shutil.which(
                    start / program if "/" in program else program, path=env["PATH"]
                ):
                    raise OSError(0, "no such program, or it is not executable")
                if launch.may_fork:
                    self._process = warm_start.forked(
                        argv,
                        launch.python,
                        env=env,
                        cwd=start,
                        output=self.folder / OUTPUT_FILE,
                        tree=launch.tree,
                        repository=options.repository,
                        view=launch.view.table() if launch.view else None,
                    )
                argv = launch.view.around(argv) if launch.view else argv
                self._process = self._process or Process(argv, env=env, cwd=start, output=output)
                self.excuse_waiting()
            except OSError as error:
                self.stop(f"could not start {program!r} ({error.strerror})")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def finished(self, timeout_seconds: float) -> bool:
        """Whether the run has ended. One that hangs, or goes on past its budget, is ended here."""
        if self._done or self._process is None:
            return True
        code = self._process.exit_code()
        now = time.monotonic()
        if code is not None:
            reason = f"signal {-code}" if code < 0 else f"exit code {code}"
            self.stop()
            if code and not self.reached_budget():
                rank = failures.crashed_rank(self.folder, self.output())
                self.problem = f"crashed with {reason}{rank}"
        elif now - self._last_look > 10 * POLL_SECONDS:
            self._look(self._process.pid, now, timeout_seconds)
        return self._done

    def _look(self, pid: int, now: float, timeout_seconds: float) -> None:
        self._last_look = now
        # A child that has forked and not yet run its own program looks unprobed for a moment.
        before, self._maybe_unprobed = (
            self._maybe_unprobed,
            failures.unprobed_processes(self.folder, pid),
        )
        lasting = (words for child, words in self._maybe_unprobed.items() if child in before)
        self.unprobed = list(dict.fromkeys([*self.unprobed, *lasting]))
        sizes = (self._size_of("updates"), self._size_of("streams") + env_steps_so_far(self.folder))
        if sizes != self._sizes:
            self._last_event = now
        if sizes[0] != self._sizes[0]:
            self._last_update = now
        self._sizes = sizes
        if self._budget_seen_at is None and self.reached_budget():
            self._budget_seen_at = now
        if self._budget_seen_at and now - self._budget_seen_at > _SECONDS_AFTER_BUDGET:
            self.stop()
        elif now - self._last_event > timeout_seconds:
            ranks = failures.hung_ranks(self.folder, pid)
            self.stop(f"hung{ranks}: no environment or optimizer step for {timeout_seconds:g} s")
        elif now - self._last_update > (limit := timeout_seconds * TIMEOUTS_WITHOUT_UPDATE):
            self.stop(f"hung: no optimizer step for {limit:g} s")

    def _size_of(self, topic: str) -> int:
        return sum(path.stat().st_size for path in self.folder.glob(f"{topic}-*"))

    def reached_budget(self) -> bool:
        return any(self.folder.glob(f"{BUDGET_MARKER}-*"))

    def excuse_waiting(self) -> None:
        """Restart the timeout, for a run that waits for another in a replay."""
        self._last_event = self._last_update = time.monotonic()

    def stop(self, problem: str | None = None) -> None:
        if not self._done:
            self._done, self.problem = True, problem
            if self._process is not None:
                self._process.kill()

    def output(self) -> str:
        """The end of what the run printed, with paths inside its tree made relative."""
        with (self.folder / OUTPUT_FILE).open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _OUTPUT_TAIL_BYTES, 0))
            return file.read().decode(errors="replace").replace(f"{self.launch.tree}/", "").strip()


def wait_for(runs: Sequence[ProbedRun], timeout_seconds: float) -> None:
    """Wait until all have ended, or one has a problem."""
    while not all([run.finished(timeout_seconds) for run in runs]):  # noqa: C419
        if any(run.problem for run in runs):
            break
        time.sleep(POLL_SECONDS)
    for run in runs:
        run.stop()
