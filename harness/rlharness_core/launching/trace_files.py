"""Read the files that the probe wrote during one run."""

import heapq
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlharness_core.probe.options import TRACE_FORMAT
from rlharness_core.records.errors import UsageError


def records(folder: Path, topic: str) -> Iterator[tuple[int, str, str, list[Any]]]:
    """(moment, file, kind, fields) of a topic's records from all processes, in order of time."""

    def of_file(path: Path) -> Iterator[tuple[int, str, str, list[Any]]]:
        position = 0
        while True:
            # Opened anew for each block: a run may have had more processes than we can open files.
            with path.open("rb") as file:
                file.seek(position)
                lines = file.readlines(1 << 16)
                position = file.tell()
            if not lines:
                return
            whole = b",".join(line for line in lines if line.endswith(b"\n"))  # A kill may cut one.
            for kind, moment, *fields in json.loads(b"[" + whole + b"]"):
                if kind == "format" and fields[0] > TRACE_FORMAT:
                    raise UsageError(f"{path} is from a newer rlharness; upgrade to read it")
                yield moment, path.name, kind, fields

    files = map(of_file, sorted(folder.glob(f"{topic}-*.jsonl")))
    return heapq.merge(*files, key=lambda record: record[0])
