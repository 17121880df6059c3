"""Stable-Baselines3 as an independent implementation, given the same weights and the same batch."""

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from rlharness_trainers.envs.making import make_env
from rlharness_trainers.ppo import PPO
from rlharness_trainers.ppo.rollout import Collector
from rlharness_trainers.streams import derived_seeds
from tests.trainers.ppo_support import USERS, small

NAMES = {
    "actor.layers.0": "mlp_extractor.policy_net.0",
    "actor.layers.2": "mlp_extractor.policy_net.2",
    "actor.layers.4": "action_net",
    "actor.log_std": "log_std",
    "critic.layers.0": "mlp_extractor.value_net.0",
    "critic.layers.2": "mlp_extractor.value_net.2",
    "critic.layers.4": "value_net",
}


def in_sb3_names(trainer):
    return {
        name.replace(ours, theirs): value
        for name, value in trainer.state_dict()["parameters"].items()
        for ours, theirs in NAMES.items()
        if name.startswith(ours)
    }


def sb3_twin(config, trainer):
    """Their PPO on our weights and environments. One loss weight makes the gradients the same."""
    envs = DummyVecEnv([lambda: gym.wrappers.FlattenObservation(make_env(config))] * 3)
    envs._seeds = derived_seeds(0, "environments", 3)
    normalize = {"norm_obs": config.normalize_observations, "norm_reward": config.normalize_rewards}
    model = sb3.PPO(
        "MlpPolicy",
        VecNormalize(envs, gamma=config.gamma, **normalize),
        n_steps=config.rollout_steps,
        batch_size=config.minibatch_size,
        n_epochs=config.actor_epochs,
        learning_rate=config.learning_rate,
        gamma=config.gamma,
        gae_lambda=config.gae_lambda,
        ent_coef=config.entropy_coefficient,
        vf_coef=1.0,
        max_grad_norm=np.inf,
    )
    model.policy.load_state_dict(in_sb3_names(trainer))
    model.set_logger(Logger(None, []))
    return model


def act_as(model, actions):
    """Make their policy take our actions [T, E, a], with its own values and probabilities."""
    steps = iter(torch.tensor(actions))

    def forward(observations):
        chosen = next(steps)
        chosen = chosen[:, 0] if isinstance(model.action_space, gym.spaces.Discrete) else chosen
        values, log_probabilities, _ = model.policy.evaluate_actions(observations, chosen)
        return chosen, values, log_probabilities

    model.policy.forward = forward


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "CartPole-v1", "max_episode_steps": 18},
        {"env": "Pendulum-v1", "max_episode_steps": 10, "normalize_rewards": True},
        {"env": "Pendulum-v1", "max_episode_steps": 7, "normalize_observations": True},
        {"env": f"{USERS}:Match", "wrappers": (f"{USERS}:CountFromZero",)},
    ],
    ids=["discrete", "scaled rewards", "scaled observations", "multi-discrete"],
)
def test_a_whole_update_matches(settings, monkeypatch):
    config = small(
        rollout_steps=40,
        minibatch_size=120,
        actor_epochs=8,
        gamma=0.9,
        gae_lambda=0.8,
        learning_rate=1e-2,
        entropy_coefficient=0.05,
        max_gradient_norm=None,
        **settings,
    )
    trainer = PPO(config, 0)
    model = sb3_twin(config, trainer)
    collected, collect = [], Collector.collect
    monkeypatch.setattr(
        Collector, "collect", lambda *args: collected.append(collect(*args)) or collected[0]
    )
    metrics = trainer.update()
    rollout = collected[0][0]

    act_as(model, rollout.actions.reshape(40, 3, -1))
    _, callback = model._setup_learn(120)
    model.collect_rollouts(model.env, callback, model.rollout_buffer, 40)
    buffer = model.rollout_buffer
    assert buffer.episode_starts[1:].sum() >= 6
    for name in ("observations", "values", "advantages", "returns", "log_probabilities"):
        theirs = getattr(buffer, name.replace("probabilities", "probs")).ravel()
        np.testing.assert_allclose(getattr(rollout, name).ravel(), theirs, atol=2e-5, rtol=1e-5)

    model.train()
    logged = {key.removeprefix("train/"): one for key, one in model.logger.name_to_value.items()}
    assert logged["clip_fraction"] > 0.05
    expected = {
        "policy_loss": logged["policy_gradient_loss"],
        "value_loss": logged["value_loss"],
        "entropy": -logged["entropy_loss"],
        "clip_fraction": logged["clip_fraction"],
        "explained_variance": logged["explained_variance"],
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, 1e-3, abs=1e-5)
    # Each parameter has moved by up to 8 × 1e-2.
    torch.testing.assert_close(in_sb3_names(trainer), model.policy.state_dict(), atol=3e-4, rtol=0)
