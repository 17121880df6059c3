"""The actor's and the critic's losses. Every tensor has one entry for each sample."""

from typing import NamedTuple

import torch
from torch import Tensor

from rlharness_trainers.arrays import require_same_shape


class ClippedSurrogate(NamedTuple):
    loss: Tensor
    ratio: Tensor
    approx_kl: Tensor
    clipped: Tensor
    """Whether the ratio is outside 1 ± ε."""


class ClippedSquaredError(NamedTuple):
    loss: Tensor
    clipped: Tensor
    """Whether the clipped value's error is the larger, so that there is no gradient."""


class PolicyGradientLoss(NamedTuple):
    actor: Tensor
    critic: Tensor
    importance_ratios: Tensor


def clipped_surrogate(
    log_probabilities: Tensor, old_log_probabilities: Tensor, advantages: Tensor, clip_range: float
) -> ClippedSurrogate:
    """PPO's loss for the actor.

        L = −min(ρ A, clip(ρ, 1 − ε, 1 + ε) A)        ρ = π(a|s) / π_old(a|s)

    KL(π_old ‖ π) is estimated as ρ − 1 − log ρ.
    """
    require_same_shape(new=log_probabilities, old=old_log_probabilities, advantages=advantages)
    log_ratio = log_probabilities - old_log_probabilities
    ratio = log_ratio.exp()
    clipped_ratio = ratio.clamp(1 - clip_range, 1 + clip_range)
    loss = -torch.minimum(ratio * advantages, clipped_ratio * advantages)
    return ClippedSurrogate(loss, ratio, ratio - 1 - log_ratio, clipped_ratio != ratio)


def clipped_squared_error(
    values: Tensor, old_values: Tensor, returns: Tensor, clip_range: float | None
) -> ClippedSquaredError:
    """PPO's loss for the critic. Without a clip range ε it is the first term alone.

    L = max((V − G)², (clip(V, V_old − ε, V_old + ε) − G)²)
    """
    require_same_shape(values=values, old_values=old_values, returns=returns)
    loss = clipped_loss = (values - returns).square()
    if clip_range is not None:
        clipped_values = values.clamp(old_values - clip_range, old_values + clip_range)
        clipped_loss = (clipped_values - returns).square()
    return ClippedSquaredError(torch.maximum(loss, clipped_loss), clipped_loss > loss)


def policy_gradient_loss(
    log_probabilities: Tensor, behaviour_log_probabilities: Tensor, values: Tensor, returns: Tensor
) -> PolicyGradientLoss:
    """The losses of a policy gradient with a critic, on actions that an older policy μ chose.

        actor: −ρ A log π(a|s)        critic: (V − G)²        ρ = min(1, π / μ)        A = G − V

    ρ, A and G carry no gradient.
    """
    require_same_shape(
        new=log_probabilities, behaviour=behaviour_log_probabilities, values=values, returns=returns
    )
    ratios = (log_probabilities.detach() - behaviour_log_probabilities).clamp(max=0).exp()
    errors = returns.detach() - values
    actor = -(ratios * errors.detach() * log_probabilities)
    return PolicyGradientLoss(actor, errors.square(), ratios)
