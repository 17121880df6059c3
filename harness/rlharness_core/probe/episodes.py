"""Record episode returns only, for full-length runs of a command."""

import itertools
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .environments import current_call, in_evaluation
from .log import Log
from .records import AfterReset, Episode
from .values import flatten

STEP_COUNTER = "steps"
"""Each environment keeps its count of steps in a file whose name starts with this."""


@dataclass
class OpenEpisodes:
    """The episodes under way in one environment, or in each slot of a vector."""

    stream: int
    returns: list[float]
    lengths: list[int]
    resetting: list[bool]
    """Whether a slot's next step only resets it, as under Gymnasium's next-step autoreset."""
    resets_on_next_step: bool
    was_reset: bool = True
    steps: int = 0
    counter: tuple[int, int] = (0, -1)
    """The process that opened the file with the count of steps, and its descriptor."""


class EpisodeRecorder:
    """Sums the innermost environment's rewards, because a wrapper may clip or normalise them."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._numbers = itertools.count()

    def new_stream(self, env: Any, width: int) -> OpenEpisodes:
        mode = getattr(env, "metadata", {}).get("autoreset_mode", "NEXT_STEP")
        next_step = hasattr(env, "single_action_space") and "NEXT" in str(mode).upper()
        number = next(self._numbers)
        return OpenEpisodes(number, [0.0] * width, [0] * width, [False] * width, next_step)

    def reset(self, stream: OpenEpisodes, seed: Any, observation: Any) -> None:
        width = len(stream.returns)
        stream.returns, stream.lengths = [0.0] * width, [0] * width
        stream.resetting, stream.was_reset = [False] * width, True

    def step(self, stream: OpenEpisodes, action: Any, take_step: Callable[[Any], Any]) -> Any:
        if stream.was_reset:
            stream.was_reset = False
            self._log.write(AfterReset(stream.stream, in_evaluation(), stream.steps))
        raw_rewards: list[Any] = []
        current_call.raw_rewards = raw_rewards
        result = take_step(action)
        current_call.raw_rewards = None
        if not isinstance(result, tuple) or len(result) != 5:
            return result
        width = len(stream.returns)
        for rewards in map(_numbers, raw_rewards or [result[1]]):
            for slot, reward in enumerate(rewards[:width]):
                stream.returns[slot] += reward
        self._count(stream, width - sum(stream.resetting))
        for slot, flags in enumerate(zip(_numbers(result[2]), _numbers(result[3]), strict=True)):
            stream.lengths[slot] += not stream.resetting[slot]
            stream.resetting[slot] = any(flags) and stream.resets_on_next_step
            if any(flags):
                self._log.write(Episode(stream.stream, stream.returns[slot], stream.lengths[slot]))
                stream.returns[slot], stream.lengths[slot] = 0.0, 0
        return result

    def _count(self, stream: OpenEpisodes, steps: int) -> None:
        """A worker process may be killed at any time, so the count is always on disk."""
        if stream.counter[0] != os.getpid():
            path = f"{self._log.folder}/{STEP_COUNTER}-{os.getpid()}-{stream.stream}"
            stream.counter = (os.getpid(), os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
            weakref.finalize(stream, os.close, stream.counter[1]).atexit = False
        stream.steps += steps
        os.pwrite(stream.counter[1], stream.steps.to_bytes(8, "little"), 0)


def _numbers(value: Any) -> list[float]:
    return list(memoryview(flatten(value).data).cast("d"))
