"""The episodes that an audit has every environment play, and its interventions in them.

They ignore the actions. So an intervention leaves all other steps as they were, and each
observation tells from which step it comes.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

End = Literal["a time limit", "a termination", "a termination on the time limit"]
ENDS: tuple[End, ...] = get_args(End)
TIME_LIMIT, TERMINATION, BOTH = ENDS

EPISODE_STEPS = 6
GRID = 1024
"""Observations are odd multiples of 1/GRID, which even half precision holds exactly."""
KEY_COLUMNS = 4
RAISE = 1 / 32
"""Rewards stay small, since a Huber loss hides whatever happens to an error above 1."""


class Moment(NamedTuple):
    """An observation, and the reward for acting on it. An episode's last has no reward."""

    env: int
    episode: int
    step: int


@dataclass(frozen=True)
class Intervention:
    """What an audit does to a run. By default it only watches."""

    is_scripted: bool = False
    has_time_limits: bool = True
    isolates_samples: bool = False
    """Hold weights and normalisers still, and record the gradient of each sample."""
    amplifies: bool = False
    """Strengthen layers that start so faint that no observation would move a value."""
    raised: Sequence[Sequence[int]] = ()
    """The moments whose rewards are raised."""
    swapped: Sequence[int] = ()
    """The keys of the observations that are exchanged as they enter one of `networks`."""
    key_columns: int = KEY_COLUMNS
    networks: Sequence[float] = ()
    """Each is known by its first weights, which its target network has too."""
    falsified: Sequence[Sequence[int]] = ()
    """Environments, each with the episode from which on it gives other observations."""


def length_of(env: int, episode: int) -> int:
    """The first is shorter, so that ends fall neither together nor only at a rollout's end."""
    return EPISODE_STEPS if episode else 2 + env % 4


def turn_of(env: int, episode: int) -> int:
    return (env + episode) % len(ENDS)


def end_of(env: int, episode: int, has_time_limits: bool) -> End:
    return ENDS[turn_of(env, episode)] if has_time_limits else TERMINATION


def observation_at(moment: Moment, size: int) -> list[float]:
    noise = memoryview(hashlib.shake_128(b"%d %d %d" % moment).digest(2 * size)).cast("H")
    return [(2 * (each % GRID) + 1 - GRID) / GRID for each in noise]


def reward_at(moment: Moment) -> float:
    return observation_at(moment._replace(step=-1 - moment.step), 1)[0] / 4


def key_of(row: Sequence[float]) -> int:
    """A number with one digit for each of the first columns. A value off the grid gives 0."""
    key = 0
    for at in range(KEY_COLUMNS):
        scaled = row[at] * GRID if at < len(row) and abs(row[at]) < 1 else 0
        is_on_grid = abs(scaled - round(scaled)) < 0.01 and round(scaled) % 2
        key = 2 * GRID * key + (round(scaled) + GRID if is_on_grid else 0)
    return key


def leading(key: int, columns: int) -> int:
    """Of a short observation's key, without what follows it in a row, such as the action."""
    digits: int = (2 * GRID) ** (KEY_COLUMNS - columns)
    return key // digits
