"""The maths of the batched policy gradient. Every tensor has one entry for each frame."""

from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor


class Loss(NamedTuple):
    """The two terms of the loss, each a sum over frames, and the ratios that weighted the first."""

    actor: Tensor
    critic: Tensor
    importance_ratios: Tensor


def discounted_returns(rewards: Tensor, closing_return: float, gamma: float) -> Tensor:
    """G_t = r_{t+1} + γ G_{t+1} for t < T, from the rewards r_1 … r_T and G_T."""
    _check_shapes(rewards)
    backwards = accumulate(
        reversed(rewards.tolist()),
        lambda later, reward: reward + gamma * later,
        initial=closing_return,
    )
    return torch.tensor(list(backwards)[:0:-1], dtype=torch.float32)


def importance_ratios(log_probabilities: Tensor, behaviour_log_probabilities: Tensor) -> Tensor:
    """ρ_t = min(1, π(a_t|s_t) / μ_t), without a gradient."""
    _check_shapes(log_probabilities, behaviour_log_probabilities)
    return (log_probabilities.detach() - behaviour_log_probabilities).clamp(max=0).exp()


def policy_gradient_loss(
    log_probabilities: Tensor, behaviour_log_probabilities: Tensor, values: Tensor, returns: Tensor
) -> Loss:
    """Σ_t −ρ_t A_t log π(a_t|s_t) and Σ_t (V(s_t) − G_t)², with A_t = G_t − V(s_t).

    ρ, A and G carry no gradient.
    """
    _check_shapes(log_probabilities, values, returns)
    ratios = importance_ratios(log_probabilities, behaviour_log_probabilities)
    errors = returns.detach() - values
    actor = -(ratios * errors.detach() * log_probabilities).sum()
    return Loss(actor, errors.square().sum(), ratios)


def _check_shapes(*tensors: Tensor) -> None:
    shapes = [tuple(tensor.shape) for tensor in tensors]
    if len(set(shapes)) != 1 or len(shapes[0]) != 1:
        raise ValueError(f"expected vectors of one length, not shapes {shapes}")
