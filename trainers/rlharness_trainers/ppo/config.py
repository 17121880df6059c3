"""PPO's settings: one flat table, validated before anything trains."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from rlharness_trainers import config_rules as rules
from rlharness_trainers.envs.making import EnvConfig
from rlharness_trainers.imports import import_callable
from rlharness_trainers.schedules import check_schedule, find_schedule


@dataclass(frozen=True, kw_only=True)
class PPOConfig(EnvConfig):
    """Every `critic_` key that is left out takes the actor's value."""

    # Rounded up to whole rollouts of num_envs × rollout_steps.
    total_env_steps: int = 100_000
    num_envs: int = 4
    rollout_steps: int = 512
    # Step classic control as array operations. Other environments are always Gymnasium's own.
    batched_env: bool = True

    # Passes over each rollout.
    actor_epochs: int = 10
    critic_epochs: int | None = None
    # "repeat" shuffles once, and takes all passes over a minibatch back to back.
    epoch_order: Literal["reshuffle", "repeat"] = "reshuffle"
    minibatch_size: int = 64
    critic_minibatch_size: int | None = None
    # The actor stops for this rollout once a minibatch's KL exceeds 1.5 × target_kl.
    target_kl: float | None = None

    learning_rate: float = 3e-4
    critic_learning_rate: float | None = None
    # constant, linear, cosine, or module:function from progress in [0, 1] to a factor.
    learning_rate_schedule: str = "constant"
    adam_epsilon: float = 1e-5
    # For the actor and the critic separately.
    max_gradient_norm: float | None = 0.5

    gamma: float = 0.99
    gae_lambda: float = 0.95
    clip_range: float = 0.2
    clip_range_schedule: str = "constant"
    value_clip_range: float | None = None
    entropy_coefficient: float = 0.0
    entropy_schedule: str = "constant"
    normalize_advantages: bool = True
    normalize_observations: bool = False
    normalize_rewards: bool = False

    hidden_sizes: tuple[int, ...] = (64, 64)
    activation: Literal["tanh", "relu"] = "tanh"
    initial_log_std: float = 0.0
    # module:Class in place of the perceptron: Class(observation_space, output_size, **kwargs).
    actor: str | None = None
    critic: str | None = None
    actor_kwargs: dict[str, Any] = field(default_factory=dict)
    # The actor's, if the critic is of the same class.
    critic_kwargs: dict[str, Any] | None = None
    device: str = "cpu"

    # Start from this file's networks and normalisers, with new optimizers.
    initial_checkpoint: str | None = None
    # β, the weight of KL(policy ‖ the checkpoint's policy) in the actor's loss.
    kl_penalty: float = 0.0
    # If given, β adapts to hold that KL here, by up to 20% every kl_penalty_horizon env steps.
    kl_penalty_target: float | None = None
    kl_penalty_horizon: int = 10_000

    aliases: ClassVar[dict[str, str]] = {
        "ppo_epochs": "actor_epochs",
        "n_epochs": "actor_epochs",
        "update_epochs": "actor_epochs",
        "actor_learning_rate": "learning_rate",
        "actor_minibatch_size": "minibatch_size",
        "lr": "learning_rate",
        "total_timesteps": "total_env_steps",
        "n_envs": "num_envs",
        "n_steps": "rollout_steps",
        "ent_coef": "entropy_coefficient",
        "clip_range_vf": "value_clip_range",
        "max_grad_norm": "max_gradient_norm",
    }
    ambiguous: ClassVar[dict[str, tuple[str, ...]]] = {
        "epochs": ("actor_epochs", "critic_epochs", "total_env_steps"),
        "steps": ("total_env_steps", "rollout_steps"),
        "batch_size": ("minibatch_size", "rollout_steps"),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        rules.critic_follows_actor(self)
        rules.check_values(self, _RULES)
        self._check_combinations()
        for key in ("learning_rate_schedule", "clip_range_schedule", "entropy_schedule"):
            check_schedule(getattr(self, key), key, map(self.progress, range(self.updates)))
        if self.critic_kwargs is None:
            inherited = self.actor_kwargs if self.critic == self.actor else {}
            object.__setattr__(self, "critic_kwargs", dict(inherited))
        for key in ("actor", "critic"):
            if getattr(self, key) is not None:
                import_callable(getattr(self, key), key)
            elif getattr(self, f"{key}_kwargs"):
                raise ValueError(
                    f"{key}_kwargs is for a network of your own; set {key} = module:Class, or use "
                    "hidden_sizes for the built-in one"
                )

    @property
    def rollout_size(self) -> int:
        """Environment steps of one seed in each update."""
        return self.num_envs * self.rollout_steps

    @property
    def updates(self) -> int:
        return math.ceil(self.total_env_steps / self.rollout_size)

    def progress(self, update_index: int) -> float:
        """The share of the run that is over when an update starts. It never passes 1."""
        return min(update_index / self.updates, 1.0)

    def plan(self) -> dict[str, float]:
        """What the run will do. With `target_kl`, the actor's steps are an upper bound."""
        assert self.critic_epochs and self.critic_minibatch_size and self.critic_learning_rate
        actor_steps = self._gradient_steps(self.actor_epochs, self.minibatch_size)
        critic_steps = self._gradient_steps(self.critic_epochs, self.critic_minibatch_size)
        schedule = find_schedule(self.learning_rate_schedule)
        first, last = schedule(0.0), schedule(self.progress(self.updates - 1))
        plan = {
            "env_steps": self.updates * self.rollout_size,
            "updates": self.updates,
            "actor_gradient_steps": actor_steps,
            "critic_gradient_steps": critic_steps,
            "optimizer_steps": actor_steps + critic_steps,
            "first_learning_rate": first * self.learning_rate,
            "last_learning_rate": last * self.learning_rate,
        }
        if self.critic_learning_rate != self.learning_rate:
            plan["first_critic_learning_rate"] = first * self.critic_learning_rate
            plan["last_critic_learning_rate"] = last * self.critic_learning_rate
        return plan

    def _gradient_steps(self, epochs: int, minibatch_size: int) -> int:
        return self.updates * epochs * math.ceil(self.rollout_size / minibatch_size)

    def _check_combinations(self) -> None:
        for key in ("minibatch_size", "critic_minibatch_size"):
            if getattr(self, key) > self.rollout_size:
                raise ValueError(
                    f"{key} ({getattr(self, key)}) is larger than a rollout of num_envs × "
                    f"rollout_steps = {self.rollout_size}; lower it, or raise one of those"
                )
        if self.kl_penalty and self.initial_checkpoint is None:
            raise ValueError("kl_penalty needs initial_checkpoint: the policy to stay close to")
        if self.kl_penalty_target is not None:
            if not self.kl_penalty:
                raise ValueError("kl_penalty_target needs a kl_penalty above 0 to start from")
            if self.kl_penalty_horizon < self.rollout_size:
                raise ValueError(
                    f"kl_penalty_horizon ({self.kl_penalty_horizon}) must be at least one rollout "
                    f"of {self.rollout_size} env steps"
                )


_RULES = {
    rules.AT_LEAST_ONE: "total_env_steps num_envs rollout_steps actor_epochs critic_epochs "
    "minibatch_size critic_minibatch_size kl_penalty_horizon",
    rules.ABOVE_ZERO_AND_FINITE: "learning_rate critic_learning_rate adam_epsilon clip_range "
    "value_clip_range target_kl kl_penalty_target",
    rules.ABOVE_ZERO: "max_gradient_norm",
    rules.NOT_NEGATIVE: "entropy_coefficient kl_penalty",
    rules.FRACTION: "gamma gae_lambda",
    rules.FINITE: "initial_log_std",
    rules.LAYER_SIZES: "hidden_sizes",
    rules.one_of("reshuffle", "repeat"): "epoch_order",
    rules.one_of("tanh", "relu"): "activation",
}
