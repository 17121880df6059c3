"""A few updates of one algorithm of Stable-Baselines3, with a log: ALGORITHM SEED OUT."""

import sys

import stable_baselines3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecNormalize

algorithm, seed, out = sys.argv[1], int(sys.argv[2]), sys.argv[3]
off_policy = {"learning_starts": 64, "batch_size": 16, "buffer_size": 500, "train_freq": 4}
env_id, settings = {
    "PPO": ("CartPole-v1", {"n_steps": 32, "batch_size": 32, "n_epochs": 2, "ent_coef": 0.01}),
    "A2C": ("Pendulum-v1", {"n_steps": 16, "ent_coef": 0.01}),
    "DQN": ("CartPole-v1", {**off_policy, "target_update_interval": 32, "learning_rate": 0.01}),
    "SAC": ("Pendulum-v1", off_policy),
    "TD3": ("Pendulum-v1", off_policy),
}[algorithm]
env = make_vec_env(env_id, 2, seed, env_kwargs={"max_episode_steps": 20})
if algorithm == "A2C":
    env = VecNormalize(env)
model = getattr(stable_baselines3, algorithm)(
    "MlpPolicy", env, seed=seed, policy_kwargs={"net_arch": [16]}, **settings
)
model.set_logger(configure(out, ["csv"]))
model.learn(192, log_interval=1)
