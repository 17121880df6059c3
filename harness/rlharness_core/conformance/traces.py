"""Short runs of a trainer, and where two of them first differ."""

import random
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rlharness_core.records.timings import is_timing
from rlharness_core.running.checkpoints import fingerprint

Row = dict[str, float]


class Trace(NamedTuple):
    """Each update's `env_steps` and metrics, timings aside, and the fingerprint after the last."""

    rows: list[Row]
    fingerprint: str


def seed_global_generators(seed: int) -> None:
    """Stand in for whatever a worker ran before this trainer."""
    random.seed(seed)
    np.random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


def row_of(metrics: Any, env_steps: int) -> Row:
    if not isinstance(metrics, Mapping):
        raise TypeError(f"update() must return a dict of numbers, not {type(metrics).__name__}")
    row = {"env_steps": float(env_steps)}
    for name, value in metrics.items():
        try:
            number = None if value is None else float(value)
        except (TypeError, ValueError, RuntimeError):
            raise TypeError(f"the metric {name} is {value!r:.40}; give one number") from None
        if number is not None and not is_timing(str(name)):
            row.setdefault(str(name), number)
    return row


def train(trainer: Any, updates: int, total_env_steps: int) -> Trace:
    """So many more updates, or fewer where the run ends."""
    rows: list[Row] = []
    while len(rows) < updates and trainer.env_steps < total_env_steps:
        rows.append(row_of(trainer.update(), trainer.env_steps))
    return Trace(rows, fingerprint(trainer.state_dict()))


def first_difference(one: Trace, other: Trace, updates_before: int = 0) -> str:
    """In words, or empty if there is none. Values are compared as text, so NaN equals NaN."""
    pairs = zip(one.rows, other.rows, strict=False)
    for update_number, (row, other_row) in enumerate(pairs, start=updates_before + 1):
        for name in row | other_row:
            value, other_value = (str(each.get(name, "missing")) for each in (row, other_row))
            if value != other_value:
                return f"{name} in update {update_number} is {value}, then {other_value}"
    return "" if one.fingerprint == other.fingerprint else "the final parameters differ"
