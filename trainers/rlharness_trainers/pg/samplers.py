"""Samplers turn the actor's outputs into actions."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from rlharness_trainers.imports import import_callable
from rlharness_trainers.maths.distributions import HALF_LOG_TWO_PI, Categorical, Gaussian

Output = NDArray[np.float32]
"""The actor's output for one state."""

_LOG_STD_RANGE = (-5.0, 2.0)


class Sampler(Protocol):
    """Built as `SamplerClass(action_space)`. Threads share it, so it keeps no state."""

    @property
    def output_size(self) -> int:
        """How many numbers the actor gives for a state."""

    def sample(self, output: Output, random: np.random.Generator) -> tuple[Any, float | None]:
        """An action, and the log of the probability (or density) with which it was drawn."""

    def greedy(self, output: Output) -> Any:
        """The most likely action."""

    def log_probabilities(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """log π of each action: [frames, output_size] and [frames, ...] give [frames]."""


class CategoricalSampler:
    """π(a) = softmax(output)_a, for a `Discrete` space."""

    def __init__(self, action_space: spaces.Space[Any]) -> None:
        if not isinstance(action_space, spaces.Discrete):
            raise ValueError(f"sampler 'categorical' needs Discrete actions, not {action_space}")
        self.output_size = int(action_space.n)
        self._first_action = int(action_space.start)

    def sample(self, output: Output, random: np.random.Generator) -> tuple[int, float]:
        """Gumbel-max: argmax(output + Gumbel noise) is distributed as softmax(output)."""
        index = int((output + random.gumbel(size=len(output))).argmax())
        return self._first_action + index, float(output[index] - np.logaddexp.reduce(output))

    def greedy(self, output: Output) -> int:
        return self._first_action + int(output.argmax())

    def log_probabilities(self, outputs: Tensor, actions: Tensor) -> Tensor:
        return Categorical(outputs).log_probability(actions - self._first_action)


class GaussianSampler:
    """Independent normal components, for a `Box` of floats.

    The output is the means m, then log σ, which is held within [−5, 2].
    """

    def __init__(self, action_space: spaces.Space[Any]) -> None:
        if not isinstance(action_space, spaces.Box) or np.dtype(action_space.dtype).kind != "f":
            raise ValueError(f"sampler 'gaussian' needs a Box of floats, not {action_space}")
        self._action_size = math.prod(action_space.shape)
        self.output_size = 2 * self._action_size

    def sample(self, output: Output, random: np.random.Generator) -> tuple[Output, float]:
        log_std = output[self._action_size :].clip(*_LOG_STD_RANGE)
        noise = random.standard_normal(self._action_size, dtype=np.float32)
        action = self.greedy(output) + np.exp(log_std) * noise
        return action, float((-0.5 * noise**2 - log_std - HALF_LOG_TWO_PI).sum())

    def greedy(self, output: Output) -> Output:
        return output[: self._action_size]

    def log_probabilities(self, outputs: Tensor, actions: Tensor) -> Tensor:
        means, log_stds = outputs.chunk(2, dim=1)
        return Gaussian(means, log_stds.clamp(*_LOG_STD_RANGE)).log_probability(actions)


def _for_action_space(action_space: spaces.Space[Any]) -> Sampler:
    if isinstance(action_space, spaces.Discrete):
        return CategoricalSampler(action_space)
    if isinstance(action_space, spaces.Box):
        return GaussianSampler(action_space)
    raise ValueError(
        f"no built-in sampler fits actions of {action_space}; set sampler to your own module:Class"
    )


SamplerClass = Callable[[spaces.Space[Any]], Sampler]
_BUILT_IN: dict[str, SamplerClass] = {
    "auto": _for_action_space,
    "categorical": CategoricalSampler,
    "gaussian": GaussianSampler,
}


def find_sampler(name: str) -> SamplerClass:
    """A built-in sampler, or the user's at `module:Class`."""
    if name == "greedy":
        raise ValueError(
            "sampler 'greedy' gives no probability for its actions, so it cannot train; "
            "use categorical or gaussian (evaluation is always greedy)"
        )
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    if ":" not in name:
        raise ValueError(f"sampler must be {', '.join(_BUILT_IN)} or module:Class, not {name!r}")
    found: SamplerClass = import_callable(name, "sampler")
    return found


def sample_with_probability(
    sampler: Sampler, output: Output, random: np.random.Generator
) -> tuple[Any, float]:
    """A missing μ is never taken as 1: that would turn the off-policy correction into noise."""
    drawn = sampler.sample(output, random)
    if not isinstance(drawn, tuple) or len(drawn) != 2 or drawn[1] is None:
        raise ValueError(
            f"sampler {type(sampler).__name__} gives no probability for its action; "
            "its `sample` must return (action, log probability)"
        )
    return drawn[0], float(drawn[1])


def make_sampler(sampler_name: str, action_space: spaces.Space[Any]) -> Sampler:
    """Refuses a sampler that lacks a member, or whose two ways to the probability disagree."""
    sampler = find_sampler(sampler_name)(action_space)
    name = type(sampler).__name__
    for member in ("output_size", "sample", "greedy", "log_probabilities"):
        if not hasattr(sampler, member):
            raise ValueError(f"sampler {name} has no `{member}`; docs/pg.md lists what it needs")
    output = np.linspace(-0.5, 0.5, sampler.output_size, dtype=np.float32)
    action, sampled = sample_with_probability(sampler, output, np.random.default_rng(0))
    actions = torch.from_numpy(np.array([action]))
    scored = sampler.log_probabilities(torch.from_numpy(output[None]), actions)
    if scored.shape != (1,) or not math.isclose(sampled, float(scored), rel_tol=1e-3, abs_tol=1e-3):
        raise ValueError(
            f"sampler {name} gives log probability {sampled:.4g} from `sample` but "
            f"{scored.tolist()} from `log_probabilities`; both must give the same log, one a frame"
        )
    return sampler
