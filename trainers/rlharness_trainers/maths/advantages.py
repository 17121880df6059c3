"""Returns and advantages: how much reward followed each action, and how much was expected."""

from itertools import accumulate

import torch
from torch import Tensor

from rlharness_trainers.arrays import require_same_shape


def discounted_returns(rewards: Tensor, closing_return: float, gamma: float) -> Tensor:
    """G_t = r_{t+1} + γ G_{t+1} for t < T, from one episode's rewards r_1 … r_T and G_T."""
    backwards = accumulate(
        reversed(rewards.tolist()),
        lambda later, reward: reward + gamma * later,
        initial=closing_return,
    )
    return torch.tensor(list(backwards)[:0:-1], dtype=torch.float32)


def generalized_advantages(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    *,
    gamma: float,
    gae_lambda: float,
) -> Tensor:
    """Generalised advantage estimates, with time as the first axis.

        δ_t = r_t + γ (1 − terminated_t) V(s'_t) − V(s_t)
        A_t = δ_t + γ λ (1 − ended_t) A_{t+1}

    s'_t is the state that the action led to, before any reset. So a time limit ends the sum, as
    every episode's end does, but still counts the value of what would have followed.
    """
    require_same_shape(
        rewards=rewards,
        values=values,
        next_values=next_values,
        terminated=terminated,
        truncated=truncated,
    )
    advantages = rewards + gamma * next_values.masked_fill(terminated, 0) - values
    ended = terminated | truncated
    for t in reversed(range(len(advantages) - 1)):
        advantages[t] += gamma * gae_lambda * advantages[t + 1].masked_fill(ended[t], 0)
    return advantages


def standardized(advantages: Tensor) -> Tensor:
    """(A − mean) / (standard deviation + 1e-8) over all entries. One sample stays as it is."""
    if advantages.numel() == 1:
        return advantages
    return (advantages - advantages.mean()) / (advantages.std() + 1e-8)
