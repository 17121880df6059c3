"""The fast path's distributions, from the actor's outputs [S, k, n], over actions [S, a, n].

These are `maths.distributions` in NumPy. Each quantity comes with its gradient with respect to the
outputs.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np

from rlharness_trainers.arrays import Array


class Differentiated(NamedTuple):
    value: Array  # [S, n]
    gradient: Array  # [S, k, n]


class Distribution(Protocol):
    def log_probability(self, actions: Array) -> Differentiated: ...

    def entropy(self) -> Differentiated: ...

    def divergence_from(self, other: Self) -> Differentiated:
        """KL(self ‖ other)."""


class Categorical:
    """p = softmax(z) over the logits z."""

    def __init__(self, logits: Array) -> None:
        shifted = logits - logits.max(1, keepdims=True)
        weights = np.exp(shifted)
        total = weights.sum(1, keepdims=True)
        self.p = weights / total
        self.log_p = shifted - np.log(total)

    def log_probability(self, actions: Array) -> Differentiated:
        """log p_a, with gradient onehot(a) − p."""
        chosen = (actions == np.arange(self.p.shape[1])[:, None]).astype(self.p.dtype)
        return Differentiated((chosen * self.log_p).sum(1), chosen - self.p)

    def entropy(self) -> Differentiated:
        """H = −Σ p log p, with gradient −p (log p + H)."""
        return self._expectation(-self.log_p)

    def divergence_from(self, other: Self) -> Differentiated:
        """KL = Σ p log(p / q), with gradient p (log(p / q) − KL)."""
        return self._expectation(self.log_p - other.log_p)

    def _expectation(self, surprise: Array) -> Differentiated:
        mean = (self.p * surprise).sum(1)
        return Differentiated(mean, self.p * (surprise - mean[:, None]))


class MultiCategorical:
    """Independent choices, each from its own slice of the logits. Their quantities add up."""

    def __init__(self, logits: Array, slices: Sequence[slice]) -> None:
        self.parts = [Categorical(logits[:, part]) for part in slices]

    def log_probability(self, actions: Array) -> Differentiated:
        return _joint(
            [part.log_probability(actions[:, i : i + 1]) for i, part in enumerate(self.parts)]
        )

    def entropy(self) -> Differentiated:
        return _joint([part.entropy() for part in self.parts])

    def divergence_from(self, other: Self) -> Differentiated:
        pairs = zip(self.parts, other.parts, strict=True)
        return _joint([ours.divergence_from(theirs) for ours, theirs in pairs])


class Gaussian:
    """Independent normal components. The outputs are the means μ, and then log σ."""

    def __init__(self, outputs: Array) -> None:
        size = outputs.shape[1] // 2
        self.mean, self.log_std = outputs[:, :size], outputs[:, size:]
        self.std = np.exp(self.log_std)

    def log_probability(self, actions: Array) -> Differentiated:
        """Σ −u²/2 − log σ − log(2π)/2 for u = (a − μ) / σ, with gradients u / σ and u² − 1."""
        deviation = (actions - self.mean) / self.std
        squared = deviation * deviation
        terms = -0.5 * squared - self.log_std - 0.5 * math.log(2 * math.pi)
        return self._summed(terms, deviation / self.std, squared - 1)

    def entropy(self) -> Differentiated:
        """Σ log σ + log(2πe)/2, with gradients 0 and 1."""
        terms = self.log_std + 0.5 * math.log(2 * math.pi * math.e)
        return self._summed(terms, np.zeros_like(terms), np.ones_like(terms))

    def divergence_from(self, other: Self) -> Differentiated:
        """Σ log(σ'/σ) + (v + u² − 1)/2 for v = σ²/σ'² and u = (μ − μ') / σ'.

        The gradients are u / σ' and v − 1.
        """
        shift = (self.mean - other.mean) / other.std
        excess = np.square(self.std / other.std) - 1
        terms = other.log_std - self.log_std + 0.5 * (excess + shift * shift)
        return self._summed(terms, shift / other.std, excess)

    @staticmethod
    def _summed(terms: Array, by_mean: Array, by_log_std: Array) -> Differentiated:
        return Differentiated(terms.sum(1), np.concatenate((by_mean, by_log_std), axis=1))


def _joint(parts: Sequence[Differentiated]) -> Differentiated:
    values, gradients = zip(*parts, strict=True)
    return Differentiated(sum(values[1:], values[0]), np.concatenate(gradients, axis=1))
