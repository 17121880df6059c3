"""The fast path's advantages: `maths.advantages` in NumPy, for all seeds at once."""

import numpy as np

from rlharness_trainers.arrays import Array, Flags, require_same_shape


def generalized_advantages(
    rewards: Array,
    values: Array,
    next_values: Array,
    terminated: Flags,
    truncated: Flags,
    *,
    gamma: float,
    gae_lambda: float,
) -> Array:
    """A_t = δ_t + γ λ (1 − ended_t) A_{t+1}, with time as the first axis."""
    require_same_shape(
        rewards=rewards,
        values=values,
        next_values=next_values,
        terminated=terminated,
        truncated=truncated,
    )
    advantages: Array = rewards + gamma * np.where(terminated, 0, next_values) - values
    decay = np.where(terminated | truncated, 0, gamma * gae_lambda).astype(advantages.dtype)
    for t in reversed(range(len(advantages) - 1)):
        advantages[t] += decay[t] * advantages[t + 1]
    return advantages


def standardized(advantages: Array) -> Array:
    """(A − mean) / (standard deviation + 1e-8) along the last axis. One sample stays as it is."""
    count = advantages.shape[-1]
    if count == 1:
        return advantages
    centred = advantages - advantages.sum(-1, keepdims=True) / count
    variance = (centred * centred).sum(-1, keepdims=True) / (count - 1)
    result: Array = centred / (np.sqrt(variance) + 1e-8)
    return result


def explained_variance(values: Array, returns: Array) -> Array:
    """1 − Var(G − V) / Var(G) along the last axis, and 0 where the returns do not vary."""
    require_same_shape(values=values, returns=returns)
    variance = returns.var(-1)
    constant = variance == 0
    return np.where(constant, 0, 1 - (returns - values).var(-1) / np.where(constant, 1, variance))
