"""Small PPO runs for tests."""

import numpy as np
import torch

from rlharness_trainers.ppo import PPO, PPOConfig

USERS = "tests.trainers.users_code"


def small(**settings):
    """A config of a few short updates, whose last minibatch is smaller than the others."""
    sizes = {"num_envs": 3, "rollout_steps": 14, "minibatch_size": 16, "actor_epochs": 2}
    return PPOConfig(**sizes | {"total_env_steps": 160, "learning_rate": 3e-3} | settings)


def finish(trainer, config):
    """Train to the end, and return each update's metrics."""
    history = []
    while trainer.env_steps < config.total_env_steps:
        history.append(trainer.update())
    return history


def trained(config, seed=0):
    trainer = PPO(config, seed)
    return trainer, finish(trainer, config)


def exact(value):
    """A state or a history in a form that `==` compares bit for bit."""
    if isinstance(value, dict):
        return {key: exact(one) for key, one in value.items()}
    if isinstance(value, list):
        return [exact(one) for one in value]
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.shape, np.asarray(value).tobytes()
    return repr(value)


def parameters(trainer, role=""):
    state = trainer.state_dict()["parameters"]
    return exact({name: value for name, value in state.items() if name.startswith(role)})
