"""The one loop that calls a trainer's `update`, for a run, a check and `verify-trainer`."""

import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from rlharness_core.experiments.protocol import TrainerGroup

MAX_STALLED_UPDATES = 10_000


class Update(NamedTuple):
    """What one call of `update` did."""

    env_steps_before: int
    env_steps: int
    seconds: float
    metrics: list[dict[str, float]]
    """One row for each seed."""


def run_updates(group: TrainerGroup, total_env_steps: int) -> Iterator[Update]:
    """Update until the budget is reached, and raise if the trainer breaks the protocol."""
    after, stalled_updates = int(group.env_steps), 0
    while (before := after) < total_env_steps:
        began = time.perf_counter()
        rows = group.update()
        seconds, after = time.perf_counter() - began, int(group.env_steps)
        if after < before:
            raise RuntimeError(f"env_steps fell from {before} to {after}; it must count all steps")
        stalled_updates = 0 if after > before else stalled_updates + 1
        if stalled_updates >= MAX_STALLED_UPDATES:
            raise RuntimeError(f"env_steps has not risen in {stalled_updates:,} updates")
        yield Update(before, after, seconds, [_as_numbers(row) for row in rows])


def _as_numbers(metrics: Any) -> dict[str, float]:
    """A metric that is None is left out."""
    if not isinstance(metrics, Mapping):
        raise TypeError(f"update() must return a dict of numbers, not {type(metrics).__name__}")
    numbers = {}
    for name, given in metrics.items():
        try:
            if given is not None:
                numbers[str(name)] = float(given)
        except (TypeError, ValueError, RuntimeError):
            raise TypeError(f"update() gave {name} = {given!r:.40}, not a number") from None
    return numbers
