"""Save and restore an environment in mid-episode, by playing the episode again.

Pickling cannot do this: Box2D refuses, and a pickled MuJoCo environment drifts. But an episode is
a function of the random stream before its reset and of the actions since.
"""

import hashlib
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from rlharness_trainers.envs.making import Env, users_layers
from rlharness_trainers.streams import restore_stream, stream_state

_NUMERIC = (bool, int, float, np.number, np.bool_, np.ndarray)


class Restorable(gym.Wrapper[Any, Any, Any, Any]):
    """Remembers how the current episode came about."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.observation: Any = None
        self._reset_seed: int | None = None
        self._stream_before_reset = ""
        self._actions: list[Any] = []
        self._episode_return = 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._reset_seed = seed
        self._stream_before_reset = stream_state(self.np_random) if seed is None else ""
        self._actions = []
        self._episode_return = 0.0
        self.observation, info = self.env.reset(seed=seed, options=options)
        return self.observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        # Copied, because some environments scale their action in place.
        self._actions.append(action.copy() if isinstance(action, np.ndarray) else action)
        result = self.env.step(action)
        self.observation = result[0]
        self._episode_return += float(result[1])
        return result

    def snapshot(self) -> dict[str, Any]:
        """What `restore` needs, as text and arrays."""
        return {
            "reset_seed": "" if self._reset_seed is None else str(self._reset_seed),
            "stream": self._stream_before_reset,
            "actions": np.array(self._actions),
            "digest": self._digest(),
        }

    def restore(self, snapshot: dict[str, Any]) -> bool:
        """Play the saved episode again, up to `observation`. True if that restored it exactly.

        It does not where the environment or a wrapper carries state from one episode to the next.
        """
        if snapshot["reset_seed"]:
            self.reset(seed=int(snapshot["reset_seed"]))
        else:
            restore_stream(self.np_random, snapshot["stream"])
            self.reset()
        ended = False
        for action in np.asarray(snapshot["actions"]):
            _, _, terminated, truncated, _ = self.step(action)
            if ended := terminated or truncated:
                break
        exact: bool = self._digest() == snapshot["digest"]
        if ended and not exact:
            self.reset()
        return exact

    def _digest(self) -> str:
        """A digest of what the episode has shown, and of the numbers that users' classes hold."""
        values: list[Any] = [
            gym.spaces.flatten(self.observation_space, self.observation),
            self._episode_return,
            len(self._actions),
        ]
        for layer in users_layers(self.env):
            values += _numbers_held_by(layer)
        data = b"".join(np.asarray(value, dtype=np.float64).tobytes() for value in values)
        return hashlib.sha256(data).hexdigest()


def _numbers_held_by(layer: Env) -> list[Any]:
    return [
        value
        for name, value in sorted(vars(layer).items())
        if name != "_np_random_seed"
        and isinstance(value, _NUMERIC)
        and np.asarray(value).dtype.kind in "biuf"
    ]
