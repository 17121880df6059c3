"""A policy's distributions over actions. The last axis holds one sample's parameters."""

import math
from collections.abc import Sequence
from typing import Protocol, Self

import torch
from torch import Tensor

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Distribution(Protocol):
    """Each method gives one number for each sample."""

    def log_probability(self, actions: Tensor) -> Tensor: ...

    def entropy(self) -> Tensor: ...

    def divergence_from(self, other: Self) -> Tensor:
        """KL(self ‖ other)."""


class Categorical:
    """p = softmax(z), for logits z [..., k] and actions [...]."""

    def __init__(self, logits: Tensor) -> None:
        self.log_p = logits.log_softmax(-1)

    def log_probability(self, actions: Tensor) -> Tensor:
        """log p_a."""
        return self.log_p.gather(-1, actions.unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        """H = −Σ p log p."""
        return -(self.log_p.exp() * self.log_p).sum(-1)

    def divergence_from(self, other: Self) -> Tensor:
        """KL = Σ p (log p − log q)."""
        return (self.log_p.exp() * (self.log_p - other.log_p)).sum(-1)


class MultiCategorical:
    """Independent choices [..., a], each from its own part of the logits [..., Σ sizes]."""

    def __init__(self, logits: Tensor, sizes: Sequence[int]) -> None:
        self.parts = [Categorical(part) for part in logits.split(list(sizes), dim=-1)]

    def log_probability(self, actions: Tensor) -> Tensor:
        return _total([part.log_probability(actions[..., i]) for i, part in enumerate(self.parts)])

    def entropy(self) -> Tensor:
        return _total([part.entropy() for part in self.parts])

    def divergence_from(self, other: Self) -> Tensor:
        pairs = zip(self.parts, other.parts, strict=True)
        return _total([part.divergence_from(other_part) for part, other_part in pairs])


class Gaussian:
    """Independent normal components [..., a], with means μ and standard deviations σ."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean, self.log_std = mean, log_std

    def log_probability(self, actions: Tensor) -> Tensor:
        """Σ −((a − μ) / σ)² / 2 − log σ − log √(2π)."""
        deviation = (actions - self.mean) / self.log_std.exp()
        return (-0.5 * deviation**2 - self.log_std - HALF_LOG_TWO_PI).sum(-1)

    def entropy(self) -> Tensor:
        """H = Σ log σ + log √(2π) + 1/2."""
        return (self.log_std + HALF_LOG_TWO_PI + 0.5).sum(-1)

    def divergence_from(self, other: Self) -> Tensor:
        """KL = Σ log(σ' / σ) + (σ² + (μ − μ')²) / (2 σ'²) − 1/2."""
        log_ratio = self.log_std - other.log_std
        shift = (self.mean - other.mean) / other.log_std.exp()
        return (0.5 * ((2 * log_ratio).exp() + shift**2 - 1) - log_ratio).sum(-1)


def _total(terms: Sequence[Tensor]) -> Tensor:
    return torch.stack(list(terms)).sum(0)
