"""Record each environment's steps as a stream of events."""

import functools
import itertools
import os
import struct
import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..libraries.environments import current_call, has_action_box, in_evaluation
from ..wire.link import Link
from ..wire.log import Log
from ..wire.messages import EventValues, OwnAction, StreamIs
from ..wire.options import ProbeOptions
from ..wire.records import AfterReset, EpisodeEnds, Event, NewStream, NonFinite
from ..wire.signals import ENVIRONMENT_FIELDS
from ..wire.values import Flat, flatten, refill, slot_of
from .identity import process_name, rank

_NOTHING = Flat(b"", 0)
_FINAL_OBSERVATION = ("final_obs", "final_observation")
"""Its key in an `info` of Gymnasium 1, and of 0.29."""


@dataclass
class Stream:
    width: int = 1
    task: str = ""
    has_box: bool = False
    seed: str = "None"
    number: int = 0
    steps: int = 0
    first_disturbed: int | None = None
    pid: int | None = None
    reset: Flat = _NOTHING
    reported_non_finite: bool = False
    has_ended: bool = False
    slots: list["Stream"] = field(default_factory=list)
    """The streams that are recorded in place of this one, if it is a vector taken slot by slot."""


class StreamRecorder:
    """A reset counts only once a step follows it, so one that is thrown away changes nothing."""

    def __init__(self, log: Log, options: ProbeOptions, link: Link | None) -> None:
        assert options.tracing is not None
        self._log, self._options, self._tracing, self._link = log, options, options.tracing, link
        self._numbers, self._namesakes = itertools.count(), Counter[str]()

    def new_stream(self, env: Any, width: int) -> Stream:
        by_slot = self._tracing.by_slot and hasattr(env, "single_action_space")
        task = getattr(getattr(env, "spec", None), "id", type(env).__name__)
        has_box = has_action_box(env)
        slots = [Stream(1, task, has_box) for _ in range(width if by_slot else 0)]
        return Stream(width, task, has_box, slots=slots)

    def reset(self, stream: Stream, seed: Any, take_reset: Callable[[], Any]) -> Any:
        result = take_reset()
        self._was_reset(stream, seed, result[0] if isinstance(result, tuple) and result else result)
        return result

    def _was_reset(self, stream: Stream, seed: Any, observation: Any) -> None:
        seed = seed.tolist() if hasattr(seed, "tolist") else seed
        stream.reset = flatten(observation)
        if seed is not None:
            stream.seed = str(seed)
        for at, slot in enumerate(stream.slots):
            if slot.has_ended or seed is not None or not any(s.has_ended for s in stream.slots):
                own_seed = seed + at if isinstance(seed, int) else seed and seed[at]
                self._was_reset(slot, own_seed, slot_of(observation, at))

    def step(self, stream: Stream, action: Any, take_step: Callable[[Any], Any]) -> Any:
        if stream.slots:
            return self._step_by_slot(stream, action, take_step)
        own_action = flatten(action)
        forced = self._before_step(stream, own_action)
        if stream.first_disturbed is not None and stream.steps >= stream.first_disturbed:
            result = self._disturbed_step(stream, action, take_step)
        else:
            result = take_step(action if forced is None else refill(action, forced))
        stream.steps += 1
        if isinstance(result, tuple) and len(result) == 5:
            self._after_step(stream, own_action, *result[:4])
        return result

    def _disturbed_step(self, stream: Stream, action: Any, take_step: Callable[[Any], Any]) -> Any:
        """Each wrapper sees the false result, since one of them may be what sums the rewards."""
        current_call.alter = alter = functools.partial(
            _disturbed, stream.steps + 1, self._tracing.disturbs_upwards
        )
        try:
            return alter(take_step(action))
        finally:
            current_call.alter = None

    def _step_by_slot(self, stream: Stream, action: Any, take_step: Callable[[Any], Any]) -> Any:
        actions = [flatten(slot_of(action, at)) for at in range(stream.width)]
        forced = [self._before_step(*pair) for pair in zip(stream.slots, actions, strict=True)]
        if any(forced) and not isinstance(action, Mapping | tuple):
            parts = (data or own.data for data, own in zip(forced, actions, strict=True))
            action = refill(action, b"".join(parts))
        *values, info = result = take_step(action)
        for at, slot in enumerate(stream.slots):
            observation, *others = (slot_of(value, at) for value in values)
            # Under same-step autoreset the slot has been reset, and its last observation is aside.
            last = [info[k][at] for k in _FINAL_OBSERVATION if k in info and info[f"_{k}"][at]]
            self._after_step(slot, actions[at], last[0] if last else observation, *others)
            if last:
                self._was_reset(slot, None, observation)
        return result

    def _before_step(self, stream: Stream, action: Flat) -> bytes | None:
        """Returns the numbers that a replay puts in the action's place."""
        if stream.pid != os.getpid():
            self._announce(stream)
        if was_reset := stream.reset is not _NOTHING:
            self._log.write(AfterReset(stream.number, in_evaluation()))
        if self._link is None or not self._link.follows:
            return None
        forced: bytes | None = self._link.ask(OwnAction(stream.number, action, was_reset))
        return forced

    def _after_step(self, stream: Stream, action: Flat, *outcome: Any) -> None:
        observation, reward, terminated, truncated = map(flatten, outcome)
        termination = Flat(terminated.data + truncated.data, 0)
        fields = (stream.reset, action, observation, reward, termination)
        stream.reset = _NOTHING
        self._record(stream, fields)
        stream.has_ended = bool(termination.data.strip(b"\0"))
        if stream.has_ended:
            done, limited = (memoryview(flags.data).cast("d") for flags in (terminated, truncated))
            pairs = list(zip(done, limited, strict=False))
            time_limits = sum(bool(b and not a) for a, b in pairs)
            self._log.write(EpisodeEnds(stream.number, sum(map(any, pairs)), time_limits))
        if not stream.reported_non_finite:
            self._look_for_non_finite(stream, fields)

    def _announce(self, stream: Stream) -> None:
        stream.pid, stream.number = os.getpid(), next(self._numbers)
        name, process = f"{stream.width} x seed {stream.seed}", process_name(self._options)
        stage, continues = self._tracing.stage, self._tracing.updates_before is not None
        label = stream.task + (f" × {stream.width}" if stream.width > 1 else "")
        label += " without a seed" if stream.seed == "None" else f" with seed {stream.seed}"
        place = process, rank(), stage, continues
        self._log.write(NewStream(stream.number, name, stream.width, *place, label, stream.has_box))
        known_as = f"{name} {process}"
        stream.first_disturbed = self._tracing.disturbed.get(
            f"{known_as} #{self._namesakes[known_as]}"
        )
        self._namesakes[known_as] += 1
        if self._link is not None:
            self._link.tell(StreamIs(stream.number, name, process))

    def _record(self, stream: Stream, fields: tuple[Flat, ...]) -> None:
        digests = ",".join([str(zlib.crc32(data)) for data, _ in fields])
        self._log.write_encoded(Event, f"{stream.number},[{digests}]")
        if self._link is not None:
            self._link.tell(EventValues(stream.number, fields))

    def _look_for_non_finite(self, stream: Stream, fields: tuple[Flat, ...]) -> None:
        for declared, (data, bits) in zip(ENVIRONMENT_FIELDS, fields, strict=True):
            total = sum(struct.unpack_from(f"{min(len(data) // 8, 64)}d", data)) if bits else 0.0
            if total - total != 0:
                stream.reported_non_finite = True
                self._log.write(NonFinite(declared.signal))


def _disturbed(step: int, upwards: bool, result: Any) -> Any:
    """Upwards, each episode is the best so far, and ends at once. Otherwise each is the worst."""
    if not isinstance(result, tuple) or len(result) != 5:
        return result
    observation, reward, terminated, truncated, info = result
    reward = reward + (1e3 if upwards else -1e3) * step
    return observation, reward, terminated, truncated | upwards, info
