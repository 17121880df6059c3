"""Read the files that the probe wrote during one run."""

import heapq
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rlharness_core.probe.records import RECORD_TYPES

_BLOCK_BYTES = 1 << 16


class Entry(NamedTuple):
    timestamp_ns: int
    """A reading of the monotonic clock, which a run's processes share."""
    pid: int
    record: Any
    """One of the named tuples of `probe.records`."""


def read_topic(folder: Path, topic: str) -> Iterator[Entry]:
    """A topic's records from all processes, in order of time."""
    files = map(_read_file, sorted(folder.glob(f"{topic}-*.jsonl")))
    return heapq.merge(*files, key=lambda entry: entry.timestamp_ns)


def _read_file(path: Path) -> Iterator[Entry]:
    pid, position = int(path.name.split("-")[1]), 0
    while True:
        # Opened anew for each block: a run may have had more processes than we can open files.
        with path.open("rb") as file:
            file.seek(position)
            lines = file.readlines(_BLOCK_BYTES)
            position = file.tell()
        if not lines:
            return
        whole = b",".join(line for line in lines if line.endswith(b"\n"))  # A kill may cut one.
        for kind, timestamp_ns, *fields in json.loads(b"[" + whole + b"]"):
            record = RECORD_TYPES[kind](*fields)
            yield Entry(timestamp_ns, pid, record)
