"""Passes over a rollout in minibatches: the loop that both the actor and the critic learn in."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from rlharness_trainers.lm_ppo.config import LMPPOConfig
from rlharness_trainers.lm_ppo.models import trained_parameters
from rlharness_trainers.streams import restore_stream, stream, stream_state

TokenLoss = Callable[[Tensor], tuple[Tensor, dict[str, Tensor]]]
"""From some responses' rows to the loss and the metrics of each of their unmasked tokens."""


class Learner:
    """One network with its optimizer, its epochs and its count of gradient steps."""

    def __init__(self, role: str, module: nn.Module, config: LMPPOConfig, seed: int) -> None:
        self._role, self._config = role, config
        self._prefix = "critic_" if role == "critic" else ""
        self._epochs: int = getattr(config, f"{role}_epochs")
        self._minibatch_size: int = getattr(config, f"{self._prefix}minibatch_size")
        self._learning_rate: float = getattr(config, f"{self._prefix}learning_rate")
        self.parameters = trained_parameters(module)
        self._optimizer = torch.optim.AdamW(
            self.parameters.values(),
            lr=self._learning_rate,
            eps=config.adam_epsilon,
            weight_decay=config.weight_decay,
            fused=True,
        )
        self._stream = stream(seed, f"{role} minibatches")
        self.gradient_steps = 0

    def learn(
        self, loss_of: TokenLoss, mask: Tensor, rate_factor: float
    ) -> list[dict[str, Tensor]]:
        """Make every epoch's gradient steps, and return the metrics of each step."""
        learning_rate = rate_factor * self._learning_rate
        self._optimizer.param_groups[0]["lr"] = learning_rate
        steps = []
        for _ in range(self._epochs):
            order = torch.tensor(self._stream.permutation(len(mask)), device=mask.device)
            for rows in order.split(self._minibatch_size):
                metrics = self._accumulate_gradients(loss_of, rows, mask)
                metrics[f"{self._role}_gradient_norm"] = nn.utils.clip_grad_norm_(
                    self.parameters.values(), self._config.max_gradient_norm or math.inf
                )
                self._optimizer.step()
                self._optimizer.zero_grad()
                self.gradient_steps += 1
                steps.append(metrics)
        return steps

    def _accumulate_gradients(
        self, loss_of: TokenLoss, rows: Tensor, mask: Tensor
    ) -> dict[str, Tensor]:
        """The gradient of the mean loss over the minibatch's tokens.

        Each micro-batch's sum is divided by the whole minibatch's number of tokens. A mean of the
        micro-batches' means would give the tokens of short responses more weight.
        """
        token_count, parts = mask[rows].sum(), []
        for micro_batch in rows.split(self._config.micro_batch_size or len(rows)):
            loss, metrics = loss_of(micro_batch)
            (loss.sum() / token_count).backward()
            parts.append(metrics)
        return {name: torch.cat([part[name].detach() for part in parts]) for name in parts[0]}

    def progress(self, rate_factor: float) -> dict[str, float]:
        return {
            f"{self._role}_gradient_steps": self.gradient_steps,
            f"{self._prefix}learning_rate": rate_factor * self._learning_rate,
        }

    def state(self) -> dict[str, Any]:
        return {
            "adam": self._optimizer.state_dict()["state"],
            "minibatch_stream": stream_state(self._stream),
            "gradient_steps": self.gradient_steps,
        }

    def load(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": state["adam"]})
        restore_stream(self._stream, state["minibatch_stream"])
        self.gradient_steps = state["gradient_steps"]


def mean_over_steps(steps: list[dict[str, Tensor]]) -> dict[str, float]:
    """For each metric, the mean over gradient steps of its mean over the step's tokens."""
    return {
        name: float(torch.stack([step[name].float().mean() for step in steps]).mean())
        for name in steps[0]
    }
