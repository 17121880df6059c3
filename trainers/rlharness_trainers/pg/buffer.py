"""The bounded buffer between the actors and the learner."""

from collections import deque
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from rlharness_trainers.pg.episodes import Episode


class Batch(NamedTuple):
    new: list[Episode]
    replayed: list[Episode]
    buffer_fill: float
    """The share of the buffer that was in use."""
    buffer_backlog: int
    """The new episodes that it held. At `max_episodes`, actors block."""


class EpisodeBuffer:
    """At most `max_episodes` episodes. Only one that has been trained on is ever evicted.

    It takes no lock and never waits: callers look at `has_room` and `has_new` first.
    """

    def __init__(self, max_episodes: int) -> None:
        self.max_episodes = max_episodes
        self._new: deque[Episode] = deque()
        self._seen: deque[Episode] = deque()

    def __len__(self) -> int:
        return len(self._new) + len(self._seen)

    def has_room(self) -> bool:
        return len(self._new) < self.max_episodes

    def has_new(self) -> bool:
        return bool(self._new)

    def new_env_steps(self) -> int:
        return sum(episode.env_steps for episode in self._new)

    def add(self, episode: Episode) -> None:
        if not self.has_room():
            raise RuntimeError("the buffer is full of episodes that have not been trained on")
        if len(self) >= self.max_episodes:
            self._seen.popleft()
        self._new.append(episode)

    def take(self, batch_episodes: int, random: np.random.Generator) -> Batch:
        """New episodes, oldest first, then seen ones, drawn uniformly without replacement."""
        if not self.has_new():
            raise RuntimeError("an update needs at least one new episode")
        backlog = len(self._new)
        new = [self._new.popleft() for _ in range(min(batch_episodes, backlog))]
        replay_count = min(batch_episodes - len(new), len(self._seen))
        drawn = random.choice(len(self._seen), replay_count, replace=False)
        replayed = [self._seen[index] for index in drawn]
        self._seen.extend(new)
        return Batch(new, replayed, len(self) / self.max_episodes, backlog)

    def state_dict(self) -> dict[str, Any]:
        return {"new": list(map(asdict, self._new)), "seen": list(map(asdict, self._seen))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._new = deque(Episode(**columns) for columns in state["new"])
        self._seen = deque(Episode(**columns) for columns in state["seen"])
