"""The settings of token-level PPO: one flat table, validated before anything is loaded."""

import math
from dataclasses import dataclass
from importlib.util import find_spec
from typing import ClassVar, Literal

from rlharness_trainers import config_rules as rules
from rlharness_trainers.schedules import PROGRESS_GRID, check_schedule, find_schedule


@dataclass(frozen=True, kw_only=True)
class LMPPOConfig:
    """Sizes count responses. Every `critic_` key that is left out takes the actor's value."""

    # A name on the Hugging Face Hub, a folder, or module:function giving (model, tokenizer).
    model: str
    # A text file with a prompt on each line, a JSON Lines file, or module:function.
    prompts: str
    eval_prompts: str | None = None
    # module:function of (prompts, responses), or the name or folder of a sequence classifier.
    reward: str
    # The label whose probability is the reward. A classifier with one output needs none.
    reward_label: str | None = None
    device: str = "cpu"

    # Generated tokens. The last rollout passes it.
    total_env_steps: int = 100_000
    rollout_responses: int = 64
    max_new_tokens: int = 32
    temperature: float = 1.0
    generation_batch_size: int = 64

    # Only this many of the top transformer layers are trained. None trains the whole model.
    trainable_layers: int | None = None
    # "head" reads the actor's last hidden state. "model" has a transformer of its own.
    critic: Literal["head", "model"] = "head"
    critic_model: str | None = None
    # In these first updates only the critic learns.
    critic_warmup_updates: int = 0

    actor_epochs: int = 4
    critic_epochs: int | None = None
    minibatch_size: int = 16
    critic_minibatch_size: int | None = None
    # Responses in one forward pass. It bounds memory, and changes nothing but rounding.
    micro_batch_size: int | None = None

    learning_rate: float = 1e-5
    critic_learning_rate: float | None = None
    learning_rate_schedule: str = "constant"
    adam_epsilon: float = 1e-8
    weight_decay: float = 0.0
    max_gradient_norm: float | None = 1.0

    gamma: float = 1.0
    gae_lambda: float = 0.95
    clip_range: float = 0.2
    value_clip_range: float | None = 0.2

    # β, the weight of each token's log(π / π_reference) in its reward.
    kl_penalty: float = 0.05
    # If given, β adapts to hold a response's KL here, by up to 20% every kl_penalty_horizon tokens.
    kl_penalty_target: float | None = None
    kl_penalty_horizon: int = 10_000

    aliases: ClassVar[dict[str, str]] = {
        "actor_learning_rate": "learning_rate",
        "lr": "learning_rate",
        "actor_minibatch_size": "minibatch_size",
        "num_rollouts": "rollout_responses",
        "response_length": "max_new_tokens",
        "num_layers_unfrozen": "trainable_layers",
        "critic_warmup": "critic_warmup_updates",
        "init_kl_coef": "kl_penalty",
        "kl_coef": "kl_penalty",
        "lam": "gae_lambda",
        "cliprange": "clip_range",
        "cliprange_value": "value_clip_range",
        "max_grad_norm": "max_gradient_norm",
    }
    ambiguous: ClassVar[dict[str, tuple[str, ...]]] = {
        "ppo_epochs": ("actor_epochs", "critic_epochs"),
        "num_ppo_epochs": ("actor_epochs", "critic_epochs"),
        "epochs": ("actor_epochs", "critic_epochs", "total_env_steps"),
        "batch_size": ("rollout_responses", "minibatch_size", "micro_batch_size"),
    }

    def __post_init__(self) -> None:
        if find_spec("transformers") is None:
            raise ValueError("lm-ppo needs transformers; install it with pip install transformers")
        rules.critic_follows_actor(self)
        rules.check_values(self, _RULES)
        for key in ("minibatch_size", "critic_minibatch_size"):
            if getattr(self, key) > self.rollout_responses:
                raise ValueError(
                    f"{key} ({getattr(self, key)}) is larger than rollout_responses "
                    f"({self.rollout_responses}); lower it, or raise that"
                )
        if self.critic_model is not None and self.critic != "model":
            raise ValueError('critic_model needs critic = "model"; set that, or remove it')
        if self.kl_penalty_target is not None and not self.kl_penalty:
            raise ValueError("kl_penalty_target needs a kl_penalty above 0 to start from")
        check_schedule(self.learning_rate_schedule, "learning_rate_schedule", PROGRESS_GRID)

    def plan(self) -> dict[str, float | str]:
        """What is known before the run. The number of updates depends on the responses' lengths."""
        assert self.critic_epochs and self.critic_minibatch_size
        responses = self.rollout_responses
        fewest_updates = math.ceil(self.total_env_steps / (responses * self.max_new_tokens))
        actor_steps = self.actor_epochs * math.ceil(responses / self.minibatch_size)
        critic_steps = self.critic_epochs * math.ceil(responses / self.critic_minibatch_size)
        schedule = find_schedule(self.learning_rate_schedule)
        return {
            "env_steps": self.total_env_steps,
            "updates": f"at least {fewest_updates:,}",
            "actor_gradient_steps": f"{actor_steps:,} per update",
            "critic_gradient_steps": f"{critic_steps:,} per update",
            "first_learning_rate": self.learning_rate * schedule(0.0),
        }


_RULES = {
    rules.AT_LEAST_ONE: "total_env_steps rollout_responses max_new_tokens generation_batch_size "
    "trainable_layers actor_epochs critic_epochs minibatch_size critic_minibatch_size "
    "micro_batch_size kl_penalty_horizon",
    rules.ABOVE_ZERO_AND_FINITE: "temperature learning_rate critic_learning_rate adam_epsilon "
    "clip_range value_clip_range kl_penalty_target",
    rules.ABOVE_ZERO: "max_gradient_norm",
    rules.NOT_NEGATIVE: "critic_warmup_updates weight_decay kl_penalty",
    rules.FRACTION: "gamma gae_lambda",
    rules.one_of("head", "model"): "critic",
}
