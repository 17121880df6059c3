"""Stable-Baselines3's PPO, one seed after another. Prints a JSON line after each seed."""

import json
import sys
import time

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

settings, seed_count = json.loads(sys.argv[1]), int(sys.argv[2])
torch.set_num_threads(1)  # More threads only slow down networks this small.
returns, training_seconds, env_steps = [], 0.0, 0
for seed in range(seed_count):
    model = PPO(
        "MlpPolicy",
        make_vec_env(settings["env"], settings["num_envs"], seed=seed * settings["num_envs"]),
        n_steps=settings["rollout_steps"],
        batch_size=settings["minibatch_size"],
        n_epochs=settings["actor_epochs"],
        learning_rate=settings["learning_rate"],
        gamma=settings["gamma"],
        gae_lambda=settings["gae_lambda"],
        clip_range=settings["clip_range"],
        ent_coef=settings["entropy_coefficient"],
        max_grad_norm=settings["max_gradient_norm"],
        policy_kwargs={"net_arch": settings["hidden_sizes"], "activation_fn": torch.nn.Tanh},
        seed=seed,
        device="cpu",
    )
    start = time.perf_counter()
    model.learn(settings["total_env_steps"])
    training_seconds += time.perf_counter() - start
    env_steps += model.num_timesteps
    evaluation = make_vec_env(settings["env"], 20, seed=10_000 + 20 * seed)
    returns.append(float(evaluate_policy(model, evaluation, n_eval_episodes=20)[0]))
    print(json.dumps({"returns": returns, "rate": env_steps / training_seconds}), flush=True)
