"""Evaluate a trainer and sample text from it, with no effect on its training."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from rlharness_core.experiments.protocol import Policy
from rlharness_core.experiments.validation import close, has_environment, make_env
from rlharness_core.running.single_seed import SingleSeedGroup

MAX_EPISODE_ENV_STEPS = 10_000
"""Ends an episode where the environment has no time limit: a greedy policy can loop for ever."""
_EVALUATION_STREAM = 0xE7A1


def mean_returns(
    group: Any, trainer_class: Any, config: Any, seeds: Mapping[int, int], episodes: int
) -> dict[int, float]:
    """The mean return of some of a group's seeds. Both mappings are keyed by the seed's index."""
    returns = greedy_returns(group, trainer_class, config, seeds, episodes)
    return {index: mean_return(each) for index, each in returns.items()}


def mean_return(returns: Sequence[float]) -> float:
    return float(np.mean(returns))


def greedy_returns(
    group: Any, trainer_class: Any, config: Any, seeds: Mapping[int, int], episodes: int
) -> dict[int, list[float]]:
    """As `mean_returns`, with the return of each episode."""
    group_evaluates = hasattr(group, "evaluate") and not isinstance(group, SingleSeedGroup)
    with global_random_state_kept():
        if group_evaluates or not has_environment(trainer_class, config):
            returns = dict(enumerate(group.evaluate(episodes)))
        else:
            returns = {}
            for index, seed in seeds.items():
                env = make_env(trainer_class, config)
                try:
                    returns[index] = episode_returns(group.policy(index), env, seed, episodes)
                finally:
                    close(env)
    return {index: np.asarray(returns[index], float).ravel().tolist() for index in seeds}


def text_samples(group: Any, seed_index: int) -> tuple[dict[str, str | float], ...]:
    """What the trainer's `text_samples` gives, as plain data."""
    with global_random_state_kept():
        rows = list(group.text_samples(seed_index))
    if not all(isinstance(row, Mapping) for row in rows):
        raise TypeError("text_samples() must return a list of dicts, such as {'response': '...'}")
    return tuple(
        {
            str(name): float(cell) if isinstance(cell, Real) else str(cell)
            for name, cell in row.items()
        }
        for row in rows
    )


def episode_returns(
    policy: Policy,
    env: Any,
    seed: int,
    episodes: int,
    after_step: Callable[[], None] = lambda: None,
) -> list[float]:
    """Undiscounted returns. Every evaluation of a seed starts from the same states."""
    limit = getattr(getattr(env, "spec", None), "max_episode_steps", None) or MAX_EPISODE_ENV_STEPS
    returns = []
    for reset_seed in np.random.SeedSequence([seed, _EVALUATION_STREAM]).generate_state(episodes):
        observation, _ = env.reset(seed=int(reset_seed))
        total = 0.0
        for _ in range(limit):
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total += float(reward)
            after_step()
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
    # Asking for the GPUs' states would start CUDA, which a trainer on the CPU must not pay for.
    cuda_states = torch.cuda.get_rng_state_all() if torch and torch.cuda.is_initialized() else []
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if torch:
            torch.set_rng_state(torch_state)
            torch.cuda.set_rng_state_all(cuda_states)
