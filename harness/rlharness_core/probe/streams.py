"""Record each environment's steps, and each metric's values, as a stream of events."""

import itertools
import os
import struct
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .link import Link
from .log import Log
from .messages import EventValues, OwnAction, StreamIs
from .records import EpisodeEnds, Event, NewStream, NonFinite
from .signals import ENVIRONMENT_FIELDS
from .values import Flat, flatten, refill

_NOTHING = Flat(b"", 0)


@dataclass
class Stream:
    width: int = 1
    seed: str = "None"
    number: int = 0
    pid: int | None = None
    reset: Flat = _NOTHING
    reported_non_finite: bool = False


class StreamRecorder:
    """A reset counts only once a step follows it, so one that is thrown away changes nothing."""

    def __init__(self, log: Log, link: Link | None) -> None:
        self._log, self._link = log, link
        self._numbers = itertools.count()
        self._metrics: dict[str, Stream] = {}

    def new_stream(self, env: Any, width: int) -> Stream:
        return Stream(width)

    def reset(self, stream: Stream, seed: Any, observation: Any) -> None:
        stream.reset = flatten(observation)
        if seed is not None:
            stream.seed = str(seed.tolist() if hasattr(seed, "tolist") else seed)

    def step(self, stream: Stream, action: Any, take_step: Callable[[Any], Any]) -> Any:
        self._announce(stream, "environment", f"{stream.width} x seed {stream.seed}")
        own_action = flatten(action)
        if self._link is not None and self._link.follows:
            forced = self._link.ask(OwnAction(stream.number, own_action))
            if forced is not None:
                action = refill(action, forced)
        result = take_step(action)
        if not isinstance(result, tuple) or len(result) != 5:
            return result
        observation, reward, terminated, truncated, _ = result
        ends = flatten(terminated).data, flatten(truncated).data
        termination = Flat(ends[0] + ends[1], 0)
        fields = (stream.reset, own_action, flatten(observation), flatten(reward), termination)
        stream.reset = _NOTHING
        self._record(stream, fields)
        if termination.data.strip(b"\0"):
            done, limited = (memoryview(flags).cast("d") for flags in ends)
            pairs = list(zip(done, limited, strict=False))
            time_limits = sum(bool(b and not a) for a, b in pairs)
            self._log.write(EpisodeEnds(stream.number, sum(map(any, pairs)), time_limits))
        if not stream.reported_non_finite:
            self._look_for_non_finite(stream, fields)
        return result

    def metrics(self, update_index: int, values: Mapping[str, float]) -> None:
        for name in sorted(values):
            stream = self._metrics.setdefault(name, Stream())
            self._announce(stream, "metric", name)
            self._record(stream, (flatten(update_index), flatten(values[name])))

    def _announce(self, stream: Stream, kind: str, name: str) -> None:
        if stream.pid != os.getpid():
            stream.pid, stream.number = os.getpid(), next(self._numbers)
            self._log.write(NewStream(stream.number, kind, name, stream.width))
            if self._link is not None:
                self._link.tell(StreamIs(stream.number, kind, name))

    def _record(self, stream: Stream, fields: tuple[Flat, ...]) -> None:
        digests = ",".join([str(zlib.crc32(data)) for data, _ in fields])
        self._log.write_encoded(Event, f"{stream.number},[{digests}]")
        if self._link is not None:
            self._link.tell(EventValues(stream.number, fields))

    def _look_for_non_finite(self, stream: Stream, fields: tuple[Flat, ...]) -> None:
        for field, (data, bits) in zip(ENVIRONMENT_FIELDS, fields, strict=True):
            total = sum(struct.unpack_from(f"{min(len(data) // 8, 64)}d", data)) if bits else 0.0
            if total - total != 0:
                stream.reported_non_finite = True
                self._log.write(NonFinite(field.signal))
