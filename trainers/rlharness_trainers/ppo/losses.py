"""The fast path's losses: `maths.losses` in NumPy, each with its gradient written out."""

from typing import NamedTuple

import numpy as np

from rlharness_trainers.arrays import Array, require_same_shape
from rlharness_trainers.ppo.distributions import Distribution


class Loss(NamedTuple):
    # Of each seed's mean loss, with respect to the network's outputs: [S, k, n].
    gradient: Array
    # The loss's terms and diagnostics for each sample: [S, n].
    metrics: dict[str, Array]


def actor_loss(
    policy: Distribution,
    actions: Array,
    old_log_probabilities: Array,
    advantages: Array,
    *,
    clip_range: float,
    entropy_coefficient: float,
) -> Loss:
    """The clipped surrogate, less an entropy bonus.

        L = −min(ρ A, clip(ρ, 1 − ε, 1 + ε) A) − c H        ρ = π(a|s) / π_old(a|s)

    Its slope in log π is −ρ A, and 0 where the clipped term is the smaller.
    KL(π_old ‖ π) is estimated as ρ − 1 − log ρ.
    """
    log_probability, entropy = policy.log_probability(actions), policy.entropy()
    require_same_shape(new=log_probability.value, old=old_log_probabilities, advantages=advantages)
    log_ratio = log_probability.value - old_log_probabilities
    ratio = np.exp(log_ratio)
    clipped_ratio = np.minimum(np.maximum(ratio, 1 - clip_range), 1 + clip_range)
    penalties = -advantages
    loss, clipped_loss = ratio * penalties, clipped_ratio * penalties
    slope = np.where(loss < clipped_loss, 0, loss)
    gradient = slope[:, None] * log_probability.gradient - entropy_coefficient * entropy.gradient
    return Loss(
        gradient / advantages.shape[-1],
        {
            "policy_loss": np.maximum(loss, clipped_loss),
            "entropy": entropy.value,
            "approx_kl": ratio - 1 - log_ratio,
            "clip_fraction": clipped_ratio != ratio,
        },
    )


def with_kl_penalty(
    loss: Loss, policy: Distribution, reference: Distribution, coefficients: Array
) -> Loss:
    """L + β KL(π ‖ π_reference), with one β for each seed."""
    divergence = policy.divergence_from(reference)
    weights = (coefficients / divergence.value.shape[-1]).astype(loss.gradient.dtype)
    return Loss(
        loss.gradient + weights[:, None, None] * divergence.gradient,
        loss.metrics | {"reference_kl": divergence.value},
    )


def critic_loss(values: Array, old_values: Array, returns: Array, clip_range: float | None) -> Loss:
    """The squared error, or with a clip range ε the worse of it and the clipped value's.

        L = max((V − G)², (V_old + clip(V − V_old, −ε, ε) − G)²)

    Its slope in V is 2 (V − G), and 0 where the clipped term is the larger.
    """
    require_same_shape(values=values, old_values=old_values, returns=returns)
    error = values - returns
    loss = error * error
    if clip_range is not None:
        clipped = np.minimum(np.maximum(values, old_values - clip_range), old_values + clip_range)
        clipped_loss = np.square(clipped - returns)
        error = np.where(loss < clipped_loss, 0, error)
        loss = np.maximum(loss, clipped_loss)
    return Loss(error[:, None] * (2 / values.shape[-1]), {"value_loss": loss})
