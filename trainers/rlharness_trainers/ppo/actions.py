"""From the actor's outputs [S, k, n] to actions [S, a, n], and on to the environment's space."""

from itertools import accumulate, pairwise
from typing import Any, Protocol

import numpy as np
from gymnasium import Space, spaces
from torch import Tensor

from rlharness_trainers.arrays import Array
from rlharness_trainers.maths.distributions import Distribution, Gaussian, MultiCategorical
from rlharness_trainers.ppo import distributions as fast


class ActionHead(Protocol):
    # The actor computes `output_size` outputs, and appends `log_std_size` learned constants.
    output_size: int
    log_std_size: int

    def distribution(self, outputs: Tensor) -> Distribution:
        """One seed's policy in torch, from outputs [n, k], over actions [n, a]."""

    def fast_distribution(self, outputs: Array) -> fast.Distribution:
        """Every seed's policy in NumPy."""

    def noise(self, stream: np.random.Generator, rollout_steps: int, count: int) -> Array:
        """One seed's noise for a whole rollout: [T, output_size, count]."""

    def sample(self, outputs: Array, noise: Array) -> Array: ...

    def greedy(self, outputs: Array) -> Array: ...

    def for_env(self, actions: Array) -> Array:
        """One valid action for each of the S × n environments, even from a diverged policy."""


def action_head(space: Space[Any]) -> ActionHead:
    """The head for an action space. Refuses a space that PPO cannot act in."""
    if isinstance(space, spaces.Discrete):
        return _Choices(space, np.asarray(space.n), space.start)
    if isinstance(space, spaces.MultiDiscrete):
        return _Choices(space, space.nvec, space.start)
    if isinstance(space, spaces.MultiBinary):
        return _Choices(space, np.full(space.shape, 2), 0)
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        return _Continuous(space)
    raise ValueError(
        "PPO acts in Discrete, MultiDiscrete, MultiBinary and floating-point Box spaces, "
        f"not in {space}; add an action wrapper"
    )


class _Choices:
    """Discrete actions, sampled as the argmax of the logits plus Gumbel noise."""

    def __init__(self, space: Space[Any], counts: Array, start: Any) -> None:
        edges = [0, *accumulate(counts.ravel().tolist())]
        self.output_size, self.log_std_size = edges[-1], 0
        self._slices = [slice(*ends) for ends in pairwise(edges)]
        self._env_shape = (-1, *counts.shape)
        self._dtype, self._start = space.dtype, np.asarray(start, dtype=space.dtype)

    def distribution(self, outputs: Tensor) -> Distribution:
        return MultiCategorical(outputs, [part.stop - part.start for part in self._slices])

    def fast_distribution(self, outputs: Array) -> fast.Distribution:
        if len(self._slices) == 1:
            return fast.Categorical(outputs)
        return fast.MultiCategorical(outputs, self._slices)

    def noise(self, stream: np.random.Generator, rollout_steps: int, count: int) -> Array:
        return stream.gumbel(size=(rollout_steps, self.output_size, count)).astype(np.float32)

    def sample(self, outputs: Array, noise: Array) -> Array:
        return self.greedy(outputs + noise)

    def greedy(self, outputs: Array) -> Array:
        if len(self._slices) == 1:
            choices: Array = outputs.argmax(1, keepdims=True)
            return choices
        return np.stack([outputs[:, part].argmax(1) for part in self._slices], axis=1)

    def for_env(self, actions: Array) -> Array:
        rows = actions.swapaxes(1, 2).reshape(self._env_shape)
        shifted: Array = rows.astype(self._dtype, copy=False) + self._start
        return shifted


class _Continuous:
    """The environment gets the sample clipped to its bounds. Learning uses it unclipped."""

    def __init__(self, space: spaces.Box) -> None:
        self.output_size = self.log_std_size = space.low.size
        self._space = space

    def distribution(self, outputs: Tensor) -> Distribution:
        return Gaussian(*outputs.chunk(2, dim=-1))

    def fast_distribution(self, outputs: Array) -> fast.Distribution:
        return fast.Gaussian(outputs)

    def noise(self, stream: np.random.Generator, rollout_steps: int, count: int) -> Array:
        return stream.standard_normal((rollout_steps, self.output_size, count), dtype=np.float32)

    def sample(self, outputs: Array, noise: Array) -> Array:
        gaussian = fast.Gaussian(outputs)
        sample: Array = gaussian.mean + gaussian.std * noise
        return sample

    def greedy(self, outputs: Array) -> Array:
        return outputs[:, : self.output_size]

    def for_env(self, actions: Array) -> Array:
        rows = actions.swapaxes(1, 2).reshape(-1, *self._space.shape)
        finite = np.where(np.isfinite(rows), rows, 0).astype(self._space.dtype, copy=False)
        clipped: Array = np.minimum(np.maximum(finite, self._space.low), self._space.high)
        return clipped
