"""An episode's return is that of a whole game, as the innermost environment pays and ends it."""

import pytest

from rlharness_core.execution.training_record import read_training

SCRIPT = """\
import gymnasium as gym, numpy as np, torch
from gymnasium.wrappers import Autoreset, ClipReward, TimeLimit, TransformReward

class Game(gym.Env):
    "Ten steps with five lives, of which every other step costs one."
    observation_space, action_space = gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(2)
    ale = property(lambda self: self)
    def __init__(self, reward=3.0, flags=lambda end: end):
        self.reward, self.flags = reward, flags
    def lives(self):
        return 5 - self.time // 2
    def reset(self, seed=None, options=None):
        self.time = 0
        return np.zeros(2, "f4"), {{}}
    def step(self, action):
        self.time += 1
        return np.zeros(2, "f4"), self.reward, self.flags(self.time == 10), self.flags(False), {{}}

class EndsEarly(gym.Wrapper):
    def step(self, action):
        observation, reward, _, truncated, info = self.env.step(action)
        return observation, reward, self.unwrapped.time == 3, truncated, info

class Agents(gym.vector.VectorEnv):
    "As SuperSuit's: a slot for each agent, no single spaces, and a reset within the last step."
    num_envs, time = 2, 0
    def reset(self, seed=None, options=None):
        return np.zeros((2, 2)), {{}}
    def step(self, actions):
        self.time += 1
        return np.zeros((2, 2)), np.array([1, 10]), [self.time % 5 == 0] * 2, [0, 0], {{}}

def by_life(env):
    from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
    return ClipReward(EpisodicLifeEnv(env), 0, 1)

env, optimizer = {env}, torch.optim.SGD([torch.zeros(1, requires_grad=True)])
env.reset()
for _ in range(12):
    ends = env.step(0)[2:4]
    if {resets} and (np.all(ends[0]) or np.all(ends[1])):
        env.reset()
    optimizer.step()
"""


@pytest.mark.parametrize(
    ("env", "resets", "steps", "returns"),
    [
        # After each lost life the wrapper takes a step of its own, so a game has six of ours.
        ("by_life(Game())", True, [6, 12], [30, 30]),
        ("TimeLimit(Game(), 4)", True, [4, 8, 12], [12, 12, 12]),
        ("EndsEarly(Game())", True, [3, 6, 9, 12], [9] * 4),
        ("Autoreset(Game())", False, [10], [30]),
        ("ClipReward(TransformReward(Game([1, 10]), np.diff), 0, 1)", True, [10], [90]),
        ("Game(np.array([1, 10]), lambda end: [end, end])", True, [10], [110]),
        ("Agents()", False, [5, 10, 15, 20], [5, 50, 5, 50]),
    ],
    ids=["lives", "time limit", "ended by a wrapper", "autoreset", "weighed", "team", "agents"],
)
def test_returns_by_hand(execute, env, resets, steps, returns):
    run = execute(SCRIPT.format(env=env, resets=resets), may_fork=True)
    assert run.problem is None, run.output()
    curve = read_training(run.folder).episode_returns
    assert (curve.steps.tolist(), curve.values.tolist()) == (steps, returns)
