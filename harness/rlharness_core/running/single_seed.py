"""A trainer of one seed behind the protocol of a group, so that one loop serves both."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlharness_core.experiments.protocol import Policy, TrainerGroup
from rlharness_core.experiments.validation import close


def build_group(trainer_class: Any, config: Any, seeds: Sequence[int]) -> TrainerGroup:
    """Only a trainer that has `group` can be given more than one seed."""
    if hasattr(trainer_class, "group"):
        group: TrainerGroup = trainer_class.group(config, seeds)
        return group
    return SingleSeedGroup(trainer_class(config, seeds[0]))


class SingleSeedGroup:
    """One `Trainer` as a `TrainerGroup`. It also counts torch's optimizer steps."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self.optimizer_steps = 0
        self._hook = None
        if optimizers := sys.modules.get("torch.optim.optimizer"):
            self._hook = optimizers.register_optimizer_step_post_hook(self._count)

    def _count(self, *hook_arguments: object) -> None:
        self.optimizer_steps += 1

    @property
    def env_steps(self) -> int:
        return int(self._trainer.env_steps)

    @property
    def exact_resume(self) -> bool:
        return getattr(self._trainer, "exact_resume", True)

    def update(self) -> Sequence[Mapping[str, float]]:
        return [self._trainer.update()]

    def policy(self, seed_index: int) -> Policy:
        policy: Policy = self._trainer.policy()
        return policy

    def evaluate(self, episodes: int) -> list[Any]:
        return [self._trainer.evaluate(episodes)]

    def text_samples(self, seed_index: int) -> Any:
        return self._trainer.text_samples()

    def export_policy(self, seed_index: int, folder: Path) -> None:
        self._trainer.export_policy(folder)

    def state_dict(self, seed_index: int) -> dict[str, Any]:
        state: dict[str, Any] = self._trainer.state_dict()
        return state

    def load_state_dict(self, seed_index: int, state: dict[str, Any]) -> None:
        self._trainer.load_state_dict(state)

    def close(self) -> None:
        if self._hook:
            self._hook.remove()
        close(self._trainer)
