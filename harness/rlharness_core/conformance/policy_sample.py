"""A fixed set of observations, on which the actions of two policies can be compared."""

import copy
from typing import Any

import gymnasium
import numpy as np

from rlharness_core.experiments.protocol import Policy
from rlharness_core.experiments.validation import close, make_env


class PolicySample:
    """The observations of random play in the environment that a trainer is evaluated in."""

    def __init__(self, trainer_class: Any, config: Any, observations: int) -> None:
        env = make_env(trainer_class, config)
        try:
            self._action_space = env.action_space
            self._action_space.seed(0)
            self._observations = [copy.deepcopy(env.reset(seed=0)[0])]
            while len(self._observations) < observations:
                observation, _, terminated, truncated, _ = env.step(self._action_space.sample())
                if terminated or truncated:
                    observation, _ = env.reset()
                self._observations.append(copy.deepcopy(observation))
        finally:
            close(env)

    def actions(self, policy: Policy) -> list[list[float]]:
        """Each action as a list of numbers. One that the environment cannot take is an error."""
        return [self._flat(policy(copy.deepcopy(each))) for each in self._observations]

    def _flat(self, action: Any) -> list[float]:
        space = self._action_space
        if isinstance(space, gymnasium.spaces.Box):
            # Bounds and type are left alone: environments clip and cast what they get.
            fits = np.shape(action) == space.shape and np.isfinite(np.asarray(action)).all()
        else:
            fits = space.contains(action)
        if not fits:
            raise ValueError(f"the policy's action {action!r} is not in {space}")
        flat: list[float] = np.asarray(gymnasium.spaces.flatten(space, action)).tolist()
        return flat
