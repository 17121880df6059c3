"""Start a run of the user's code, watch it, and end it. Every command of rlharness does so here."""

import contextlib
import math
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, TypeVar

from rlharness_core.execution import failures, hooks, warm_start
from rlharness_core.execution.command import fill, free_port, is_python, with_interpreter
from rlharness_core.execution.containment import containment, sandbox_command
from rlharness_core.execution.environment import VOLATILE, pinned_environment
from rlharness_core.execution.failures import Problem
from rlharness_core.execution.inputs import Inputs
from rlharness_core.execution.process import Process
from rlharness_core.execution.run_folders import HiddenFolders, RunFolders
from rlharness_core.execution.training_record import env_steps_so_far
from rlharness_core.execution.watchdog import scratch_folder
from rlharness_core.execution.wrong_code import edited_code, wrong_code
from rlharness_core.probe.wire.files import OWN_PACKAGE, SUPERVISED_VARIABLE
from rlharness_core.probe.wire.options import BUDGET_MARKER, ProbeOptions
from rlharness_core.probe.wire.records import PRINTED_FILE
from rlharness_core.records.snapshot import OUTPUT_FILE
from rlharness_core.sources.code import Code

POLL_SECONDS = 0.03
TIMEOUTS_WITHOUT_UPDATE = 10
"""How many timeouts a run may go on stepping environments without an optimizer step."""
_SECONDS_AFTER_BUDGET = 2.0
_SECONDS_WORTH_STOPPING_IN = 60.0
"""Edited code is looked for only so long while a run goes on, and once more at its end."""
_OUTPUT_TAIL_BYTES = 6000
_OWN_FRAME = re.compile(
    rf'^  File "{re.escape(OWN_PACKAGE)}.*(/probe/.*|fork_server\.py)", .*\n(    .*\n)*',
    re.MULTILINE,
)
"""In a traceback. The probe adds two for each of an environment's wrappers."""


@dataclass(frozen=True)
class Spec:
    """What to run, and how."""

    code: Code
    python: str | None = None
    """The interpreter, if not the one on the PATH."""
    hidden: bool = False
    """Whether the user did not ask to keep it. It then changes nothing outside its own folders."""
    out: Path | None = None
    """Where `{out}` is to stay. Otherwise it goes with the run."""
    words: Sequence[str] = ()
    """Those of its commands, which may name interpreters and folders."""
    variables: Mapping[str, str] = field(default_factory=dict)
    timeout_seconds: float = math.inf
    may_fork: bool = False
    """Whether it may start as a fork of a process that has imported torch."""


class Run(contextlib.ExitStack):
    """The folders of one run, in which `start` runs a command, and later perhaps another.

    Poll `finished` until it is true, then read `problem`. Leaving the context ends all of its
    processes and removes its folders, apart from `folder`, which has the trace and the output.
    """

    def __init__(self, spec: Spec, folder: Path | None = None) -> None:
        super().__init__()
        self.spec = spec
        self.problem: Problem | None = None
        """Why the run is of no use."""
        self.unprobed: list[str] = []
        """Of a traced run, the commands of processes that used torch and did not load the probe."""
        self._process: Process | warm_start.ForkedProcess | None = None
        self._done = True
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self.folder = folder or self.enter_context(scratch_folder("trace-"))
            self.folder.mkdir(parents=True, exist_ok=True)
            self.folders = self._make_folders(self.enter_context(scratch_folder("run-")))
            self.inputs = Inputs(self.folder)
            on_failure.pop_all()
        self.callback(lambda: self.folders.close(self.inputs.written))
        self.callback(self.stop)

    def _make_folders(self, root: Path) -> RunFolders:
        spec = self.spec
        if not spec.hidden:
            return RunFolders(root, spec.code, spec.out)
        texts = (word.rpartition("=")[2] for word in spec.words if "\0" not in word)
        named = [Path(text) for text in texts if text.startswith("/")]
        folders = HiddenFolders(root, spec.code, offered := containment(), named)
        in_project = spec.code.origin.glob("*/bin/python") if spec.code.origin else ()
        pythons = [spec.python, *spec.words[:1], "python", "python3", *in_project]
        for site in filter(offered.covers, hooks.site_folders(pythons)):
            hooks.add_start_up_file(folders.in_view(site))
        return folders

    def start(
        self,
        argv: Sequence[str],
        options: ProbeOptions,
        *,
        shared: Sequence[Path] = (),
        connection: int | None = None,
    ) -> None:
        """`{out}` and `{port}` are filled in here.

        Args:
            shared: Further folders of ours that it writes to.
            connection: For a worker, the descriptor that it inherits. It prints where we do.
        """
        spec, folders = self.spec, self.folders
        self._done, self._sizes, self._is_traced = False, (0, 0), options.tracing is not None
        self._budget_seen_at: float | None = None
        self._started_at = self._last_look = time.monotonic()
        start = folders.tree / spec.code.folder
        argv = with_interpreter(fill(argv, {"out": folders.out, "port": free_port()}), spec.python)
        env = self._environment(options, argv[0]) | {"PWD": str(start)}
        plan, program = folders.plan(self.folder, shared), argv[0]
        code = replace(spec.code, tree=folders.tree)
        # What a traced run prints is compared, and so is kept apart from its errors.
        name = f"{PRINTED_FILE}-0" if options.tracing else OUTPUT_FILE
        with (
            (self.folder / OUTPUT_FILE).open("ab") as output,
            (self.folder / name).open("ab") as to,
        ):
            try:
                if not shutil.which(
                    start / program if "/" in program else program, path=env["PATH"]
                ):
                    raise OSError(0, "no such program, or it is not executable")
                forked = spec.may_fork and warm_start.forked(
                    argv, spec.python, env, code, plan, name
                )
                in_sandbox = plan.supervised or plan.hidden
                self._process = forked or Process(
                    sandbox_command("execute", plan, *argv) if in_sandbox else argv,
                    env=env,
                    cwd=start,
                    output=output if connection is None else 2,
                    printed=to if connection is None else None,
                    pass_fds=() if connection is None else [connection],
                )
                self.excuse_waiting()
            except OSError as error:
                self.stop(
                    Problem(f"could not start {program!r} ({error.strerror})", is_fault=False)
                )

    def _environment(self, options: ProbeOptions, program: str) -> dict[str, str]:
        code, tree = self.spec.code, self.folders.tree
        options = replace(
            options,
            hidden=self.spec.hidden,
            volatile_variables=sorted(VOLATILE),
            folder=str(self.folder),
            repository=str(code.origin) if code.origin else None,
            tree=str(tree),
        )
        env = pinned_environment(self.spec.python) | {"PYTHONUNBUFFERED": "1"}
        env |= hooks.probe_variables(options, [tree / root for root in code.source_roots])
        env |= {**self.folders.variables(), **self.spec.variables}
        env.pop(SUPERVISED_VARIABLE, None)
        if not self.folders.view and not is_python(program):
            env["PATH"] = hooks.path_with_wrappers(env.get("PATH", ""), self.folder / "bin")
        return env

    def exit_code(self, timeout_seconds: float = 0) -> int | None:
        """None if it still runs after that time. A negative code is the signal that ended it."""
        return self._process.exit_code(timeout_seconds) if self._process else 1

    def finished(self) -> bool:
        """Whether the command has ended. One that hangs or is of no use any more is ended here."""
        if self._done or self._process is None:
            return True
        now = time.monotonic()
        if (code := self._process.exit_code()) is not None:
            self._end(code)
        elif now - self._last_look > 10 * POLL_SECONDS:
            self._look(self._process.pid, now)
        return self._done

    def fault(self, *, failed: bool = False) -> Problem | None:
        """What it has done that no run may: write outside of its folders, or use the wrong code."""
        self.inputs.catch_up()
        refusal, folders = failures.refused_write(self.inputs), self.folders
        return (
            refusal
            or wrong_code(self.spec.code, folders.tree, self.inputs, folders.sees_own_version)
            or (failures.routine_refusal(self.inputs, self.output()) if failed else None)
        )

    def _end(self, code: int) -> None:
        self.stop()
        crash = None
        if not self.reached_budget():
            crash = failures.crash(self.folder, code, self.inputs, self.output())
        self.problem = self.fault(failed=crash is not None) or crash

    def _look(self, pid: int, now: float) -> None:
        self._last_look, timeout_seconds = now, self.spec.timeout_seconds
        if self._is_traced:
            unprobed = failures.unprobed_processes(self.folder, pid)
            self.unprobed = list(dict.fromkeys([*self.unprobed, *unprobed]))
        sizes = (self._size_of("updates"), self._size_of("streams") + env_steps_so_far(self.folder))
        if sizes != self._sizes:
            self._last_event = now
        if sizes[0] != self._sizes[0]:
            self._last_update = now
        self._sizes = sizes
        if self._budget_seen_at is None and self.reached_budget():
            self._budget_seen_at = now
        if self._budget_seen_at and now - self._budget_seen_at > _SECONDS_AFTER_BUDGET:
            self._end(0)
        elif self.inputs.catch_up() and (problem := self._early_fault(now)):
            self.stop(problem)
        elif now - self._last_event > timeout_seconds:
            ranks = failures.hung_ranks(self.folder, pid)
            self._hung(f"hung{ranks}: no environment or optimizer step for {timeout_seconds:g} s")
        elif now - self._last_update > (limit := timeout_seconds * TIMEOUTS_WITHOUT_UPDATE):
            self._hung(f"hung: no optimizer step for {limit:g} s")

    def _early_fault(self, now: float) -> Problem | None:
        is_young = now - self._started_at < _SECONDS_WORTH_STOPPING_IN
        edits = edited_code(self.spec.code, self.inputs) if is_young else iter(())
        return failures.refused_write(self.inputs) or next(edits, None)

    def _hung(self, what: str) -> None:
        self.stop(Problem(what, "If it is only slow, raise `--timeout`.", is_fault=False))

    def _size_of(self, topic: str) -> int:
        return sum(path.stat().st_size for path in self.folder.glob(f"{topic}-*"))

    def reached_budget(self) -> bool:
        return any(self.folder.glob(f"{BUDGET_MARKER}-*"))

    def excuse_waiting(self) -> None:
        """Restart the timeout, for a run that waits for another in a replay."""
        self._last_event = self._last_update = time.monotonic()

    def stop(self, problem: Problem | None = None) -> None:
        """End the command and all that it started."""
        if not self._done:
            self._done, self.problem = True, problem
            if self._process is not None:
                self._process.kill()
            self.inputs.catch_up()

    def keep_outputs(self, folder: Path, *, move: bool) -> None:
        """Put the files that it wrote, and that would go with it, into this folder."""
        for name, path in self.folders.outputs(self.inputs.written).items():
            if path.is_relative_to(self.folders.root):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (shutil.move if move else shutil.copy2)(path, folder / name)

    def keep_links(self, folder: Path) -> None:
        """As `keep_outputs`, for the links that a hidden run made. They stay within the folder."""
        assert isinstance(self.folders, HiddenFolders)
        for name, link in self.folders.links().items():
            if (target := link.readlink()).is_relative_to(self.folders.root):
                target = Path(os.path.relpath(target, link.parent))
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(target)

    def packed_inputs(self) -> bytes:
        """The record for `inputs_hold`."""
        return self.inputs.pack(self.folders.lasting(self.inputs.written), self.spec.out)

    def output(self, most_bytes: int = _OUTPUT_TAIL_BYTES) -> str:
        """The end of what the run printed, as it would read without rlharness around it."""
        tail = b""
        for path in (*sorted(self.folder.glob(f"{PRINTED_FILE}-*")), self.folder / OUTPUT_FILE):
            with path.open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - most_bytes, 0))
                tail = (tail + file.read())[-most_bytes:]
        text = _OWN_FRAME.sub("", tail.decode(errors="replace"))
        return text.replace(f"{self.folders.tree}/", "").strip()


class _Running(Protocol):
    def finished(self) -> bool: ...


R = TypeVar("R", bound=_Running)


def wait_for(
    runs: Iterable[R], at_once: float = math.inf, meanwhile: Callable[[list[R]], object] = len
) -> list[R]:
    """Wait until all have ended. The next is taken, and so may be started, when there is room.

    `meanwhile` gets those that have been taken so far, again and again, and may raise.
    """
    taken, waiting = list[R](), iter(runs)
    while True:
        busy = sum(not run.finished() for run in taken)
        meanwhile(taken)
        if busy < at_once and (run := next(waiting, None)):
            taken.append(run)
        elif busy:
            time.sleep(POLL_SECONDS)
        else:
            return taken
