"""A frozen copy of the policy, to evaluate or to stay close to."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space

from rlharness_trainers.arrays import Array
from rlharness_trainers.envs.observations import flatten_observations
from rlharness_trainers.envs.vector import make_envs
from rlharness_trainers.ppo.actions import ActionHead
from rlharness_trainers.ppo.config import PPOConfig
from rlharness_trainers.ppo.network import Predictor
from rlharness_trainers.ppo.normalizers import RunningMoments

# Where an environment has no time limit, a greedy policy can walk in circles for ever.
_EPISODE_STEPS_WITHOUT_LIMIT = 10_000


@dataclass(frozen=True)
class FrozenPolicy:
    """Some seeds' actors, with the observation statistics that they were trained on."""

    actor: Predictor
    moments: RunningMoments | None
    head: ActionHead
    observation_space: Space[Any]

    def outputs(self, raw_observations: Array) -> Array:
        if self.moments is None:
            return self.actor.predict(raw_observations)
        return self.actor.predict(self.moments.standardize(raw_observations))

    def greedy_actions(self, raw_observations: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.head.for_env(self.head.greedy(self.outputs(raw_observations)))

    def __call__(self, observation: Any) -> Any:
        """The greedy action of a single seed, for an observation as the environment gives it."""
        rows = flatten_observations(self.observation_space, [observation])
        return self.greedy_actions(rows[None])[0]


def greedy_returns(
    policy: FrozenPolicy, config: PPOConfig, env_seeds: Sequence[list[int]]
) -> Array:
    """The return of one episode in a new environment for each of the `env_seeds` [S, episodes]."""
    seeds = [one for row in env_seeds for one in row]
    returns, running = np.zeros(len(seeds)), np.ones(len(seeds), dtype=bool)
    with closing(make_envs(config, seeds, batched=config.batched_env)) as envs:
        observations, _ = envs.reset(seed=seeds)
        for _ in range(envs.time_limit or _EPISODE_STEPS_WITHOUT_LIMIT):
            by_seed = observations.reshape(len(env_seeds), -1, observations.shape[-1])
            actions = policy.greedy_actions(by_seed)
            observations, rewards, terminated, truncated, _ = envs.step(actions)
            returns += np.where(running, rewards, 0)
            running &= ~(terminated | truncated)
            if not running.any():
                break
    return returns.reshape(len(env_seeds), -1)
