"""Proximal policy optimisation, for one seed or for many at once.

Every array has a leading seed axis, and no operation mixes seeds, so a seed's result is the same
alone or in any group. Shapes are written with S seeds, T rollout steps, E environments a seed,
n samples, d observation features, k network outputs and a action components.
"""

from rlharness_trainers.ppo.config import PPOConfig
from rlharness_trainers.ppo.trainer import PPO

__all__ = ["PPO", "PPOConfig"]
