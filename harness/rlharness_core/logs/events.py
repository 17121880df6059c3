"""The scalars of a TensorBoard event file: all of them, not a sample.

A file is a series of records: length (8 bytes), its checksum (4), an Event, its checksum (4).
The framing is read here because TensorBoard's own reader takes a damaged record for the end of
the file, and without TensorFlow sums its checksums byte by byte in Python.
"""

import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto import event_pb2, types_pb2

from rlharness_core.logs.log import Log, Points, ReadOptions
from rlharness_core.records.errors import UsageError

_FLOAT_TYPES = (types_pb2.DT_FLOAT, types_pb2.DT_DOUBLE, types_pb2.DT_HALF)
_NUMBER_TYPES = (*_FLOAT_TYPES, types_pb2.DT_INT32, types_pb2.DT_INT64)


def read_events(path: Path, reading: ReadOptions) -> Log:
    """Read one file, whether PyTorch, tensorboardX or TensorFlow wrote it."""
    series: dict[str, list[tuple[int, float]]] = defaultdict(list)
    config: dict[str, Any] = {}
    started, resumed_at = 0.0, None
    for event in events_in(path, reading):
        started = started or event.wall_time
        if event.HasField("session_log") and event.session_log.status == event_pb2.SessionLog.START:
            resumed_at = event.step
        for value in event.summary.value:
            if (number := scalar_of(value)) is not None:
                series[value.tag].append((event.step, number))
            elif value.tag == "hyperparameters/text_summary" and value.tensor.string_val:
                config = _markdown_settings(value.tensor.string_val[0].decode(errors="replace"))
    metrics, spellings = {}, Counter(tag.lower() for tag in series)
    for tag, points in series.items():
        env_steps = np.array([env_step for env_step, _ in points], np.int64)
        values = np.array([value for _, value in points], np.float64)
        name = tag if spellings[tag.lower()] > 1 else tag.lower()
        metrics[name] = Points(env_steps, values, np.zeros_like(env_steps))
    seed = config.pop("seed", "")
    return Log(
        path,
        "tensorboard",
        metrics,
        env=config.get("env_id"),
        seed=int(seed) if seed.isdecimal() else None,
        config=config,
        started=started,
        resumed_at=resumed_at,
    )


def scalar_of(value: Any) -> float | None:
    """The number that one value of a summary holds, if it is one."""
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor, plugin = value.tensor, value.metadata.plugin_data.plugin_name
    if (
        tensor.dtype not in _NUMBER_TYPES
        or plugin not in ("", "scalars")
        or tensor.tensor_shape.dim
    ):
        return None
    if tensor.float_val:
        return float(tensor.float_val[0])
    from tensorboard.util.tensor_util import make_ndarray  # Slow to import, and seldom needed.

    return float(make_ndarray(tensor))


def _markdown_settings(table: str) -> dict[str, str]:
    """CleanRL logs its arguments as a table of `|name|value|` under two lines of heading."""
    rows = (line.strip("|").partition("|") for line in table.splitlines()[2:])
    return {name: value for name, _, value in rows}


def _checksum(data: bytes) -> bytes:
    """CRC-32C, rotated right by 15 bits and offset, as the format has it."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def events_in(path: Path, reading: ReadOptions) -> Iterator[Any]:
    size, offset = path.stat().st_size, 0
    with path.open("rb") as file:
        while offset < size:
            head = file.read(12)
            if len(head) == 12 and _checksum(head[:8]) != head[8:]:
                raise _damaged(path, offset)
            length = int.from_bytes(head[:8], "little")
            if offset + length + 16 > size:
                reading.note(path, "the last record is cut off: left out")
                return
            record = file.read(length)
            if _checksum(record) != file.read(4):
                raise _damaged(path, offset)
            try:
                yield event_pb2.Event.FromString(record)
            except DecodeError:
                raise _damaged(path, offset) from None
            offset += length + 16


def _damaged(path: Path, offset: int) -> UsageError:
    if not offset:
        return UsageError(f"{path}: not a TensorBoard event file; copy it again, or remove it")
    return UsageError(
        f"{path}: damaged at byte {offset:,}; copy it again, or keep what comes before with"
        f" `truncate -s {offset}`"
    )
