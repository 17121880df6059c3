"""A trainer of one seed behind the protocol of a group, so that one loop serves both."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from rlharness_core.experiments.protocol import Policy, Trainer
from rlharness_core.experiments.validation import close


class SingleSeedGroup:
    """One `Trainer` as a `TrainerGroup`. It also counts torch's optimizer steps."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self.optimizer_steps = 0
        self._hook = None
        if optimizers := sys.modules.get("torch.optim.optimizer"):
            self._hook = optimizers.register_optimizer_step_post_hook(self._count)

    def _count(self, *hook_arguments: object) -> None:
        self.optimizer_steps += 1

    @property
    def env_steps(self) -> int:
        return self._trainer.env_steps

    @property
    def exact_resume(self) -> bool:
        return getattr(self._trainer, "exact_resume", True)

    def update(self) -> Sequence[Mapping[str, float]]:
        return [self._trainer.update()]

    def policy(self, seed_index: int) -> Policy:
        return self._trainer.policy()

    def state_dict(self, seed_index: int) -> dict[str, Any]:
        return self._trainer.state_dict()

    def load_state_dict(self, seed_index: int, state: dict[str, Any]) -> None:
        self._trainer.load_state_dict(state)

    def close(self) -> None:
        if self._hook:
            self._hook.remove()
        close(self._trainer)
