"""A trainer whose return is a known function of its settings, plus seeded noise."""

import os
import random
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Config:
    env: str = "none"
    total_env_steps: int = 4
    actor_epochs: int = 2
    critic_epochs: int | None = None
    rate: float = 0.5
    sizes: tuple[int, ...] = (1,)
    effect: float = 1.0
    noise: float = 0.1
    fault: str = ""
    """What happens with two actor epochs and one critic epoch, while the file `broken` exists."""

    aliases = {"n_epochs": "actor_epochs"}  # noqa: RUF012

    def __post_init__(self):
        if self.critic_epochs is None:
            object.__setattr__(self, "critic_epochs", self.actor_epochs)
        if not 1 <= self.actor_epochs * self.critic_epochs <= 64:
            raise ValueError("actor_epochs × critic_epochs must be from 1 to 64")


class Toy:
    """The best setting has one actor epoch, many critic epochs, and a rate of 0.8."""

    Config = Config

    def __init__(self, config, seed):
        self.config, self.seed, self.env_steps = config, seed, 0
        chosen = (config.actor_epochs, config.critic_epochs) == (2, 1)
        chosen = chosen and (config.fault != "wait" or seed == 1)
        self.fault = config.fault if chosen and Path("broken").exists() else ""
        if self.fault == "build":
            raise RuntimeError("it cannot be built")

    @staticmethod
    def make_env(config):
        return None

    def update(self):
        config = self.config
        if self.fault == "crash" and self.seed == 1:
            raise RuntimeError("it broke")
        if self.fault == "exit":
            os._exit(3)
        if self.fault == "wait" and self.env_steps == 2:
            Path("waiting").touch()
            while Path("broken").exists():
                time.sleep(0.05)
        self.env_steps += 1
        epochs = (config.actor_epochs, config.critic_epochs)
        with Path("updates.log").open("a") as log:
            log.write(f"{epochs} seed {self.seed} step {self.env_steps}\n")
        quality = epochs[1] - epochs[0] - 20 * (config.rate - 0.8) ** 2
        luck = random.Random(f"{self.seed} {epochs} {config.rate}").gauss(0, config.noise)
        value = (
            float(self.fault) if self.fault in ("nan", "inf") else config.effect * quality + luck
        )
        if config.env == "huge":  # Here the order of the settings is reversed.
            value = -1000 * value
        return {"episode_return": value, "gradient_steps": self.env_steps * sum(epochs)}

    def policy(self):
        raise NotImplementedError

    def state_dict(self):
        return {"env_steps": self.env_steps}

    def load_state_dict(self, state):
        self.env_steps = state["env_steps"]
