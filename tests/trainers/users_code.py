"""Environments, wrappers, modules and schedules as users write them, loaded by import path."""

import random

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import nn


class Match(gym.Env):
    """Dict observations and MultiDiscrete actions: a point for each part that is matched."""

    observation_space = spaces.Dict(
        colour=spaces.Discrete(3), side=spaces.Box(-1, 1, (1, 1)), junk=spaces.MultiBinary(2)
    )
    action_space = spaces.MultiDiscrete([3, 2], start=[0, 5])

    def __init__(self, length=4):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.elapsed = 0
        return self._draw(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = int(action[0] == self.colour) + int((action[1] == 6) == (self.side > 0))
        self.elapsed += 1
        return self._draw(), reward, self.elapsed == self.length, False, {}

    def _draw(self):
        self.colour, self.side = self.np_random.integers(3), self.np_random.choice([-1.0, 1.0])
        side = np.full((1, 1), self.side, dtype=np.float32)
        return {"side": side, "colour": self.colour, "junk": np.zeros(2, dtype=np.int8)}


class Counter(gym.Env):
    """Observes its step count and pays as much. Ends by termination after `length` steps."""

    observation_space = spaces.Box(0, np.inf, (1,))

    def __init__(self, length=3, actions="discrete"):
        self.length = length
        self.action_space = {
            "discrete": spaces.Discrete(2, start=-1),
            "bits": spaces.MultiBinary([2, 2]),
            "grid": spaces.Box(-0.1, 0.1, (2, 2), dtype=np.float64),
            "integers": spaces.Box(0, 5, (1,), dtype=np.int64),
            "tuple": spaces.Tuple([spaces.Discrete(2)]),
        }[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        # One array, changed in place, as some environments do.
        self.count = np.zeros(1, dtype=np.float32)
        return self.count, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.count += 1
        return self.count, float(self.count[0]), self.count[0] == self.length, False, {}


class GlobalNoise(gym.Env):
    """Draws from the global streams, and never seeds anything."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.offset = np.random.rand() + random.random()

    def reset(self, *, seed=None, options=None):
        return np.array([np.random.normal(self.offset), random.random()], dtype=np.float32), {}

    def step(self, action):
        return self.reset()[0], action * np.random.rand(), random.random() < 0.1, False, {}


class Curriculum(gym.Wrapper):
    """Counts episodes, which no observation shows."""

    episodes = 0

    def reset(self, **arguments):
        self.episodes += 1
        return self.env.reset(**arguments)


class ScaleReward(gym.RewardWrapper):
    def __init__(self, env, factor=2.0):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


class CountFromZero(gym.ActionWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.action_space = spaces.MultiDiscrete(env.action_space.nvec)

    def action(self, action):
        return action + self.env.action_space.start


class Poison(gym.Wrapper):
    """Pays NaN in the environments that were first reset with one of the given seeds."""

    def __init__(self, env, seeds):
        super().__init__(env)
        self.seeds, self.poisoned = seeds, False

    def reset(self, *, seed=None, options=None):
        self.poisoned |= seed in self.seeds
        return self.env.reset(seed=seed, options=options)

    def step(self, action):
        assert self.action_space.contains(action)
        observation, reward, *rest = self.env.step(action)
        return observation, np.nan if self.poisoned else reward, *rest


class Stateful(nn.Sequential):
    """Has all that is hard to stack or restore: dropout, batch statistics, an uneven width."""

    def __init__(self, observation_space, output_size):
        inputs = spaces.flatdim(observation_space)
        hidden = [nn.Linear(inputs, 13), nn.BatchNorm1d(13), nn.SiLU(), nn.Dropout(0.2)]
        super().__init__(*hidden, nn.Linear(13, output_size))


class ReadsDict(nn.Module):
    def __init__(self, observation_space, output_size):
        super().__init__()
        self.linear = nn.Linear(4, output_size)
        self.unused = nn.Parameter(torch.zeros(1))

    def forward(self, observations):
        return self.linear(torch.cat([observations["colour"], observations["side"][:, 0]], 1))


def sized(observation_space, output_size, width):
    inputs = spaces.flatdim(observation_space)
    return nn.Sequential(nn.Linear(inputs, width), nn.Linear(width, output_size))


def too_wide(observation_space, output_size):
    return nn.Linear(spaces.flatdim(observation_space), output_size + 1)


def warm_up(progress):
    return min(1.0, 2 * progress)


def overshoots(progress):
    return 1 - 1.25 * progress
