"""A trainer in one file, with places at which a test adds what it is about."""

import textwrap

from tests.core.checking.toy import Repository, edit
from tests.support import PYTHON

TEMPLATE = """\
import copy, json, os, random, sys, time
import gymnasium as gym, numpy as np, torch
from torch import nn

seed, out = int(sys.argv[1]), sys.argv[2]
torch.manual_seed(seed)
np.random.seed(seed)
random.seed(seed)
RATE, UPDATES = 0.01, 6
env = gym.make("CartPole-v1")
observation, _ = env.reset(seed=seed)
actor = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
critic = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], lr=RATE)
start = 0
{setup}
for update in range(start, UPDATES):
    states, actions, rewards = [], [], []
    for _ in range(8):
        states.append(torch.as_tensor(observation))
        with torch.no_grad():
            actions.append(int(torch.multinomial(actor(states[-1]).softmax(-1), 1)))
        observation, reward, fell, _, _ = env.step(actions[-1])
        rewards.append(reward - 5.0 * fell)
        if fell:
            observation, _ = env.reset()
    rows = np.random.permutation(8)[:6]
    batch = torch.stack(states)[rows]
    errors = torch.tensor(rewards)[rows] - critic(batch)[:, 0]
    log_probs = actor(batch).log_softmax(-1)[range(6), torch.tensor(actions)[rows]]
    loss = errors.square().mean() - (log_probs * errors.detach()).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
{each_update}
{end}
"""
COMMAND = [PYTHON, "train.py", "{seed}", "{out}"]
ROUNDING = ("errors.square().mean()", "(errors * (errors / 3)).sum() / 2")
COMMENT = ("seed, out =", "# A comment.\nseed, out =")


def trainer(setup="", each_update="", end=""):
    parts = {"setup": setup, "each_update": each_update, "end": end}
    parts = {name: textwrap.dedent(text).strip("\n") for name, text in parts.items()}
    return TEMPLATE.format(**parts | {"each_update": textwrap.indent(parts["each_update"], "    ")})


class Script(Repository):
    def __init__(self, folder, text=None, files=None, **parts):
        ignored = {".gitignore": "data\n__pycache__\n"}
        super().__init__(folder, {"train.py": text or trainer(**parts), **ignored, **(files or {})})

    def edit(self, old, new, file="train.py"):
        edit(self.folder / file, old, new)
        return self

    def check(self, command=COMMAND, **options):
        return super().check(command=command, **options)


def outcome(result):
    """The verdict and the kinds of difference. A failed assertion then shows the summary too."""
    print(result.summary, result.first_divergence, result.warnings, result.output, sep="\n")
    return result.verdict, *result.differences
