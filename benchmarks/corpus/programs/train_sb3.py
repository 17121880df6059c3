"""Short Stable-Baselines3 runs that between them use most of what its users switch on."""

import argparse
from pathlib import Path

import torch
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize


def ppo_cartpole(seed: int, out: Path) -> BaseAlgorithm:
    envs = make_vec_env("CartPole-v1", 2, seed)
    model = PPO(
        "MlpPolicy",
        envs,
        learning_rate=lambda remaining: 2e-3 * (0.1 + remaining),
        clip_range=0.1,
        n_steps=64,
        batch_size=32,
        n_epochs=4,
        ent_coef=0.01,
        seed=seed,
    )
    return model.learn(1280)


def ppo_pendulum(seed: int, out: Path) -> BaseAlgorithm:
    """A rollout of 129 steps leaves a minibatch of one."""
    envs = VecNormalize(make_vec_env("Pendulum-v1", 3, seed))
    return PPO("MlpPolicy", envs, n_steps=43, n_epochs=4, seed=seed).learn(1161)


def ppo_with_callbacks(seed: int, out: Path) -> BaseAlgorithm:
    """With a monitor, three log formats, evaluation and checkpoints."""
    envs = VecNormalize(make_vec_env("CartPole-v1", 2, seed, monitor_dir=str(out / "monitor")))
    model = PPO("MlpPolicy", envs, lambda p: 2e-3 * p, n_steps=64, n_epochs=2, seed=seed)
    model.set_logger(configure(str(out / "logs"), ["csv", "json", "tensorboard"]))
    evaluation = EvalCallback(
        VecNormalize(make_vec_env("CartPole-v1", 1, seed + 100), training=False),
        n_eval_episodes=2,
        eval_freq=100,
        log_path=str(out),
        best_model_save_path=str(out),
    )
    checkpoints = CheckpointCallback(150, str(out), save_vecnormalize=True)
    return model.learn(640, [evaluation, checkpoints])


def ppo_stopped(seed: int, out: Path) -> BaseAlgorithm:
    model = PPO("MlpPolicy", "CartPole-v1", lambda p: 1e-3 * (1 + p), n_steps=64, seed=seed)
    model.learn(128).save(out / "model")
    return model


def ppo_going_on(seed: int, out: Path) -> BaseAlgorithm:
    model = PPO.load(out / "model", make_vec_env("CartPole-v1", 1, seed))
    return model.learn(128, reset_num_timesteps=False)


def a2c_cartpole(seed: int, out: Path) -> BaseAlgorithm:
    """Two calls of `learn`, the first with an evaluation."""
    model = A2C(
        "MlpPolicy",
        make_vec_env("CartPole-v1", 4, seed),
        learning_rate=lambda remaining: 7e-4 * (0.1 + remaining),
        ent_coef=0.01,
        seed=seed,
    )
    evaluation_env = make_vec_env("CartPole-v1", 1, seed + 100)
    model.learn(1000, EvalCallback(evaluation_env, n_eval_episodes=1, eval_freq=100, verbose=0))
    return model.learn(1000, reset_num_timesteps=False)


class NormalizedFeatures(FlattenExtractor):
    def __init__(self, observation_space: object) -> None:
        super().__init__(observation_space)
        self.flatten = torch.nn.BatchNorm1d(self.features_dim)


def dqn_cartpole(seed: int, out: Path) -> BaseAlgorithm:
    """With BatchNorm, and a replay buffer that wraps around."""
    model = DQN(
        "MlpPolicy",
        "CartPole-v1",
        learning_rate=1e-3,
        buffer_size=400,
        learning_starts=100,
        target_update_interval=50,
        exploration_fraction=0.8,
        policy_kwargs={"features_extractor_class": NormalizedFeatures},
        seed=seed,
    )
    return model.learn(700)


def sac_pendulum(seed: int, out: Path, env_steps: int = 270) -> BaseAlgorithm:
    """Learning starts shortly before the first time limit."""
    model = SAC(
        "MlpPolicy",
        "Pendulum-v1",
        buffer_size=1000,
        learning_starts=190,
        batch_size=64,
        policy_kwargs={"net_arch": [64, 64]},
        seed=seed,
    )
    return model.learn(env_steps)


def sac_resumed(seed: int, out: Path) -> BaseAlgorithm:
    first = sac_pendulum(seed, out, env_steps=220)
    first.save(out / "model")
    first.save_replay_buffer(out / "buffer")
    model = SAC.load(out / "model", first.env)
    model.load_replay_buffer(out / "buffer")
    return model.learn(30, reset_num_timesteps=False)


RUNS = (
    ppo_with_callbacks,
    ppo_stopped,
    ppo_going_on,
    ppo_cartpole,
    ppo_pendulum,
    a2c_cartpole,
    dqn_cartpole,
    sac_pendulum,
    sac_resumed,
)

if __name__ == "__main__":
    runs = {run.__name__: run for run in RUNS}
    parser = argparse.ArgumentParser()
    parser.add_argument("run", choices=runs)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    trained = runs[arguments.run](arguments.seed, arguments.out)
    torch.save(dict(trained.policy.named_parameters()), arguments.out / "final.pt")
