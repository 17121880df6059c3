"""Made-up runs and results to report on."""

import numpy as np

from rlharness_core.checking.model.result import CheckResult, SideInfo
from rlharness_core.records.histories import Curve, Provenance, RunGroup, RunHistory


def curve(env_steps, values):
    return Curve(np.array(env_steps, np.int64), np.array(values, np.float64))


def learning_group(name, top, *, seeds=12, points=100, env="CartPole-v1", **fields):
    """Noisy curves that rise from 20 towards `top`, with a falling loss."""
    generator = np.random.default_rng([int(top), seeds])
    progress = np.linspace(0.01, 1, points)
    runs = []
    for seed in range(seeds):
        rise = 1 / (1 + np.exp(-14 * (progress - generator.normal(0.35, 0.03))))
        returns = 20 + (top - 20) * rise * generator.normal(1, 0.03, points)
        losses = np.exp(-3 * progress) * generator.lognormal(0, 0.1, points)
        curves = {
            "episode_return": curve(progress * 100_000, returns),
            "value_loss": curve(progress * 100_000, losses),
        }
        runs.append(RunHistory(f"seed {seed}", curves, env=env, seed=seed, **fields))
    return RunGroup(name, tuple(runs))


def level_group(name, levels, env=None):
    """One run for each level: 0 at first, at its level from half-way on."""
    runs = [
        RunHistory(f"seed {seed}", {"episode_return": curve([0, 500, 1000], [0, x, x])}, env=env)
        for seed, x in enumerate(levels)
    ]
    return RunGroup(name, tuple(runs))


def provenance(commit="a" * 40, diff="", torch="2.13.0"):
    return Provenance(commit, diff, {"torch": torch, "numpy": "2.4.6"}, {"threads": "1"})


def check_result(**fields):
    defaults = {
        "name": "ppo-cartpole",
        "verdict": "identical",
        "passed": True,
        "require": "rounding",
        "summary": "same computation, bit for bit",
        "base": SideInfo("HEAD", "0e941f30e" + "0" * 31),
        "head": SideInfo("working tree"),
        "command": "rlharness check --base 0e941f30e ppo-cartpole",
    }
    return CheckResult(**{**defaults, **fields})
