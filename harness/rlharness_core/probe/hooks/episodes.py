"""Record episode returns only, for full-length runs of a command."""

import itertools
import math
import mmap
import os
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

from ..libraries.environments import current_call, in_evaluation
from ..wire.log import Log
from ..wire.records import STEP_COUNTER, AfterReset, EnvId, Episode
from ..wire.values import flatten


@dataclass(eq=False)
class OpenEpisodes:
    """The episodes under way in one environment, or in each slot of a vector."""

    stream: int
    returns: list[float]
    lengths: list[int]
    resetting: list[bool]
    """Whether a slot's next step only resets it, as under Gymnasium's next-step autoreset."""
    resets_on_next_step: bool
    is_vector: bool
    may_have_ended: bool = False
    """A wrapper has said so. That was a lost life, unless the game itself is reset."""
    was_reset: bool = True
    steps: int = 0
    info: Any = None
    """That of the last step."""
    counter: memoryview | None = None
    """The count of steps in this process's file for it."""


class EpisodeRecorder:
    """Records whole games, by the innermost environment's rewards and ends.

    A wrapper may clip or normalise the rewards, and may end an episode with each lost life.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._numbers = itertools.count()
        self._counted: weakref.WeakSet[OpenEpisodes] = weakref.WeakSet()
        os.register_at_fork(after_in_child=self._forget_counters)

    def new_stream(self, env: Any, width: int) -> OpenEpisodes:
        mode = getattr(env, "metadata", {}).get("autoreset_mode", "NEXT_STEP")
        next_step = hasattr(env, "single_action_space") and "NEXT" in str(mode).upper()
        # SuperSuit's vectors have a slot for each agent, and declare nothing but their number.
        is_vector = isinstance(getattr(env, "num_envs", None), Integral)
        width, number = int(env.num_envs) if is_vector else 1, next(self._numbers)
        if isinstance(env_id := getattr(getattr(env, "spec", None), "id", None), str):
            self._log.write(EnvId(number, env_id))
        return OpenEpisodes(
            number, [0.0] * width, [0] * width, [False] * width, next_step, is_vector
        )

    def reset(self, stream: OpenEpisodes, seed: Any, take_reset: Callable[[], Any]) -> Any:
        result, calls = _with_inner_calls(take_reset)
        self._follow(stream, calls or [(None, None)])  # It may have no `reset` of its own.
        stream.was_reset = True
        return result

    def step(self, stream: OpenEpisodes, action: Any, take_step: Callable[[Any], Any]) -> Any:
        if stream.was_reset:
            stream.was_reset = False
            self._log.write(AfterReset(stream.stream, in_evaluation(), stream.steps))
        result, calls = _with_inner_calls(take_step, action)
        if not _is_step(result):
            return result
        width, stream.info = len(stream.returns), result[4]
        # Nearly every step is such a one. The general way would cost a small task a tenth more.
        if not (stream.is_vector or stream.resetting[0]) and _is_uneventful(calls):
            stream.returns[0] += float(calls[0][1][1])
            stream.lengths[0] += 1
            stream.may_have_ended = False
            self._count(stream, 1)
            return result
        self._count(stream, width - sum(stream.resetting))
        for slot in range(width):
            stream.lengths[slot] += not stream.resetting[slot]
        self._follow(stream, calls)
        terminated, truncated = (_flags(flags, width) for flags in result[2:4])
        for slot, has_ended in enumerate(map(max, terminated, truncated)):
            stream.resetting[slot] = has_ended and stream.resets_on_next_step
            if truncated[slot] or (has_ended and stream.is_vector):
                self._close(stream, slot)
        stream.may_have_ended = terminated[0] and stream.lengths[0] > 0
        return result

    def _follow(self, stream: OpenEpisodes, calls: list[tuple[Any, Any]]) -> None:
        """Add up what happened beneath one step or reset. A wrapper may take several in one."""
        width = len(stream.returns)
        steps = [(env, result) for env, result in calls if _is_step(result)]
        # Of a reward with several parts, what counts is how the first wrapper weighs them.
        fitting = (env for env, result in steps if len(_numbers(result[1])) == width)
        paying = next(fitting, steps[0][0] if steps else None)
        has_ended = False
        for env, result in calls:
            if result is None:
                if has_ended or stream.may_have_ended:
                    self._close(stream, 0)
                stream.returns, stream.lengths = [0.0] * width, [0] * width
                stream.resetting, has_ended = [False] * width, False
            elif _is_step(result):
                if env is paying:
                    rewards = _numbers(result[1])
                    for at, reward in enumerate(rewards):  # Parts that nobody weighs are summed.
                        stream.returns[at * width // len(rewards)] += reward
                if env is steps[0][0] and not stream.is_vector:
                    has_ended |= _flags(result[2], 1)[0] or _flags(result[3], 1)[0]
        if has_ended:
            self._close(stream, 0)

    def _close(self, stream: OpenEpisodes, slot: int) -> None:
        if stream.lengths[slot]:
            success = _success(stream.info, slot)
            self._log.write(
                Episode(stream.stream, stream.returns[slot], stream.lengths[slot], success)
            )
        stream.returns[slot], stream.lengths[slot], stream.may_have_ended = 0.0, 0, False

    def _count(self, stream: OpenEpisodes, steps: int) -> None:
        """A worker process may be killed at any time, so the count is always on disk."""
        if stream.counter is None:
            path = f"{self._log.folder}/{STEP_COUNTER}-{os.getpid()}-{stream.stream}"
            with Path(path).open("w+b", buffering=0) as file:
                file.write(bytes(8))
                stream.counter = memoryview(mmap.mmap(file.fileno(), 8)).cast("Q")
            self._counted.add(stream)
        stream.counter[0] = stream.steps = stream.steps + steps

    def _forget_counters(self) -> None:
        for stream in self._counted:
            stream.counter = None


def _with_inner_calls(call: Callable[..., Any], *arguments: Any) -> tuple[Any, list[Any]]:
    calls: list[Any] = []
    current_call.inner_calls = calls
    try:
        return call(*arguments), calls
    finally:
        current_call.inner_calls = None


def _is_uneventful(calls: list[tuple[Any, Any]]) -> bool:
    """Whether the environment took one step for one number, and neither it nor a wrapper ended."""
    (core, inner), outer = calls[0], calls[-1][1]
    if not _is_step(inner) or not isinstance(inner[1], (float, int)):
        return False
    for env, result in calls[1:]:
        if env is core or result is None:
            return False
    return inner[2] is inner[3] is outer[2] is outer[3] is False


def _success(info: Any, slot: int) -> float:
    """A vector has a value for each slot, and marks the slots that gave one."""
    if not isinstance(info, Mapping) or "is_success" not in info:
        return math.nan
    values, given = _numbers(info["is_success"]), info.get("_is_success")
    return values[slot] if slot < len(values) and (given is None or given[slot]) else math.nan


def _is_step(result: Any) -> bool:
    return isinstance(result, tuple) and len(result) == 5


def _flags(value: Any, width: int) -> list[bool]:
    """One for each slot. The agents of a single environment have ended when all of them have."""
    if isinstance(value, Mapping) and "__all__" in value:
        value = value["__all__"]
    flags = [value] if type(value) is bool else list(map(bool, _numbers(value)))
    return flags if len(flags) == width else [bool(flags) and all(flags)] * width


def _numbers(value: Any) -> list[float]:
    return [value] if type(value) is float else list(memoryview(flatten(value).data).cast("d"))
