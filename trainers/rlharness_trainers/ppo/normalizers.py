"""Running statistics that scale observations and rewards, for each seed separately."""

import numpy as np

from rlharness_trainers.arrays import Array, Flags

_LIMIT = 10.0
_EPSILON = 1e-8


class RunningMoments:
    """The mean and variance of every row seen so far, each as [S, 1, d]."""

    def __init__(self, seed_count: int, size: int) -> None:
        self.mean = np.zeros((seed_count, 1, size))
        self.variance = np.ones((seed_count, 1, size))
        self.count = np.full((seed_count, 1, 1), 1e-4)

    def add(self, rows: Array) -> None:
        """Merge in n rows [S, n, d] of mean m and variance v.

        w = n / (count + n)     μ' = μ + w (m − μ)     σ'² = (1 − w) (σ² + w (m − μ)²) + w v
        """
        row_count = rows.shape[1]
        mean = rows.sum(1, keepdims=True, dtype=np.float64) / row_count
        variance = np.square(rows - mean).sum(1, keepdims=True) / row_count
        self.count += row_count
        weight, shift = row_count / self.count, mean - self.mean
        self.mean += weight * shift
        self.variance[:] = (1 - weight) * (self.variance + weight * shift**2) + weight * variance

    def standardize(self, rows: Array) -> Array:
        """clip((x − μ) / √(σ² + 1e-8), ±10), as float32."""
        return self.scale(rows - self.mean).astype(np.float32)

    def scale(self, rows: Array) -> Array:
        """clip(x / √(σ² + 1e-8), ±10)."""
        scaled = rows / np.sqrt(self.variance + _EPSILON)
        clipped: Array = np.minimum(np.maximum(scaled, -_LIMIT), _LIMIT)
        return clipped

    def frozen(self, seeds: slice) -> "RunningMoments":
        """A copy for some seeds, which later rows do not move."""
        copy = RunningMoments(0, 0)
        vars(copy).update({name: array[seeds].copy() for name, array in vars(self).items()})
        return copy

    def state(self, seed_index: int) -> dict[str, Array]:
        return {name: array[seed_index].copy() for name, array in vars(self).items()}

    def load(self, seed_index: int, state: dict[str, Array]) -> None:
        for name, array in vars(self).items():
            array[seed_index] = state[name]


def scaled_rewards(
    rewards: Array, ended: Flags, discounted: Array, moments: RunningMoments, gamma: float
) -> Array:
    """r / √Var(R) for rewards [T, S, E], where R ← γ R + r restarts with each episode.

    Updates R, which is `discounted`, and its `moments` in place.
    """
    scaled = np.empty_like(rewards)
    for t, step_rewards in enumerate(rewards):
        discounted *= gamma
        discounted += step_rewards
        moments.add(discounted[..., None])
        discounted[ended[t]] = 0
        scaled[t] = moments.scale(step_rewards[..., None])[..., 0]
    return scaled
