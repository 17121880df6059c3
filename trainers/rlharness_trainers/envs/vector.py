"""Many environments behind one `VectorEnv`: batched physics where we have it, else Gymnasium's.

Both kinds give flat float32 observations. They reset within the step that ends an episode, and
only then is there an `info["final_obs"]`: the rows of all environments before any reset.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from rlharness_trainers.arrays import Array, Flags
from rlharness_trainers.envs.dynamics import BY_ENTRY_POINT, Dynamics
from rlharness_trainers.envs.global_streams import make_seeded_env, with_own_global_streams
from rlharness_trainers.envs.making import Env, EnvConfig, layers
from rlharness_trainers.envs.observations import flatten_observations, observation_size
from rlharness_trainers.envs.restorable import Restorable
from rlharness_trainers.streams import restore_stream, stream_state

Transition = tuple[Array, Array, Flags, Flags, dict[str, Any]]


class Envs(VectorEnv[Array, Array, Array], ABC):
    """A vector environment whose members can be saved and restored one by one."""

    def __init__(self, example: Env, count: int) -> None:
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.num_envs = count
        self.time_limit = _time_limit(example)
        self.unflattened_space = example.observation_space
        size = observation_size(example.observation_space)
        self.single_observation_space = gym.spaces.Box(-np.inf, np.inf, (size,))
        self.single_action_space = example.action_space
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (count, size))
        self.action_space = batch_space(example.action_space, count)

    @abstractmethod
    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        """Start every environment, each from its own entry of the list `seed`."""

    @abstractmethod
    def snapshot(self, index: int) -> dict[str, Any]:
        """The state of one environment."""

    @abstractmethod
    def restore(self, index: int, snapshot: dict[str, Any]) -> tuple[Array, bool]:
        """Put one environment back. Returns its observation, and whether the state is exact."""


def make_envs(config: EnvConfig, seeds: Sequence[int], *, batched: bool = True) -> Envs:
    """One environment for each seed, batched if allowed and the task is a plain classic one."""
    first = make_seeded_env(config, seeds[0])
    spec = first.spec
    if batched and spec and not (spec.kwargs or spec.additional_wrappers or config.wrappers):
        dynamics = BY_ENTRY_POINT.get(str(spec.entry_point))
        if dynamics is not None:
            first.close()
            return BatchedEnvs(dynamics, first, len(seeds))
    return GymnasiumEnvs([first, *(make_seeded_env(config, seed) for seed in seeds[1:])])


class BatchedEnvs(Envs):
    """Classic control as array operations. Each environment keeps a random stream of its own."""

    def __init__(self, dynamics: Dynamics, example: Env, count: int) -> None:
        super().__init__(example, count)
        self._dynamics = dynamics

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        self._streams = [np.random.default_rng(one) for one in seed]
        starts = [self._dynamics.start(stream) for stream in self._streams]
        self._state = np.stack(starts, axis=1, dtype=np.float64)
        self._episode_steps = np.zeros(self.num_envs, dtype=np.int64)
        return self._dynamics.observe(self._state), {}

    def step(self, actions: Array) -> Transition:
        self._state, rewards, terminated = self._dynamics.advance(self._state, actions)
        self._episode_steps += 1
        truncated = self._episode_steps >= (self.time_limit or np.inf)
        observations = self._dynamics.observe(self._state)
        ended = terminated | truncated
        indices = ended.nonzero()[0].tolist()
        if not indices:
            return observations, rewards, terminated, truncated, {}
        for index in indices:
            self._state[:, index] = self._dynamics.start(self._streams[index])
            self._episode_steps[index] = 0
        info = {"final_obs": observations, "_final_obs": ended}
        return self._dynamics.observe(self._state), rewards, terminated, truncated, info

    def snapshot(self, index: int) -> dict[str, Any]:
        return {
            "state": self._state[:, index].copy(),
            "episode_steps": int(self._episode_steps[index]),
            "stream": stream_state(self._streams[index]),
        }

    def restore(self, index: int, snapshot: dict[str, Any]) -> tuple[Array, bool]:
        self._state[:, index] = snapshot["state"]
        self._episode_steps[index] = snapshot["episode_steps"]
        restore_stream(self._streams[index], snapshot["stream"])
        return self._dynamics.observe(self._state)[index], True


class GymnasiumEnvs(Envs):
    """Any environments, stepped in turn. Unlike `SyncVectorEnv` it spends nothing on infos."""

    def __init__(self, envs: Sequence[Env]) -> None:
        super().__init__(envs[0], len(envs))
        self._envs = [Restorable(with_own_global_streams(env)) for env in envs]

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        starts = [env.reset(seed=one)[0] for env, one in zip(self._envs, seed, strict=True)]
        return self._flatten(starts), {}

    def step(self, actions: Array) -> Transition:
        results = [env.step(action) for env, action in zip(self._envs, actions, strict=True)]
        columns = list(zip(*results, strict=True))
        observations = self._flatten(columns[0])
        rewards = np.array(columns[1], dtype=np.float64).reshape(self.num_envs)
        terminated, truncated = np.array(columns[2:4], dtype=bool)
        ended = terminated | truncated
        indices = ended.nonzero()[0].tolist()
        if not indices:
            return observations, rewards, terminated, truncated, {}
        info = {"final_obs": observations.copy(), "_final_obs": ended}
        observations[indices] = self._flatten([self._envs[index].reset()[0] for index in indices])
        return observations, rewards, terminated, truncated, info

    def snapshot(self, index: int) -> dict[str, Any]:
        return self._envs[index].snapshot()

    def restore(self, index: int, snapshot: dict[str, Any]) -> tuple[Array, bool]:
        exact = self._envs[index].restore(snapshot)
        return self._flatten([self._envs[index].observation])[0], exact

    def close_extras(self, **kwargs: Any) -> None:
        for env in self._envs:
            env.close()

    def _flatten(self, observations: Sequence[Any]) -> Array:
        return flatten_observations(self.unflattened_space, observations)


def _time_limit(env: Env) -> int | None:
    limits = [one for one in layers(env) if isinstance(one, gym.wrappers.TimeLimit)]
    return min((limit._max_episode_steps for limit in limits), default=None)
