"""The two sides of a check, ready to run: start their runs, and refuse those that prove nothing."""

import contextlib
import itertools
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from rlharness_core.changes.edits import Edit
from rlharness_core.changes.finding import Changes
from rlharness_core.checking.gather import experiment_side
from rlharness_core.checking.gather.control import control_side
from rlharness_core.checking.gather.sides import Side, prepare_sides
from rlharness_core.checking.gather.trace_reader import RUN_FACTS, read_trace
from rlharness_core.checking.model.evidence import NoStepError, SideError
from rlharness_core.checking.model.orders import Conditions, SideName
from rlharness_core.checking.model.request import CheckRequest
from rlharness_core.checking.model.trace import FIRST_STAGE_OUTPUTS, OUTPUTS, Trace
from rlharness_core.execution.bootstrap import own_command
from rlharness_core.execution.command import fill, script_position
from rlharness_core.execution.fork_server import COLD_MARKER
from rlharness_core.execution.hooks import SCRIPT_RUNNER
from rlharness_core.execution.run import Run, Spec, wait_for
from rlharness_core.execution.run_folders import HiddenFolders
from rlharness_core.execution.trace_files import read_topic
from rlharness_core.experiments.experiment import Experiment
from rlharness_core.probe.wire.options import ProbeOptions, Replaying, Tracing
from rlharness_core.probe.wire.records import UPDATES, OptimizerStep
from rlharness_core.records.progress import Progress, note
from rlharness_core.records.secrets import Secrets, find_secrets
from rlharness_core.records.snapshot import INPUTS_FILE
from rlharness_core.sources.privacy import private_texts

_OUT_OF_GPU_MEMORY = re.compile(r"CUDA (error: )?out of memory|CUBLAS_STATUS_ALLOC_FAILED")


class StartAgainError(Exception):
    """A run was of no use for the way in which it was started, and that way is now ruled out."""


@dataclass(frozen=True)
class RunOrder:
    """Run one side by itself."""

    side: SideName
    conditions: Conditions
    repeat: int = 0
    """Only the first run has its lines traced."""
    is_control: bool = False
    """Whether it has a shifted clock, and a checkout with other line numbers and another commit."""
    disturbed: tuple[tuple[str, int], ...] = ()
    """The streams whose results are falsified from some step on: upwards if `repeat` is odd."""


@dataclass
class Limits:
    """What a check has learned about how its runs may be started."""

    in_turns: bool = False
    """One at a time, because they do not fit on the GPU together."""
    cold_starts: bool = False
    """In fresh interpreters, because the trainer sets variables that torch reads on import."""


@dataclass(frozen=True)
class CheckSetup:
    request: CheckRequest
    repository: Path
    workspace: Path
    base: Side
    head: Side
    changes: Changes
    secrets: Secrets
    total_env_steps: Mapping[str, int] = field(default_factory=dict)
    """By side, where an experiment is shrunk."""
    undone: tuple[Edit, ...] = ()
    """The edits that this head is without, if it is a trial."""
    limits: Limits = field(default_factory=Limits)
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def new_folder(self, label: str) -> Path:
        return self.workspace / f"{next(self.numbers)}-{label}"

    def side_of(self, order: RunOrder) -> Side:
        if order.is_control:
            return self._control
        return self.base if order.side == "base" else self.head

    @cached_property
    def _control(self) -> Side:
        return control_side(self.base, self.changes.paths, self.new_folder("control"))

    def without(self, edits: Sequence[Edit]) -> Self:
        """With some more of the head's edits undone, in a checkout of its own."""
        undone, folder = (*self.undone, *edits), self.new_folder("undone")
        self.changes.undo(undone, folder)
        return replace(self, head=replace(self.head, tree=folder), undone=undone)

    def commands(self, side: Side, conditions: Conditions, mode: str = "train") -> list[list[str]]:
        """The side's command, and the one that follows it if there is one."""
        if (experiment := side.experiment) is None:
            commands = (fill(c, {"seed": conditions.seed}) for c in (side.command, side.then) if c)
            return [_with_literals(words, conditions) for words in commands]
        altered = {each.name: each.value for each in conditions.altered("setting")}
        if side.label in self.total_env_steps:
            altered.setdefault("total_env_steps", self.total_env_steps[side.label])
        experiment = experiment.with_settings(altered)
        description = {
            "name": "check",
            "trainer": experiment.trainer,
            "settings": dict(experiment.settings),
            "seeds": [conditions.seed],
            "given_together": experiment.given_together,
            "eval_episodes": experiment.eval_episodes,
        }
        function = "checking.gather.experiment_side:main"
        return [list(own_command(side.python, function, mode, json.dumps(description), "{out}"))]

    @property
    def same_command(self) -> bool:
        usual = Conditions(0, 1)
        return self.commands(self.base, usual) == self.commands(self.head, usual)

    @property
    def takes_seed(self) -> bool:
        first, second = (self.commands(self.head, Conditions(seed, 1)) for seed in (0, 1))
        return first != second

    @property
    def runs_at_once(self) -> int:
        return 1 if self.limits.in_turns else self.request.jobs or 2

    def run_all(
        self, orders: Sequence[RunOrder], mode: str = "train", meanwhile: Callable[[], object] = int
    ) -> list["SideRun"]:
        """Run to the end. The first problem of any is raised, and so is what `meanwhile` raises."""

        def watch(runs: Sequence[SideRun]) -> None:
            meanwhile()
            progress.advance(runs[0].new_steps() if runs else 0)
            for run in runs:
                run.raise_problem()

        with contextlib.ExitStack() as stack:
            progress = stack.enter_context(Progress("training", None, "optimizer steps"))
            started = (stack.enter_context(SideRun(self, order, mode=mode)) for order in orders)
            return wait_for(started, self.runs_at_once, watch)

    def trace_of(self, run: "SideRun") -> Trace:
        """The trace of a run that ended well, if it shows training by the side's own code."""
        trace, side = read_trace(run.folder), run.side
        if not trace.started:
            raise SideError(
                f"the {side.label} recorded nothing: no Python process loaded the probe",
                "Run Python 3.10 or later, without -I, -E or -S, and keep PYTHONPATH.",
                run.output(),
            )
        if trace.crash:
            summary = (
                f"a process of the {side.label} crashed ({trace.crash}), and the command went on"
            )
            advice = "What that process would have done is unknown."
            raise _failure(summary, advice, run, trace)
        if not trace.step_times_ns and not run.order.conditions.from_files:
            raise NoStepError(
                f"the {side.label} took no optimizer step",
                "Give a command that trains through a torch.optim.Optimizer, for long enough.",
                run.output(),
                run.order.side,
                had_begun=True,
            )
        return trace


def set_up(
    request: CheckRequest,
    experiment: Experiment | None,
    repository: Path,
    workspace: Path,
    only_head: bool = False,
) -> CheckSetup:
    base, head = prepare_sides(request, experiment, repository, workspace, only_head)
    changes = Changes(base.version, head.version, (base.tree, head.tree))
    given = [(s.command, s.then, s.experiment and s.experiment.settings) for s in (base, head)]
    texts = private_texts(repository, head.version.untracked_data)
    secrets = find_secrets(given, request.settings, texts=texts)
    return CheckSetup(request, repository, workspace, base, head, changes, secrets)


class SideRun:
    """One run of a side, which starts when this is made: its command, and then any second one.

    Poll `finished`. Leaving the context ends its processes, and keeps its outputs in `folder`.
    """

    def __init__(
        self,
        setup: CheckSetup,
        order: RunOrder,
        *,
        mode: str = "train",
        replaying: Replaying | None = None,
    ) -> None:
        self.order, self.side, self._setup = order, setup.side_of(order), setup
        self.folder, self._replaying = setup.new_folder(order.side), replaying
        self._commands = setup.commands(self.side, order.conditions, mode)
        gpus = _rotated_gpus(int(self.folder.name.partition("-")[0]))
        spec = Spec(
            self.side.code,
            self.side.python,
            hidden=True,
            words=list(itertools.chain(*self._commands)),
            variables={"PYTHONHASHSEED": str(order.conditions.value_of("hash_seed")), **gpus},
            timeout_seconds=setup.request.timeout_seconds,
            may_fork=not setup.limits.cold_starts,
        )
        self._run, self._stage = Run(spec, self.folder), 0
        self._counted: dict[Path, int] = {}
        self.excuse_waiting, self.output = self._run.excuse_waiting, self._run.output
        if kept := order.conditions.from_files:
            assert isinstance(self._run.folders, HiddenFolders)
            self._run.folders.start_from(kept)
            self._stage = len(self._commands) - 1
        self._start(None)

    def _start(self, updates_before: int | None) -> None:
        setup, order, conditions = self._setup, self.order, self.order.conditions
        in_base = order.side == "base"
        is_traced = not order.repeat and (in_base or not setup.undone)
        limits = (setup.request.max_episode_steps, int(conditions.value_of("episodes")))
        # Where the command has a seed, a head that stops using it must not seem to follow it.
        spare_seed = 0 if setup.takes_seed else conditions.seed
        tracing = Tracing(
            budget=conditions.budget,
            seconds=None if order.repeat or setup.undone else conditions.seconds,
            lines=setup.changes.lines_to_trace(in_base) if is_traced else {},
            max_episode_steps=min(filter(None, limits), default=None),
            shifts_action_box=bool(conditions.altered("action_box")),
            settings={s.name: (s.was or 0, s.value) for s in conditions.altered("setting")},
            spare_seed=spare_seed if conditions.has_spare_seeds else None,
            orders_threads=conditions.orders_threads,
            names_threads=bool(order.repeat),
            in_float32=conditions.in_float32,
            by_slot=conditions.by_slot,
            parts=conditions.parts,
            keeps_values=conditions.keeps_values,
            stage=self._stage,
            updates_before=updates_before,
            replaying=self._replaying,
            disturbed=dict(order.disturbed),
            disturbs_upwards=order.repeat % 2 == 1,
            intervention=conditions.intervention,
        )
        options = ProbeOptions(tracing, shifted_clock=order.is_control)
        shared = [Path(self._replaying.spool)] if self._replaying else []
        self._run.start(self._commands[self._stage], options, shared=shared)

    def finished(self) -> bool:
        run = self._run
        if not run.finished():
            return False
        if self._stage == len(self._commands) - 1 or run.problem or run.reached_budget():
            return True
        if self.side is self._setup.base and not self.order.repeat:
            run.keep_outputs(self.folder / FIRST_STAGE_OUTPUTS, move=False)
            run.keep_links(self.folder / FIRST_STAGE_OUTPUTS)
        # Against a base that runs unbroken, the two commands count as one training.
        as_one = not self._setup.base.then
        self._stage += 1
        self._start(read_trace(self.folder).most_updates if as_one else None)
        return False

    def new_steps(self) -> int:
        """Its optimizer steps since this was last asked."""
        entries = read_topic(self.folder, UPDATES, self._counted)
        return sum(isinstance(entry.record, OptimizerStep) for entry in entries)

    def stop(self) -> None:
        del self._commands[self._stage + 1 :]
        self._run.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *details: object) -> None:
        with self._run as run:
            run.stop()
            if exception_type is None:
                run.keep_outputs(self.folder / OUTPUTS, move=True)
                run.keep_links(self.folder / OUTPUTS)
                own = (run.folders.out, run.folders.tree, run.folders.root)
                facts = {"own_folders": list(map(str, own)), "unprobed": run.unprobed}
                (self.folder / RUN_FACTS).write_text(json.dumps(facts))
                (self.folder / INPUTS_FILE).write_bytes(run.packed_inputs())

    def raise_problem(self) -> None:
        problem, label = self._run.problem, self.side.label
        if problem is None:
            return
        if problem.is_fault:
            summary = f"the {label} {problem.what}"
            raise SideError(summary, problem.advice, side=self.order.side, had_begun=True)
        if (refusal := self.folder / experiment_side.REFUSAL_FILE).exists():
            reason = refusal.read_text("utf-8").replace(f"{self._run.folders.tree}/", "")
            raise SideError(
                f"the {label} cannot run the experiment: {reason}",
                "If the change renames a key, give each side its own: `--base-set`, `--head-set`.",
                reason if self.order.conditions.variation else "",
            )
        output, trace, limits = self.output(), read_trace(self.folder), self._setup.limits
        if (self.folder / COLD_MARKER).exists():
            limits.cold_starts = True
            raise StartAgainError
        if _OUT_OF_GPU_MEMORY.search(output) and not limits.in_turns:
            note("the runs do not fit on the GPU together, so they now take turns")
            limits.in_turns = True
            raise StartAgainError
        whose = f"{label}'s second command" if self._stage else label
        summary = f"the {whose} {problem.what}"
        if trace.non_finite:
            time_ns, what = min(trace.non_finite)
            step = trace.optimizer_steps_before(time_ns) + what.startswith("parameter")
            summary += f"; the {what} had become NaN or infinite by optimizer step {step:,}"
        advice = problem.advice or self._advice(problem.what, output)
        raise _failure(summary, advice, self, trace, has_hung=problem.what.startswith("hung"))

    def _advice(self, problem: str, output: str) -> str:
        last_line = output.rpartition("\n")[2]
        if "can't open file" in last_line or "could not start" in problem:
            return (
                f"Is that file in {self.side.revision}? Commit it, keep it outside of the "
                "repository, or give the base its own `--base-command`."
            )
        if missing := re.search(r"No module named '([\w.]+)'", last_line):
            return _module_advice(missing[1], self.side, self._setup.repository)
        if "FileNotFoundError" in last_line:
            return (
                "Files that git ignores are not checked out. Lend them with `--with-ignored PATH`."
            )
        return ""


def _failure(
    summary: str, advice: str, run: SideRun, trace: Trace, *, has_hung: bool = False
) -> SideError:
    return SideError(
        summary,
        advice,
        run.output(),
        run.order.side,
        updates=trace.most_updates,
        had_begun=bool(trace.step_times_ns or trace.streams),
        has_hung=has_hung,
        has_diverged=any(what.startswith("parameter") for _, what in trace.non_finite),
    )


def _with_literals(words: list[str], conditions: Conditions) -> list[str]:
    numbers = [(each.was, each.value) for each in conditions.altered("literal")]
    if not numbers or (at := script_position(words)) is None:
        return words
    return [*words[:at], SCRIPT_RUNNER, json.dumps(numbers), *words[at:]]


def _module_advice(module: str, side: Side, repository: Path) -> str:
    package, _, inner = module.partition(".")
    for pattern in (f"**/{package}/__init__.py", f"**/{package}.py"):
        if found := next(side.tree.glob(pattern), None):
            holder = found.parents[found.stem == "__init__"].relative_to(side.tree)
            if inner:
                return f"Is that module in {side.revision}? Lend a built one with `--with-ignored`."
            return f"Name the folder that holds {package}: `--source-root {holder}`."
    if inner:
        return (
            f"The installed {package} has no such module. Install the version that the code needs."
        )
    if any(repository.glob(f"{package}*")):
        return f"If git ignores {package}, lend it with `--with-ignored PATH`."
    return f"Activate the trainer's environment, or install {package} in it."


def _rotated_gpus(run_number: int) -> dict[str, str]:
    """Runs that start one after the other find another of the visible GPUs in first place."""
    devices = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    turn = run_number % len(devices)
    return {"CUDA_VISIBLE_DEVICES": ",".join(devices[turn:] + devices[:turn])} if turn else {}
