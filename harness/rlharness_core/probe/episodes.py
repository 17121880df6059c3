"""Record episode returns only, for full-length runs of a command."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .environments import current_call
from .log import Log
from .values import flatten


@dataclass
class Episodes:
    number: int
    returns: list[float]
    lengths: list[int]


class EpisodeRecorder:
    """Sums the innermost environment's rewards: a wrapper may clip or normalise them."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._numbers = itertools.count()

    def new_stream(self, width: int) -> Episodes:
        return Episodes(next(self._numbers), [0.0] * width, [0] * width)

    def reset(self, stream: Episodes, seed: Any, observation: Any) -> None:
        stream.returns, stream.lengths = [0.0] * len(stream.returns), [0] * len(stream.returns)

    def step(self, stream: Episodes, action: Any, take_step: Callable[[Any], Any]) -> Any:
        raw_rewards: list[Any] = []
        current_call.raw_rewards = raw_rewards
        result = take_step(action)
        current_call.raw_rewards = None
        if not isinstance(result, tuple) or len(result) != 5:
            return result
        width = len(stream.returns)
        for rewards in map(_numbers, raw_rewards or [result[1]]):
            for row, reward in enumerate(rewards[:width]):
                stream.returns[row] += reward
        for row, flags in enumerate(zip(_numbers(result[2]), _numbers(result[3]), strict=True)):
            stream.lengths[row] += 1
            if any(flags):
                self._log.write("episode", stream.number, stream.returns[row], stream.lengths[row])
                stream.returns[row], stream.lengths[row] = 0.0, 0
        return result


def _numbers(value: Any) -> list[float]:
    return list(memoryview(flatten(value)[0]).cast("d"))
