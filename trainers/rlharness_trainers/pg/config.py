"""The settings of the batched policy gradient."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from rlharness_trainers import config_rules as rules
from rlharness_trainers.envs.making import EnvConfig
from rlharness_trainers.pg.samplers import find_sampler
from rlharness_trainers.schedules import PROGRESS_GRID, check_schedule, find_schedule

_RULES = {
    rules.AT_LEAST_ONE: "total_env_steps actor_threads batch_episodes",
    rules.NOT_NEGATIVE: "learning_rate critic_learning_rate",
    rules.FRACTION: "gamma",
    rules.LAYER_SIZES: "hidden_sizes",
    rules.one_of("online", "offline"): "mode",
}


@dataclass(frozen=True, kw_only=True)
class PGConfig(EnvConfig):
    """Each field is a key of an experiment; docs/pg.md describes them."""

    # Episodes that have begun are played to their end, so a run takes a little more.
    total_env_steps: int = 100_000
    # "online": one update after each episode. "offline": actor threads feed a background learner.
    mode: Literal["online", "offline"] = "online"
    # Offline only. Each has an environment of its own.
    actor_threads: int = 4
    # Episodes in one update: new ones first, then a replay of seen ones.
    batch_episodes: int = 10
    # The buffer's size.
    max_episodes: int = 50
    gamma: float = 0.99
    # "categorical", "gaussian", `module:Class`, or "auto" to follow the action space.
    sampler: str = "auto"
    # Of the actor and of the critic, which share no weights.
    hidden_sizes: tuple[int, ...] = (64, 64)
    # Adam's rate for the actor.
    learning_rate: float = 1e-3
    # Higher, because the critic has to reach the scale of the returns.
    critic_learning_rate: float = 1e-2
    # For both rates: "constant", "linear", "cosine" or `module:function`.
    learning_rate_schedule: str = "linear"

    aliases: ClassVar[dict[str, str]] = {
        "actor_learning_rate": "learning_rate",
        "lr": "learning_rate",
        "total_timesteps": "total_env_steps",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        rules.check_values(self, _RULES)
        if self.max_episodes < self.batch_episodes:
            raise ValueError(
                f"max_episodes ({self.max_episodes}) is less than batch_episodes "
                f"({self.batch_episodes}), so a batch could never fill; "
                "raise max_episodes or lower batch_episodes"
            )
        check_schedule(self.learning_rate_schedule, "learning_rate_schedule", PROGRESS_GRID)
        find_sampler(self.sampler)

    def plan(self) -> dict[str, float | str]:
        """What is known before the run. How many updates it takes depends on its episodes."""
        schedule = find_schedule(self.learning_rate_schedule)
        updates = "one per episode" if self.mode == "online" else "at most one per episode"
        return {
            "env_steps": self.total_env_steps,
            "updates": updates,
            "actor_gradient_steps": "one per update",
            "critic_gradient_steps": "one per update",
            "first_learning_rate": self.learning_rate * schedule(0.0),
            "last_learning_rate": self.learning_rate * schedule(1 - 1 / self.total_env_steps),
        }
