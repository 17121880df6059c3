"""The two sides set up for one seed: start their runs, and refuse those that prove nothing."""

import contextlib
import itertools
import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlharness_core.checking import experiment_side
from rlharness_core.checking.leaks import find_leak
from rlharness_core.checking.lines.changes import Changes
from rlharness_core.checking.request import CheckRequest
from rlharness_core.checking.sides import Side
from rlharness_core.checking.trace import Trace, read_trace
from rlharness_core.launching.bootstrap import own_command
from rlharness_core.launching.command import fill
from rlharness_core.launching.probed_run import Launch, ProbedRun, wait_for
from rlharness_core.launching.watchdog import remove_folder
from rlharness_core.probe.options import ProbeOptions


class SideError(Exception):
    """A side crashed, hung or cannot be trusted: the verdict is `error`."""

    def __init__(self, summary: str, advice: str = "", output: str = "") -> None:
        super().__init__(summary)
        self.advice, self.output = advice, output


class Run(ProbedRun):
    """A run of one side, in a copy of its checkout that no other run sees."""

    def __init__(self, side: Side, launch: Launch, options: ProbeOptions) -> None:
        self.side = side
        shutil.copytree(side.tree, launch.tree, symlinks=True)
        super().__init__(launch, options)


@dataclass(frozen=True)
class Bench:
    request: CheckRequest
    repository: Path
    workspace: Path
    base: Side
    head: Side
    changes: Changes
    seed: int
    budget: int
    total_env_steps: Mapping[str, int] = field(default_factory=dict)
    """By side, where an experiment is shrunk."""
    without_autocast: bool = False
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def new_folder(self, label: str) -> Path:
        return self.workspace / f"{next(self.numbers)}-{label}"

    def command(self, side: Side, mode: str = "train") -> list[str]:
        if side.experiment is None:
            return fill(side.command, {"seed": self.seed})
        settings = dict(side.experiment.settings)
        if side.label in self.total_env_steps:
            settings["total_env_steps"] = self.total_env_steps[side.label]
        description = {
            "name": "check",
            "trainer": side.experiment.trainer,
            "settings": settings,
            "seeds": [self.seed],
            "given_together": side.experiment.given_together,
        }
        function = "checking.experiment_side:main"
        return list(own_command(side.python, function, mode, json.dumps(description)))

    @contextlib.contextmanager
    def running(
        self,
        side: Side,
        *,
        mode: str = "train",
        lines: Mapping[str, Sequence[int]] | None = None,
        **options: Any,
    ) -> Iterator[Run]:
        """A run that is ended on the way out, also on Ctrl-C. `options` go to the probe."""
        folder = self.new_folder(side.label)
        files = Path(f"{folder}-files")
        tree = files / "tree"
        probe = ProbeOptions(
            str(folder),
            repository=str(self.repository),
            lines={str(tree / path): sorted(numbers) for path, numbers in (lines or {}).items()},
            max_episode_steps=self.request.max_episode_steps,
            without_autocast=self.without_autocast,
            **{"budget": self.budget, **options},
        )
        argv = self.command(side, mode)
        launch = Launch(argv, tree, files / "out", side.folder, side.source_roots, side.python)
        try:
            with Run(side, launch, probe) as run:
                yield run
        finally:
            remove_folder(files)

    def run_all(self, *orders: tuple[Side, dict[str, Any]]) -> list[Run]:
        """Run to the end, side by side unless `--jobs 1` asks for one at a time."""
        runs: list[Run] = []
        with contextlib.ExitStack() as stack:
            for side, options in orders:
                runs.append(stack.enter_context(self.running(side, **options)))
                if self.request.jobs == 1:
                    wait_for(runs[-1:], self.request.timeout_seconds)
            wait_for(runs, self.request.timeout_seconds)
        for run in runs:
            raise_problem(run)
        return runs

    def trace_of(self, run: Run) -> Trace:
        """The trace of a run that ended well, if it shows training by the side's own code."""
        raise_problem(run)
        trace, side = read_trace(run.folder), run.side
        if not trace.started:
            raise SideError(
                f"the {side.label} recorded nothing: no Python process loaded the probe",
                "Run Python 3.10 or later, without -I, -E or -S, and keep PYTHONPATH.",
                run.output(),
            )
        lent = [(self.request.folder / path).resolve() for path in self.request.with_ignored]
        if leak := find_leak(trace, side, self.repository, self.changes, lent):
            raise SideError(f"the {side.label} {leak[0]}", leak[1])
        if not trace.step_moments:
            raise SideError(
                f"the {side.label} took no optimizer step",
                "Give a command that trains through a torch.optim.Optimizer, for long enough.",
                run.output(),
            )
        return trace


def raise_problem(run: Run) -> None:
    if run.problem is None:
        return
    label, output = run.side.label, run.output()
    if (refusal := run.folder / experiment_side.REFUSAL_FILE).exists():
        advice = "If the change renames a key, give each side its own: `--base-set`, `--head-set`."
        reason = refusal.read_text("utf-8").replace(f"{run.folder}-files/tree/", "")
        raise SideError(f"the {label} cannot run the experiment: {reason}", advice)
    raise SideError(f"the {label} {run.problem}", _advice(run, output), output)


def _advice(run: Run, output: str) -> str:
    last_line = output.rpartition("\n")[2]
    if "hung" in (run.problem or ""):
        return "If it is only slow, raise `--timeout`."
    if "can't open file" in last_line or "could not start" in (run.problem or ""):
        return (
            f"Is that file in {run.side.revision}? Commit it, keep it outside of the repository, "
            "or give the base its own `--base-command`."
        )
    if "No module named" in last_line:
        return (
            "Activate the trainer's environment, or name the folder that holds the module with "
            "`--source-root`. A file that git ignores needs `--with-ignored PATH`."
        )
    if "FileNotFoundError" in last_line:
        return "Files that git ignores are not exported. Lend them with `--with-ignored PATH`."
    return ""
