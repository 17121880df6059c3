"""Batched policy gradient with a critic, online or with background actors."""

from rlharness_trainers.pg.config import PGConfig
from rlharness_trainers.pg.trainer import PG

__all__ = ["PG", "PGConfig"]
