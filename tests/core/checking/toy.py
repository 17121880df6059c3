"""A small actor-critic in a git repository, to edit and check."""

from rlharness_core.checking.check import run_check
from rlharness_core.checking.model.options import build_request
from tests.support import PYTHON, commit, edit

# torch.optim imports the compiler only to keep it away, which doubles the time of a toy run.
QUICK_START = """\
import sys, types
import torch
sys.modules["torch._dynamo"] = torch._dynamo = types.SimpleNamespace(
    disable=lambda function, *args, **kwargs: function, graph_break=lambda: None
)
"""

TRAIN = """\
import sys

import quick_start
from toy.learning import train

if __name__ == "__main__":
    train(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
"""

RETURNS = """\
def discounted(rewards, ends, tail, gamma=0.9):
    returns = []
    for reward, end, value in zip(reversed(rewards), reversed(ends), reversed(tail)):
        if end == "terminated":
            following = 0.0
        elif end == "truncated":
            following = value
        else:
            following = returns[-1] if returns else value
        returns.append(reward + gamma * following)
    return returns[::-1]
"""

LEARNING = """\
import copy

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from toy.returns import discounted


def network(inputs, outputs):
    layers = nn.Sequential(nn.Linear(inputs, 8), nn.ReLU(), nn.Linear(8, outputs))
    nn.init.zeros_(layers[0].bias)
    return layers


class Agent(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        actor, critic = network(inputs, outputs), network(inputs, 1)
        self.actor = actor
        self.critic = critic


def train(env_id, seed, updates):
    torch.manual_seed(seed)
    np.random.seed(seed)
    env = gym.make(env_id)
    discrete = isinstance(env.action_space, gym.spaces.Discrete)
    agent = Agent(env.observation_space.shape[0], 2 if discrete else 1)
    target = copy.deepcopy(agent.critic)
    optimizers = [torch.optim.Adam(agent.parameters(), lr=0.01)]
    observation, _ = env.reset(seed=seed)

    def policy(states):
        if discrete:
            return torch.distributions.Categorical(logits=agent.actor(states))
        return torch.distributions.Normal(agent.actor(states)[..., 0], 1.0)

    for update in range(updates):
        states, actions, rewards, ends, tail = [], [], [], [], []
        with torch.no_grad():
            for _ in range(16):
                states.append(torch.as_tensor(observation))
                actions.append(policy(states[-1]).sample())
                action = actions[-1].item() if discrete else actions[-1].numpy()[None]
                observation, reward, terminated, truncated, _ = env.step(action)
                rewards.append(float(reward))
                ends.append("terminated" if terminated else "truncated" if truncated else "")
                tail.append(target(torch.as_tensor(observation)).item())
                if ends[-1]:
                    observation, _ = env.reset()
        returns = torch.tensor(discounted(rewards, ends, tail))
        for rows in np.random.permutation(16).reshape(2, 8):
            batch = torch.stack(states)[rows]
            advantages = returns[rows] - agent.critic(batch)[:, 0]
            log_probs = policy(batch).log_prob(torch.stack(actions)[rows])
            loss = (advantages**2).mean() - (log_probs * advantages.detach()).mean()
            agent.zero_grad()
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()
        with torch.no_grad():
            for slow, fast in zip(target.parameters(), agent.critic.parameters()):
                slow.copy_(0.95 * slow + 0.05 * fast)
    return agent
"""

FILES = {
    "train.py": TRAIN,
    "quick_start.py": QUICK_START,
    "toy/__init__.py": "",
    "toy/returns.py": RETURNS,
    "toy/learning.py": LEARNING,
}
REORDERED_MEAN = ("(advantages**2).mean()", "(advantages * (advantages / 3)).sum() * 3 / 8")


class Repository:
    def __init__(self, folder, files=FILES):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        commit(folder, files)

    def edit(self, old, new, file="toy/learning.py"):
        edit(self.folder / file, old, new)
        return self

    def commit(self):
        commit(self.folder)
        return self

    def line(self, text, file="toy/learning.py"):
        lines = (self.folder / file).read_text().splitlines()
        return next(number for number, line in enumerate(lines, 1) if text in line)

    def check(self, env="CartPole-v1", updates=6, experiment=None, **options):
        """The check without its record and report. Causes and variations have to be asked for."""
        if experiment is None:
            options.setdefault("command", [PYTHON, "train.py", env, "{seed}", updates])
        usual = {"folder": self.folder, "base": "HEAD", "cause_seconds": 0, "variations": 0}
        request = build_request(experiment, usual | options)
        return run_check(request, lambda: None)


def codes(result):
    return {warning.code for warning in result.warnings}


def place(result):
    divergence = result.first_divergence
    assert divergence, (result.summary, result.output)
    return result.verdict, divergence.signal, divergence.index
