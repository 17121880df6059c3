"""The two sides set up for one seed: start their runs, and refuse those that prove nothing."""

import contextlib
import itertools
import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rlharness_core.checking import experiment_side
from rlharness_core.checking.evidence import Conditions, RunOrder, SideError
from rlharness_core.checking.leaks import find_leak
from rlharness_core.checking.lines.changes import Changes
from rlharness_core.checking.request import CheckRequest
from rlharness_core.checking.sides import Side
from rlharness_core.checking.trace import Trace, read_trace
from rlharness_core.launching.bootstrap import own_command
from rlharness_core.launching.command import fill
from rlharness_core.launching.probed_run import Launch, ProbedRun, wait_for
from rlharness_core.launching.watchdog import remove_folder
from rlharness_core.probe.options import ProbeOptions, Replaying, Tracing


class Run(ProbedRun):
    """A run of one side, in a copy of its checkout that no other run sees."""

    def __init__(self, side: Side, launch: Launch, options: ProbeOptions) -> None:
        self.side = side
        shutil.copytree(side.tree, launch.tree, symlinks=True)
        super().__init__(launch, options)


@dataclass(frozen=True)
class CheckSetup:
    request: CheckRequest
    repository: Path
    workspace: Path
    base: Side
    head: Side
    changes: Changes
    total_env_steps: Mapping[str, int] = field(default_factory=dict)
    """By side, where an experiment is shrunk."""
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def new_folder(self, label: str) -> Path:
        return self.workspace / f"{next(self.numbers)}-{label}"

    def command(self, side: Side, conditions: Conditions, mode: str = "train") -> list[str]:
        if side.experiment is None:
            return fill(side.command, {"seed": conditions.seed})
        settings = dict(side.experiment.settings)
        if side.label in self.total_env_steps:
            settings["total_env_steps"] = self.total_env_steps[side.label]
        description = {
            "name": "check",
            "trainer": side.experiment.trainer,
            "settings": settings,
            "seeds": [conditions.seed],
            "given_together": side.experiment.given_together,
        }
        function = "checking.experiment_side:main"
        return list(own_command(side.python, function, mode, json.dumps(description)))

    @contextlib.contextmanager
    def running(
        self,
        order: RunOrder,
        *,
        mode: str = "train",
        replaying: Replaying | None = None,
    ) -> Iterator[Run]:
        """A run that is ended on the way out, also on Ctrl-C."""
        side, conditions = self.base if order.side == "base" else self.head, order.conditions
        lines = self.changes.base_lines() if side is self.base else self.changes.head_lines()
        folder = self.new_folder(side.label)
        files = Path(f"{folder}-files")
        tree = files / "tree"
        tracing = Tracing(
            conditions.budget,
            {} if order.repeat else lines,
            self.request.max_episode_steps,
            conditions.in_float32,
            replaying,
        )
        probe = ProbeOptions(str(folder), tracing, str(self.repository))
        argv = self.command(side, conditions, mode)
        launch = Launch(argv, tree, files / "out", side.folder, side.source_roots, side.python)
        try:
            with Run(side, launch, probe) as run:
                yield run
        finally:
            remove_folder(files)

    def run_all(self, orders: Sequence[RunOrder], mode: str = "train") -> list[Run]:
        """Run to the end, side by side unless `--jobs 1` asks for one at a time."""
        runs: list[Run] = []
        with contextlib.ExitStack() as stack:
            for order in orders:
                runs.append(stack.enter_context(self.running(order, mode=mode)))
                if self.request.jobs == 1:
                    wait_for(runs[-1:], self.request.timeout_seconds)
            wait_for(runs, self.request.timeout_seconds)
        for run in runs:
            raise_problem(run)
        return runs

    @property
    def same_command(self) -> bool:
        conditions = Conditions(0, 1)
        return self.command(self.base, conditions) == self.command(self.head, conditions)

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
        if not trace.step_times_ns:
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
