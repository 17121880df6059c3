"""A few updates of one algorithm of tianshou 0.5: ALGORITHM SEED OUT."""

import os
import sys

os.environ["NUMBA_DISABLE_JIT"] = "1"  # Compiling takes longer than this training does.

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.policy import DQNPolicy, PPOPolicy
from tianshou.utils.net.common import ActorCritic, Net
from tianshou.utils.net.discrete import Actor, Critic

algorithm, seed = sys.argv[1], int(sys.argv[2])
np.random.seed(seed)
torch.manual_seed(seed)
envs = DummyVectorEnv([lambda: gym.make("CartPole-v1", max_episode_steps=20)] * 2)
envs.seed(seed)
if algorithm == "PPO":
    actor, critic = Actor(Net(4, hidden_sizes=[16]), 2), Critic(Net(4, hidden_sizes=[16]))
    optimizer = torch.optim.Adam(ActorCritic(actor, critic).parameters(), 0.01)
    policy = PPOPolicy(
        actor, critic, optimizer, torch.distributions.Categorical, action_scaling=False
    )
else:
    network = Net(4, 2, hidden_sizes=[16])
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    policy = DQNPolicy(network, optimizer, estimation_step=3, target_update_freq=4)
collector = Collector(policy, envs, VectorReplayBuffer(500, 2))
for _ in range(3):
    collector.collect(n_step=64)
    if algorithm == "PPO":
        policy.update(0, collector.buffer, batch_size=32, repeat=2)
        collector.reset_buffer(keep_statistics=True)
    else:
        for _ in range(4):
            policy.update(16, collector.buffer)
