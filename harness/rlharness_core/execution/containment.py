"""What this system offers to keep a hidden run's writes to itself."""

import functools
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from rlharness_core.execution.bootstrap import own_command
from rlharness_core.execution.sandbox.plan import Plan, is_within
from rlharness_core.execution.watchdog import scratch_folder
from rlharness_core.records.errors import UsageError

NO_MOUNTS_VARIABLE, NO_SECCOMP_VARIABLE = "RLHARNESS_NO_MOUNTS", "RLHARNESS_NO_SECCOMP"
"""Set them where a view or a supervisor works, but is not wanted."""
UNCONTAINED_VARIABLE = "RLHARNESS_UNCONTAINED"
_OF_THE_KERNEL = ("/proc", "/sys", "/dev", "/run")
_MOST_FOLDERS_BESIDE_A_MOUNT = 200
"""Each costs a mount in each run. Among more, the writes are refused and not redirected."""
_TRIAL_SECONDS = 20
"""A network disk that does not answer must not hold up a check for ever."""


class Containment(NamedTuple):
    viewed: tuple[str, ...]
    """The folders of which each run has a copy-on-write view."""
    supervised: bool

    def covers(self, path: Path) -> bool:
        return is_within(os.path.realpath(path), self.viewed)


def wants_supervisor() -> bool:
    return sys.platform == "linux" and not os.environ.get(NO_SECCOMP_VARIABLE)


def containment() -> Containment:
    """Raises `UsageError` where a hidden run could change the user's files."""
    may_mount = sys.platform == "linux" and not os.environ.get(NO_MOUNTS_VARIABLE)
    found = _tried(tuple(_viewable_folders()) if may_mount else (), wants_supervisor())
    if not (found.viewed or found.supervised or os.environ.get(UNCONTAINED_VARIABLE)):
        raise UsageError(
            "this system cannot keep a run from changing your files; use Linux 5.5 or later, or "
            f"set {UNCONTAINED_VARIABLE}=1 if the trainer writes nowhere but under {{out}}"
        )
    return found


def sandbox_command(function: str, plan: Plan, *command: str) -> list[str]:
    """Calls a function of `sandbox.entering` in an interpreter that loads nothing else."""
    python, *words = own_command(None, f"execution.sandbox.entering:{function}", json.dumps(plan))
    return [python, "-I", "-S", *words, *command]


def layers_in(changes: Path, work: Path, folders: Sequence[str]) -> list[list[str]]:
    """The `layers` of a plan, with their folders made. A change to `/a` goes to `changes/a`."""
    layers = [[f, f"{changes}{f}", str(work / str(number))] for number, f in enumerate(folders)]
    for _, *made in layers:
        for folder in made:
            Path(folder).mkdir(parents=True, exist_ok=True)
    return layers


@functools.cache
def _tried(folders: tuple[str, ...], supervised: bool) -> Containment:
    if folders or supervised:
        with scratch_folder() as scratch:
            layers = layers_in(scratch / "changes", scratch / "work", folders)
            plan = Plan(str(scratch), supervised, own=[str(scratch)], layers=layers)
            try:
                trial = subprocess.run(
                    sandbox_command("try_out", plan), capture_output=True, timeout=_TRIAL_SECONDS
                )
                viewed, is_supervised = json.loads(trial.stdout)
            except (subprocess.TimeoutExpired, ValueError):
                return _tried((), supervised) if folders else Containment((), False)
            return Containment(tuple(viewed), is_supervised)
    return Containment((), False)


def _viewable_folders() -> Iterator[str]:
    """The outermost folders that hold no mount, since a view would hide what is mounted in it."""
    mounts = {mount.mountpoint: mount for mount in psutil.disk_partitions(all=True)}
    holders = {str(folder) for point in mounts for folder in Path(point).parents} | {"/"}
    pending = ["/"]
    for folder in pending:  # The list grows as it is walked.
        mount = mounts.get(folder)
        is_unfit = mount and (mount.fstype == "autofs" or "ro" in mount.opts.split(","))
        if folder in _OF_THE_KERNEL:
            continue
        if folder in holders:
            _, names, _ = next(os.walk(folder), ("", [], []))
            inner = [str(path) for name in names if not (path := Path(folder, name)).is_symlink()]
            is_crowded = len(inner) > _MOST_FOLDERS_BESIDE_A_MOUNT
            pending += sorted(f for f in inner if f in holders or f in mounts or not is_crowded)
        elif not is_unfit:
            yield folder
