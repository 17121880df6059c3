"""Episodes: how one is played, and the frames that it leaves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlharness_trainers.envs.making import Env
from rlharness_trainers.envs.observations import flatten_observations

State = NDArray[np.float32]
"""An observation as a matrix of one row."""


class Choice(NamedTuple):
    """An action, log μ of it, and how many updates the weights that chose it had seen."""

    action: Any
    log_probability: float
    update_index: int


class Frame(NamedTuple):
    """A state, the reward since the previous action, and the choice; a closing frame has none."""

    state: State
    reward: float
    choice: Choice | None


@dataclass(frozen=True)
class Episode:
    """The T + 1 frames of an episode of T actions, column by column."""

    states: Tensor
    """s_0 … s_T."""
    actions: Tensor
    behaviour_log_probabilities: Tensor
    """log μ_0 … log μ_{T−1}."""
    rewards: Tensor
    """r_1 … r_T."""
    terminated: bool
    """False if a time limit ended it."""
    behaviour_update_index: float
    """The mean over its actions of `Choice.update_index`."""

    @classmethod
    def of(cls, frames: Sequence[Frame], terminated: bool) -> "Episode":
        choices = [frame.choice for frame in frames if frame.choice is not None]
        return cls(
            states=torch.from_numpy(np.concatenate([frame.state for frame in frames])),
            actions=torch.from_numpy(np.array([choice.action for choice in choices])),
            behaviour_log_probabilities=torch.tensor([c.log_probability for c in choices]),
            rewards=torch.tensor([frame.reward for frame in frames[1:]], dtype=torch.float64),
            terminated=terminated,
            behaviour_update_index=sum(choice.update_index for choice in choices) / len(choices),
        )

    @property
    def env_steps(self) -> int:
        return len(self.rewards)


def env_action(space: gymnasium.Space[Any], action: Any) -> Any:
    """What the environment gets. The frame keeps the unclipped action, which is the one μ is of."""
    if isinstance(space, gymnasium.spaces.Box):
        return np.clip(np.reshape(action, space.shape), space.low, space.high).astype(space.dtype)
    return action


def play_episode(env: Env, choose: Callable[[State], Choice], max_env_steps: int) -> Episode:
    """Reset `env` and play to the end. Reaching `max_env_steps` counts as a time limit."""
    observation_space, action_space = env.observation_space, env.action_space
    frames: list[Frame] = []
    observation, _ = env.reset()
    reward: Any = 0.0
    terminated = truncated = False
    while not (terminated or truncated) and len(frames) < max_env_steps:
        state = flatten_observations(observation_space, [observation])
        choice = choose(state)
        frames.append(Frame(state, float(reward), choice))
        action = env_action(action_space, choice.action)
        observation, reward, terminated, truncated, _ = env.step(action)
    frames.append(
        Frame(flatten_observations(observation_space, [observation]), float(reward), None)
    )
    return Episode.of(frames, bool(terminated))
