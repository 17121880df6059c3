"""Read the files that the probe wrote during one run."""

import heapq
import json
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from rlharness_core.probe.wire.records import RECORD_TYPES

_BLOCK_BYTES = 1 << 16


class Entry(NamedTuple):
    timestamp_ns: int
    """A reading of the monotonic clock, which a run's processes share."""
    pid: int
    record: Any
    """One of the named tuples of `probe.records`."""


def read_topic(
    folder: Path, topic: str, positions: dict[Path, int] | None = None
) -> Iterator[Entry]:
    """A topic's records from all processes, in order of time.

    `positions` says how far each file has been read before, and is kept up to date.
    """
    paths = sorted(folder.glob(f"{topic}-*.jsonl"))
    files = (_read_file(path, {} if positions is None else positions) for path in paths)
    return heapq.merge(*files, key=lambda entry: entry.timestamp_ns)


def _read_file(path: Path, positions: dict[Path, int]) -> Iterator[Entry]:
    pid = int(path.name.split("-")[1])
    while True:
        # Opened anew for each block: a run may have had more processes than we can open files.
        with path.open("rb") as file:
            file.seek(positions.get(path, 0))
            # A line may not be whole yet, or a kill may have cut it.
            lines = list(takewhile(lambda line: line.endswith(b"\n"), file.readlines(_BLOCK_BYTES)))
        if not lines:
            return
        positions[path] = positions.get(path, 0) + sum(map(len, lines))
        for kind, timestamp_ns, *fields in json.loads(b"[" + b",".join(lines) + b"]"):
            yield Entry(timestamp_ns, pid, RECORD_TYPES[kind](*fields))
