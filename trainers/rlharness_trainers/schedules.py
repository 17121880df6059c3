"""Settings that move during a run: schedules, and the adaptive KL penalty.

A schedule is a function from progress in [0, 1] to a factor on a starting value.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np

from rlharness_trainers.arrays import Array
from rlharness_trainers.imports import import_callable

Schedule = Callable[[float], float]

BUILT_IN: dict[str, Schedule] = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1.0 - progress,
    "cosine": lambda progress: (1.0 + math.cos(math.pi * progress)) / 2,
}

PROGRESS_GRID = [index / 1000 for index in range(1000)]
"""Where a user's schedule is tried before a run whose updates fall wherever episodes end."""


def find_schedule(name: str, key: str = "schedule") -> Schedule:
    """A built-in schedule, or the user's function at `module:function`."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    if ":" not in name:
        raise ValueError(f"{key} must be {', '.join(BUILT_IN)} or module:function, not {name!r}")
    function = import_callable(name, key)
    return lambda progress: float(function(progress))


def check_schedule(name: str, key: str, progresses: Iterable[float]) -> None:
    """Refuse a schedule that fails, is negative or is not finite at any of the `progresses`."""
    schedule = find_schedule(name, key)
    if name in BUILT_IN:
        return
    for progress in progresses:
        try:
            factor = schedule(progress)
        except Exception as error:
            raise ValueError(
                f"{key}: {name} fails at progress {progress:.4g} ({type(error).__name__}: {error})"
            ) from error
        if not 0 <= factor < math.inf:
            raise ValueError(
                f"{key}: {name} gives {factor:.4g} at progress {progress:.4g}; "
                "a schedule must be finite and never negative as progress goes from 0 to 1"
            )


def factor_at_env_step(name: str, key: str, env_steps: int, total_env_steps: int) -> float:
    """A schedule's factor. Progress stays below 1, even for episodes past the budget."""
    progress = min(env_steps, total_env_steps - 1) / total_env_steps
    check_schedule(name, key, [progress])
    return find_schedule(name)(progress)


def adapted_kl_penalty(coefficients: Array, kl: Array, *, target: float, share: float) -> Array:
    """β (1 + clip(KL / target − 1, −0.2, 0.2) · share), for `share` = samples / horizon."""
    adapted: Array = coefficients * (1 + np.clip(kl / target - 1, -0.2, 0.2) * share)
    return adapted
