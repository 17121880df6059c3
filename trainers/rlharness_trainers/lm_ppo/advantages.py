"""From one score for each response to an advantage for each token. Tensors are [B, T]."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlharness_trainers.maths.advantages import generalized_advantages, standardized


def token_rewards(scores: Tensor, log_ratios: Tensor, mask: Tensor, kl_penalty: float) -> Tensor:
    """r_t = −β log(π_old(a_t) / π_reference(a_t)) + [t is the last token] · score."""
    rewards = -kl_penalty * log_ratios + _is_last(mask) * scores[:, None]
    return rewards.masked_fill(~mask, 0)


def advantages_and_returns(
    rewards: Tensor, values: Tensor, mask: Tensor, *, gamma: float, gae_lambda: float
) -> tuple[Tensor, Tensor]:
    """A = GAE(r, V), whitened over the unmasked tokens, and G = V + A from before the whitening.

    A response terminates at its last token, whether that is an end token or the length limit.
    """
    terminated = _is_last(mask) | ~mask
    by_time = (rewards, values, _following(values), terminated, torch.zeros_like(mask))
    advantages = generalized_advantages(
        *(column.T for column in by_time), gamma=gamma, gae_lambda=gae_lambda
    ).T
    returns = advantages + values
    return scattered(standardized(advantages[mask]), mask), returns


def explained_variance(values: Tensor, returns: Tensor) -> float:
    """1 − Var(G − V) / Var(G), and 0 where the returns do not vary."""
    variance = returns.var(correction=0)
    return float(1 - (returns - values).var(correction=0) / variance) if variance > 0 else 0.0


def scattered(tokens: Tensor, mask: Tensor) -> Tensor:
    """The inverse of `tensor[mask]`, with 0 in the padding."""
    return tokens.new_zeros(mask.shape).masked_scatter(mask, tokens)


def _is_last(mask: Tensor) -> Tensor:
    return mask & ~_following(mask)


def _following(tensor: Tensor) -> Tensor:
    """Entry t + 1 in the place of entry t."""
    return pad(tensor[:, 1:], (0, 1))
