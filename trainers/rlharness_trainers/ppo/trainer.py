"""PPO as a plug-in trainer: one seed is a group of one."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from rlharness_trainers.envs.making import Env, make_env
from rlharness_trainers.ppo.config import PPOConfig

if TYPE_CHECKING:
    from rlharness_trainers.ppo.group import PPOGroup


class PPO:
    """One run of PPO. Call `update` until `env_steps` reaches `config.total_env_steps`."""

    Config = PPOConfig

    def __init__(self, config: PPOConfig, seed: int) -> None:
        self._group = self.group(config, [seed])

    @classmethod
    def group(cls, config: PPOConfig, seeds: Sequence[int]) -> "PPOGroup":
        """Train several seeds together, each exactly as it would train alone."""
        # Imported here so that a process that only reads a config never loads torch.
        from rlharness_trainers.ppo.group import PPOGroup

        return PPOGroup(config, seeds)

    @staticmethod
    def make_env(config: PPOConfig) -> Env:
        """One environment like those that it trains in."""
        return make_env(config)

    @property
    def env_steps(self) -> int:
        return self._group.env_steps

    @property
    def exact_resume(self) -> bool:
        """False once `load_state_dict` has failed to restore something exactly."""
        return self._group.exact_resume

    def update(self) -> dict[str, float]:
        """Collect one rollout and learn from it."""
        return self._group.update()[0]

    def policy(self) -> Callable[[Any], Any]:
        """A frozen copy of the policy, from an observation to the greedy action."""
        return self._group.policy(0)

    def state_dict(self) -> dict[str, Any]:
        return self._group.state_dict(0)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._group.load_state_dict(0, state)

    def close(self) -> None:
        self._group.close()
