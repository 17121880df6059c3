"""Find out which process of a run crashed, hung, escaped the probe or was refused a write."""

import contextlib
import os
import re
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from rlharness_core.execution import fork_server
from rlharness_core.execution.inputs import Inputs
from rlharness_core.execution.trace_files import read_topic
from rlharness_core.probe.wire import records
from rlharness_core.probe.wire.records import STACK_FILE, STACK_SIGNAL
from rlharness_core.records.text import listed

_FORKED_WITHOUT_EXEC = 0x40
"""Linux's PF_FORKNOEXEC."""
_WAITING_FOR_RANKS = re.compile(r"/torch/(distributed|autograd|nn/parallel)/|/probe/")
_ROOT_CAUSE = re.compile(r"Root Cause.*?\brank\s*: (\d+)", re.DOTALL)
_SECONDS_FOR_STACKS = 0.3


class Problem(NamedTuple):
    what: str
    """What the run did, such as `crashed with exit code 1`."""
    advice: str = ""
    is_fault: bool = True
    """Whether it did what no run may, so that nothing of it counts. Otherwise it only failed."""

    def sentence(self, subject: str) -> str:
        return f"{subject} {self.what}. {self.advice}"


def refused_write(inputs: Inputs) -> Problem | None:
    return next((_refusal(each.path) for each in inputs.refused if not each.is_routine), None)


def routine_refusal(inputs: Inputs, output: str) -> Problem | None:
    """For a run that failed: a write that programs usually do without, if it seems to be why."""
    is_why = re.search(r"(?i)permission|read-?only|unable to open", output)
    return _refusal(inputs.refused[-1].path) if inputs.refused and is_why else None


def _refusal(path: str) -> Problem:
    return Problem(
        f"tried to change {path}, which lies outside of its own folders and {{out}}",
        "That was refused, and nothing has changed. Have the trainer write under {out}.",
    )


def crash(folder: Path, exit_code: int, inputs: Inputs, output: str) -> Problem | None:
    """How a command that has ended failed, also where a pipe or a launcher hides that."""
    if exit_code:
        reason = f"signal {-exit_code}" if exit_code < 0 else f"exit code {exit_code}"
        return Problem(f"crashed with {reason}{_crashed_rank(folder, output)}", is_fault=False)
    entries = list(read_topic(folder, records.PROCESS))
    started = [
        e.pid for e in entries if isinstance(e.record, records.Started) and e.record.is_outermost
    ]
    # Where nothing stepped an optimizer, the last script is taken for the trainer.
    trainers = _pids_in(folder, records.UPDATES) or set(started[-1:])
    crashes = (e.record for e in entries if isinstance(e.record, records.Crashed))
    reasons = [each.reason for each in crashes if each.pid in trainers]
    for pid in sorted(trainers) if inputs.is_whole else ():
        if inputs.exit_codes.get(pid):
            reasons.append(f"exit code {inputs.exit_codes[pid]}")
        elif pid in started and pid not in inputs.exit_codes:  # A parent may end its workers.
            reasons.append("a signal")
    problems = (
        Problem(f"crashed ({why}), but gave exit code 0", is_fault=False) for why in reasons
    )
    return next(problems, None)


def _pids_in(folder: Path, topic: str) -> set[int]:
    return {int(path.name.split("-")[1]) for path in folder.glob(f"{topic}-*.jsonl")}


def _crashed_rank(folder: Path, output: str) -> str:
    """For example ` on rank 1`, or nothing. The others fail only because the first one has."""
    ranks = {}
    # A rank that a signal ended has recorded nothing, but torchrun names it.
    by_signal = _ROOT_CAUSE.search(output) if re.search(r"Signal (?!15)\d+", output) else None
    for _, pid, record in read_topic(folder, records.PROCESS):
        if isinstance(record, records.Started):
            ranks[pid] = record.rank
        elif isinstance(record, records.Crashed) and ranks.get(record.pid) and not by_signal:
            return f" on rank {ranks[record.pid]} ({record.reason})"
    named = _ROOT_CAUSE.search(output)
    return f" on rank {named[1]}" if named else ""


def hung_ranks(folder: Path, root_pid: int) -> str:
    """For example ` on rank 1 (train.py:80)`: the ranks that are not just waiting for others."""
    own = {process.pid for process in _descendants(root_pid)}
    files = [f for f in sorted(folder.glob(f"{STACK_FILE}-*")) if int(f.name.split("-")[2]) in own]
    for file in files:
        with contextlib.suppress(OSError):
            os.kill(int(file.name.split("-")[2]), STACK_SIGNAL)
    time.sleep(_SECONDS_FOR_STACKS if files else 0)
    stuck: dict[str, str] = {}
    for file in files:
        top = re.search(r'File "(.*)", line (\d+)', file.read_text(errors="replace"))
        if top and not _WAITING_FOR_RANKS.search(top[1]):
            rank = file.name.split("-")[1]
            stuck.setdefault(rank, f"{rank} ({Path(top[1]).name}:{top[2]})")
    return f" on rank {listed(stuck.values())}" if stuck else ""


def unprobed_processes(folder: Path, root_pid: int) -> list[str]:
    """The command lines of the run's processes that have loaded torch without the probe.

    A fork has torch before it has announced itself, so its parent answers for it. That is the fork
    server, which starts the probe in every child, or a process of the run.
    """
    with_torch = []
    for process in _descendants(root_pid):
        with contextlib.suppress(OSError, psutil.Error):
            # In this order, since a fork may start its own program at any moment.
            parent = process.ppid() if _is_fork(process.pid) else None
            words = process.cmdline()
            has_torch = b"libtorch_python" in Path(f"/proc/{process.pid}/maps").read_bytes()
            if has_torch and fork_server.__file__ not in words:
                with_torch.append(({process.pid, parent}, " ".join(words)))
    probed = _pids_in(folder, records.PROCESS)
    return [command for pids, command in with_torch if probed.isdisjoint(pids)]


def _is_fork(pid: int) -> bool:
    flags = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[6]
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


def _descendants(pid: int) -> list[psutil.Process]:
    try:
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    except psutil.Error:
        return []
