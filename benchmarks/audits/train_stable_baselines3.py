"""A short run of Stable-Baselines3 that evaluates as it goes: ALGORITHM SEED."""

import sys
from copy import deepcopy
from typing import Any

import torch
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

algorithm, seed = sys.argv[1], int(sys.argv[2])


class WithLayer(FlattenExtractor):
    def __init__(self, observation_space: Any, layer: torch.nn.Module) -> None:
        super().__init__(observation_space)
        self.flatten = torch.nn.Sequential(torch.nn.Linear(4, 4), deepcopy(layer))


def with_layer(layer: torch.nn.Module) -> dict[str, Any]:
    return {"features_extractor_class": WithLayer, "features_extractor_kwargs": {"layer": layer}}


def make_envs(seed: int) -> VecEnv:
    name = "Pendulum-v1" if algorithm in ("PPO", "SAC") else "CartPole-v1"
    envs = make_vec_env(name, 2, seed, env_kwargs={"max_episode_steps": 25})
    return VecNormalize(envs) if algorithm == "PPO" else envs


envs = make_envs(seed)
model: BaseAlgorithm
if algorithm == "PPO":  # A rollout of 130 steps leaves a minibatch of one.
    model = PPO("MlpPolicy", envs, lambda left: 1e-3 * left, 65, 43, n_epochs=2, seed=seed)
elif algorithm == "A2C":
    dropout = with_layer(torch.nn.Dropout(0.1))
    model = A2C("MlpPolicy", envs, n_steps=13, policy_kwargs=dropout, seed=seed)
elif algorithm == "SAC":
    small = {"net_arch": [32, 32]}
    model = SAC("MlpPolicy", envs, batch_size=64, train_freq=4, policy_kwargs=small, seed=seed)
elif algorithm == "DQN":
    model = DQN("MlpPolicy", envs, n_steps=3, seed=seed)
else:
    assert algorithm == "DQN-BatchNorm", algorithm
    layer = with_layer(torch.nn.BatchNorm1d(4))
    model = DQN("MlpPolicy", envs, target_update_interval=16, policy_kwargs=layer, seed=seed)
evaluation = EvalCallback(make_envs(seed + 100), n_eval_episodes=2, eval_freq=90, verbose=0)
model.learn(520, evaluation)
