"""A user's trainer in plain Python that can be told to go wrong. Tests copy it into projects."""

import contextlib
import os
import random
import signal
import time
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

STEPS_PER_UPDATE = 10
GAIN = 1.0


@dataclass(frozen=True)
class ToyConfig:
    env: str = "Echo"
    total_env_steps: int = 200
    learning_rate: float = 0.1
    actor_epochs: int = 1
    fault: str = ""
    """What `faulty_seed` does at `fault_env_steps`: raise, die, nan or nan-raise."""
    faulty_seed: int = 0
    fault_env_steps: int = 100
    brake: str = ""
    """A folder. While it exists, updates are slow and leave a file `<seed>-<pid>-<step>` there."""
    seeded: bool = True
    exact: bool = True

    aliases: ClassVar = {"n_epochs": "actor_epochs"}
    ambiguous: ClassVar = {"epochs": ("actor_epochs", "critic_epochs")}

    def __post_init__(self):
        if self.learning_rate <= 0:
            raise ValueError("learning_rate must be above 0")

    def plan(self):
        return {"updates": -(-self.total_env_steps // STEPS_PER_UPDATE)}


class Echo:
    """Three steps, each rewarded with the action."""

    def reset(self, seed):
        self.left = 3
        return 0.0, {}

    def step(self, action):
        self.left -= 1
        return 0.0, action, self.left == 0, False, {}


class Toy:
    """Its one weight drifts towards 1, with noise."""

    Config = ToyConfig

    def __init__(self, config, seed):
        self.config, self.seed = config, seed
        self.random = random.Random(seed if config.seeded else None)
        self.weight, self.env_steps = 0.0, 0
        self.exact_resume = config.exact

    @staticmethod
    def make_env(config):
        return Echo()

    def update(self):
        config = self.config
        self.env_steps += STEPS_PER_UPDATE
        if config.brake and Path(config.brake).exists():
            time.sleep(0.02)
            with contextlib.suppress(FileNotFoundError):
                Path(config.brake, f"{self.seed}-{os.getpid()}-{self.env_steps}").touch()
        if self.seed == config.faulty_seed and self.env_steps == config.fault_env_steps:
            if "nan" in config.fault:
                self.weight = float("nan")
            if "raise" in config.fault:
                raise RuntimeError("the toy broke")
            if config.fault == "die":
                os.kill(os.getpid(), signal.SIGKILL)
        for _ in range(config.actor_epochs):
            error = GAIN - self.weight + self.random.gauss(0, 0.1)
            self.weight += config.learning_rate * error
        return {"episode_return": 3 * self.weight, "loss[a=1]": error**2, "unknown": float("nan")}

    def policy(self):
        weight = self.weight
        return lambda observation: weight

    def state_dict(self):
        state = {"parameters": {"weight": self.weight}, "env_steps": self.env_steps}
        return {**state, "random": self.random.getstate()}

    def load_state_dict(self, state):
        self.weight, self.env_steps = state["parameters"]["weight"], state["env_steps"]
        if self.config.exact:
            self.random.setstate(state["random"])


class StackedToy(Toy):
    @classmethod
    def group(cls, config, seeds):
        return ToyGroup([cls(config, seed) for seed in seeds])


class ToyGroup:
    def __init__(self, toys):
        self.toys = toys
        self.exact_resume = toys[0].exact_resume

    @property
    def env_steps(self):
        return self.toys[0].env_steps

    def update(self):
        return [toy.update() for toy in self.toys]

    def policy(self, seed_index):
        return self.toys[seed_index].policy()

    def state_dict(self, seed_index):
        return self.toys[seed_index].state_dict()

    def load_state_dict(self, seed_index, state):
        self.toys[seed_index].load_state_dict(state)


class LargeToy(Toy):
    """Its state is too large for the driver's memory, and it exports its policy."""

    BALLAST_BYTES = 13 * 2**20

    def __init__(self, config, seed):
        super().__init__(config, seed)
        self.ballast = random.Random(seed).randbytes(self.BALLAST_BYTES)

    def state_dict(self):
        return {**super().state_dict(), "ballast": self.ballast}

    def load_state_dict(self, state):
        assert state["ballast"] == self.ballast
        super().load_state_dict(state)

    def export_policy(self, folder):
        (folder / "inner").mkdir()
        (folder / "inner" / "weight.txt").write_text(repr(self.weight))
        (folder / "ballast").write_bytes(self.ballast)
        (folder / "empty").touch()
