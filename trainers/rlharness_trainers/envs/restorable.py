"""Save and restore an environment in mid-episode, by playing the episode again.

Pickling cannot do this: Box2D refuses, and a pickled MuJoCo environment drifts. But an episode is
a function of the random stream before its reset and of the actions since.
"""

import hashlib
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rlharness_trainers.envs.making import Env, layers, users_layers
from rlharness_trainers.streams import restore_stream, stream_state

_NUMERIC = (bool, int, float, np.number, np.bool_, np.ndarray)
_NORMALIZERS = (gym.wrappers.NormalizeObservation, gym.wrappers.NormalizeReward)
# Other layers, and the spec that a wrapper caches only once someone asks for it.
_NOT_HELPERS = (gym.Env, EnvSpec)
_KEEP_THEIR_WORLD = {"gymnasium.envs.box2d.bipedal_walker", "gymnasium.envs.box2d.car_racing"}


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
        _renew_box2d_world(self.unwrapped)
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
        """A digest of what the episode has shown, and of numbers that may outlive it."""
        values: list[Any] = [
            gym.spaces.flatten(self.observation_space, self.observation),
            self._episode_return,
            len(self._actions),
        ]
        normalizers = [one for one in layers(self.env) if isinstance(one, _NORMALIZERS)]
        for layer in users_layers(self.env) + normalizers:
            values += _numbers_held_by(layer)
        data = b"".join(np.asarray(value, dtype=np.float64).tobytes() for value in values)
        return hashlib.sha256(data).hexdigest()


def _renew_box2d_world(env: Any) -> None:
    """Do for the other Box2D tasks what LunarLander does by itself before each episode.

    A world that has been used resolves contacts in an order that depends on earlier episodes.
    """
    if any(base.__module__ in _KEEP_THEIR_WORLD for base in type(env).__mro__):
        env._destroy()
        env.world = type(env.world)(gravity=tuple(env.world.gravity))


def _numbers_held_by(holder: object, depth: int = 1) -> list[Any]:
    """Its numeric attributes, and those of the helper objects that it holds."""
    numbers = []
    for name, value in sorted(vars(holder).items()):
        if isinstance(value, _NUMERIC):
            if name != "_np_random_seed" and np.asarray(value).dtype.kind in "biuf":
                numbers.append(value)
        elif depth and hasattr(value, "__dict__") and not isinstance(value, _NOT_HELPERS):
            numbers += _numbers_held_by(value, depth - 1)
    return numbers
