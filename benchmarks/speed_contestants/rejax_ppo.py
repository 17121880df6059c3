"""rejax's PPO, with all seeds in one compiled program. Prints one JSON line."""

import json
import math
import sys
import time

import jax
from rejax import PPO
from rejax.evaluate import evaluate

settings, seed_count = json.loads(sys.argv[1]), int(sys.argv[2])
rollout_size = settings["num_envs"] * settings["rollout_steps"]
env_steps = math.ceil(settings["total_env_steps"] / rollout_size) * rollout_size


def greedy_return(ppo: PPO, state: object, key: jax.Array) -> jax.Array:
    def act(observation: jax.Array, _: jax.Array) -> jax.Array:
        policy = ppo.actor.apply(state.actor_ts.params, observation[None], method="_action_dist")
        return policy.mode()[0]

    return evaluate(act, key, ppo.env, ppo.env_params, 20)[1].mean()


ppo = PPO.create(
    env=settings["env"],
    total_timesteps=env_steps,
    eval_freq=env_steps,
    skip_initial_evaluation=True,
    num_envs=settings["num_envs"],
    num_steps=settings["rollout_steps"],
    num_minibatches=rollout_size // settings["minibatch_size"],
    num_epochs=settings["actor_epochs"],
    learning_rate=settings["learning_rate"],
    gamma=settings["gamma"],
    gae_lambda=settings["gae_lambda"],
    clip_eps=settings["clip_range"],
    ent_coef=settings["entropy_coefficient"],
    max_grad_norm=settings["max_gradient_norm"],
    agent_kwargs={"activation": "tanh", "hidden_layer_sizes": settings["hidden_sizes"]},
).replace(eval_callback=greedy_return)
keys = jax.random.split(jax.random.PRNGKey(0), seed_count)
train = jax.jit(jax.vmap(lambda key: ppo.train(key)[1])).lower(keys).compile()
start = time.perf_counter()
returns = train(keys).ravel().tolist()
rate = seed_count * env_steps / (time.perf_counter() - start)
print(json.dumps({"returns": returns, "rate": rate}), flush=True)
