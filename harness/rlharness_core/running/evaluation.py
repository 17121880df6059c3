"""Greedy episodes on an environment of their own, with no effect on training."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from rlharness_core.experiments.protocol import Policy

MAX_EPISODE_ENV_STEPS = 10_000
"""Ends an episode where the environment has no time limit: a greedy policy can loop for ever."""
_EVALUATION_STREAM = 0xE7A1


def episode_returns(policy: Policy, env: Any, seed: int, episodes: int) -> list[float]:
    """Undiscounted returns. Every evaluation of a seed starts from the same states."""
    limit = getattr(getattr(env, "spec", None), "max_episode_steps", None) or MAX_EPISODE_ENV_STEPS
    returns = []
    for reset_seed in np.random.SeedSequence([seed, _EVALUATION_STREAM]).generate_state(episodes):
        observation, _ = env.reset(seed=int(reset_seed))
        total = 0.0
        for _ in range(limit):
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total += float(reward)
            if terminated or truncated:
                break
        returns.append(total)
    return returns


@contextlib.contextmanager
def global_random_state_kept() -> Iterator[None]:
    """Put back the process-wide random streams, which a trainer may be drawing from."""
    torch = sys.modules.get("torch")
    python_state, numpy_state = random.getstate(), np.random.get_state()
    torch_state = torch.get_rng_state() if torch else None
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if torch:
            torch.set_rng_state(torch_state)
