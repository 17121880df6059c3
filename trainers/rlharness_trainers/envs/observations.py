"""Observations of any fixed-size space as flat vectors of float32."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray


def observation_size(space: gym.Space[Any]) -> int:
    """The length of a flat observation. Refuses a space that has none."""
    if not space.is_np_flattenable:
        raise ValueError(
            f"observations of {space} have no fixed size; add a wrapper that turns them into a Box"
        )
    return gym.spaces.flatdim(space)


def flatten_observations(space: gym.Space[Any], observations: Sequence[Any]) -> NDArray[np.float32]:
    """One row for each observation: discrete parts one-hot, a Dict's parts in the space's order."""
    if not isinstance(space, gym.spaces.Box):
        observations = [gym.spaces.flatten(space, observation) for observation in observations]
    return np.array(observations, dtype=np.float32).reshape(len(observations), -1)
