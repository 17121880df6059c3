"""The cores and memory that this process may really use, and how seeds are packed into them."""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import psutil

MAX_GROUP_SEEDS = 32
"""Beyond this, stacking gains little, and a crash or a slow seed holds up more."""
USABLE_MEMORY = 0.8
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")

T = TypeVar("T")


class Capacity(NamedTuple):
    slots: int
    """How many jobs can run at once."""
    memory_bytes: int
    """For all of them together."""


def local_capacity(jobs: int | None = None) -> Capacity:
    """This machine's, within the limits of an affinity mask, a container or a batch system."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    slots, memory_bytes = cores or 1, psutil.virtual_memory().available
    for folder in _control_groups():
        quota = _numbers(folder, "cpu.max") or _numbers(
            folder, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        )
        if len(quota) == 2:
            slots = min(slots, math.ceil(quota[0] / quota[1]))
        for limit in _numbers(folder, "memory.max") or _numbers(folder, "memory.limit_in_bytes"):
            memory_bytes = min(memory_bytes, limit - _resident_bytes(folder))
    return Capacity(jobs or slots, int(max(memory_bytes, 0) * USABLE_MEMORY))


def _control_groups() -> Iterator[Path]:
    """The folders of this process's control groups and of their parents, in version 1 or 2."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        yield from (CGROUPS / controllers / level for level in (own, *own.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """The numbers in these files, or none where one is missing or says "no limit"."""
    try:
        words = [word for name in names for word in (folder / name).read_text().split()]
    except OSError:
        return []
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


def _resident_bytes(folder: Path) -> int:
    """What the group holds that cannot be reclaimed: its usage less the page cache."""
    listing = folder / "memory.stat"
    lines = listing.read_text().splitlines() if listing.exists() else []
    counts = dict(line.split() for line in lines)
    return int(counts.get("anon", counts.get("total_rss", 0)))


def group_count(seeds: int, capacity: Capacity, worker_bytes: int, seed_bytes: int) -> int:
    """Into how many groups to split seeds that can be stacked.

    As few as memory and `MAX_GROUP_SEEDS` allow. Where they take several turns on the workers,
    enough more that the last turn leaves no worker idle.
    """
    seed_bytes = max(seed_bytes, 1)
    workers = max(1, min(capacity.slots, capacity.memory_bytes // (worker_bytes + seed_bytes)))
    fitting = (capacity.memory_bytes // workers - worker_bytes) // seed_bytes
    groups = math.ceil(seeds / max(1, min(fitting, MAX_GROUP_SEEDS)))
    return min(seeds, math.ceil(groups / workers) * workers) if groups > 1 else groups


def split_evenly(items: Sequence[T], parts: int) -> list[Sequence[T]]:
    """At most `parts` consecutive, non-empty pieces whose sizes differ by at most one."""
    parts = min(parts, len(items))
    return [items[len(items) * i // parts : len(items) * (i + 1) // parts] for i in range(parts)]
