import queue
import threading

import pytest

from rlharness_core.running import capacity
from rlharness_core.running.capacity import Capacity, group_count, local_capacity, split_evenly
from rlharness_core.running.dispatch import Dispatcher, Task

PLENTY = 10**12


@pytest.mark.parametrize(
    ("seeds", "slots", "memory_bytes", "groups"),
    [
        (32, 2, PLENTY, 1),
        (33, 1, PLENTY, 2),
        (96, 2, PLENTY, 4),
        (320, 1, PLENTY, 10),
        (32, 2, 280, 8),  # Two workers of 100 leave room for 4 seeds of 10 each.
        (32, 8, 180, 4),  # Only one worker fits, with 8 seeds.
        (3, 2, 50, 3),
    ],
)
def test_groups_are_as_large_as_cores_and_memory_allow(seeds, slots, memory_bytes, groups):
    assert group_count(seeds, Capacity(slots, memory_bytes), 100, 10) == groups


def test_an_even_split_keeps_the_order():
    assert split_evenly([5, 1, 2, 9, 4], 2) == [[5, 1], [2, 9, 4]]
    assert split_evenly([5], 3) == [[5]]


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {
                "job/cpu.max": "50000 100000",
                "job/memory.max": "1100",
                "job/memory.stat": "anon 100\nfile 900",
                "job/step/cpu.max": "max 100000",
                "job/step/memory.max": "max",
            },
        ),
        (
            "3:cpu,cpuacct:/job\n2:memory:/job",
            {
                "cpu,cpuacct/job/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
                "memory/job/memory.limit_in_bytes": "1100",
                "memory/job/memory.stat": "total_rss 100",
            },
        ),
    ],
)
def test_a_containers_limits_count(tmp_path, monkeypatch, membership, files):
    for name, text in {"own": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(capacity, "CGROUPS", tmp_path)
    monkeypatch.setattr(capacity, "OWN_CGROUPS", tmp_path / "own")
    assert local_capacity() == Capacity(1, 800)
    assert local_capacity(jobs=3) == Capacity(3, 800)


class HeldWorkers:
    """Calls that last until they are let go."""

    def __init__(self, slots, memory_bytes):
        self.capacity = lambda: Capacity(slots, memory_bytes)
        self.started, self.go = queue.Queue(), threading.Event()

    def call(self, spec, call, on_event, stopping):
        self.started.put(call)
        self.go.wait()


def task(seeds, memory_bytes=0):
    def split(parts):
        return [task(part) for part in split_evenly(seeds, parts)]

    return Task(None, seeds, lambda *done: None, memory_bytes=memory_bytes, split=split)


@pytest.mark.parametrize(
    ("workers", "tasks", "at_once", "later"),
    [
        ((2, PLENTY), [task([0, 1, 2, 3])], [[0, 1], [2, 3]], 0),
        ((2, PLENTY), [task([0, 1]), task([2, 3]), task([4])], [[0, 1], [2, 3]], 1),
        ((2, 100), [task([0], 60), task([1], 60)], [[0]], 1),
        ((2, 100), [task([0], 500), task([1], 1)], [[0]], 1),
    ],
)
def test_tasks_fill_idle_slots_within_the_memory(workers, tasks, at_once, later):
    held = HeldWorkers(*workers)
    dispatcher = Dispatcher(held)
    dispatcher.add(*tasks)
    assert sorted(held.started.get(timeout=60) for _ in at_once) == at_once
    with pytest.raises(queue.Empty):
        held.started.get(timeout=0.1)
    held.go.set()
    dispatcher.wait()
    assert held.started.qsize() == later
