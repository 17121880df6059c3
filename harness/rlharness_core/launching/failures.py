"""Find out which process of a run crashed, hung or escaped the probe."""

import contextlib
import os
import re
import time
from pathlib import Path

import psutil

from rlharness_core.launching.trace_files import read_topic
from rlharness_core.probe import records
from rlharness_core.probe.crashes import STACK_FILE, STACK_SIGNAL
from rlharness_core.records.text import listed

_WAITING_FOR_RANKS = re.compile(r"/torch/(distributed|autograd|nn/parallel)/|/probe/")
_ROOT_CAUSE = re.compile(r"Root Cause.*?\brank\s*: (\d+)", re.DOTALL)
_SECONDS_FOR_STACKS = 0.3


def crashed_rank(folder: Path, output: str) -> str:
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


def unprobed_processes(folder: Path, root_pid: int) -> dict[int, str]:
    """The command lines of the run's processes that have loaded torch without the probe."""
    probed = {int(path.name.split("-")[1]) for path in folder.glob(f"{records.PROCESS}-*")}
    found = {}
    for process in _descendants(root_pid):
        with contextlib.suppress(OSError, psutil.Error):
            maps = Path(f"/proc/{process.pid}/maps")
            if process.pid not in probed and b"libtorch_python" in maps.read_bytes():
                found[process.pid] = " ".join(process.cmdline())
    return found


def _descendants(pid: int) -> list[psutil.Process]:
    try:
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    except psutil.Error:
        return []
