"""What the actor and the critic minimise on one minibatch.

Each objective has two forms. `loss` is the reference: torch, for one seed, left to autograd.
`fast_loss` is the same maths in NumPy, for all seeds at once, with its gradient written out. Tests
hold the second to the first.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from rlharness_trainers.arrays import Array
from rlharness_trainers.maths.advantages import standardized
from rlharness_trainers.maths.losses import clipped_squared_error, clipped_surrogate
from rlharness_trainers.ppo import advantages as fast_advantages
from rlharness_trainers.ppo.actions import ActionHead
from rlharness_trainers.ppo.losses import Loss, actor_loss, critic_loss, with_kl_penalty


class Objective(Protocol):
    """The `columns` are a minibatch's part of the arrays that were given to `Learner.learn`."""

    @property
    def loss(self) -> Callable[..., tuple[Tensor, dict[str, Tensor]]]:
        """From a seed's index, outputs [n, k] and columns to the mean loss and metrics [n]."""

    @property
    def fast_loss(self) -> Callable[..., Loss]:
        """From outputs [S, k, n] and columns to the outputs' gradient and metrics [S, n]."""


@dataclass(frozen=True)
class ActorObjective:
    """L = clipped surrogate − c H(π) + β KL(π ‖ π_reference)."""

    head: ActionHead
    clip_range: float
    entropy_coefficient: float
    normalize_advantages: bool
    kl_penalties: Array
    """β for each seed. It applies only where there are `reference_outputs`."""

    def loss(
        self,
        seed_index: int,
        outputs: Tensor,
        actions: Tensor,
        old_log_probabilities: Tensor,
        advantages: Tensor,
        reference_outputs: Tensor | None = None,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        policy = self.head.distribution(outputs)
        if self.normalize_advantages:
            advantages = standardized(advantages)
        surrogate = clipped_surrogate(
            policy.log_probability(actions), old_log_probabilities, advantages, self.clip_range
        )
        metrics = {
            "policy_loss": surrogate.loss,
            "entropy": policy.entropy(),
            "approx_kl": surrogate.approx_kl,
            "clip_fraction": surrogate.clipped,
        }
        loss = surrogate.loss - self.entropy_coefficient * metrics["entropy"]
        if reference_outputs is not None:
            reference = self.head.distribution(reference_outputs)
            metrics["reference_kl"] = policy.divergence_from(reference)
            loss = loss + float(self.kl_penalties[seed_index]) * metrics["reference_kl"]
        return loss.mean(), metrics

    def fast_loss(
        self,
        outputs: Array,
        actions: Array,
        old_log_probabilities: Array,
        advantages: Array,
        reference_outputs: Array | None = None,
    ) -> Loss:
        policy = self.head.fast_distribution(outputs)
        if self.normalize_advantages:
            advantages = fast_advantages.standardized(advantages)
        loss = actor_loss(
            policy,
            actions.swapaxes(1, 2),
            old_log_probabilities,
            advantages,
            clip_range=self.clip_range,
            entropy_coefficient=self.entropy_coefficient,
        )
        if reference_outputs is None:
            return loss
        reference = self.head.fast_distribution(reference_outputs.swapaxes(1, 2).copy())
        return with_kl_penalty(loss, policy, reference, self.kl_penalties)


@dataclass(frozen=True)
class CriticObjective:
    """L = (V − G)², or with a clip range the larger of that and the clipped value's error."""

    clip_range: float | None

    def loss(
        self, seed_index: int, outputs: Tensor, old_values: Tensor, returns: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        loss = clipped_squared_error(outputs[:, 0], old_values, returns, self.clip_range).loss
        return loss.mean(), {"value_loss": loss}

    def fast_loss(self, outputs: Array, old_values: Array, returns: Array) -> Loss:
        return critic_loss(outputs[:, 0], old_values, returns, self.clip_range)
