"""Short runs of a trainer, and where two of them first differ."""

import random
import sys
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import numpy as np

from rlharness_core.experiments.protocol import TrainerGroup
from rlharness_core.records.histories import Curve
from rlharness_core.records.metric_difference import first_difference
from rlharness_core.records.timings import is_timing
from rlharness_core.running.checkpoints import fingerprint
from rlharness_core.running.metric_log import MetricLog
from rlharness_core.running.updates import run_updates


class ShortRun(NamedTuple):
    """One seed's updates, its metrics with `env_steps` among them, and its final fingerprint."""

    updates: int
    curves: dict[str, Curve]
    fingerprint: str


def seed_global_generators(seed: int) -> None:
    """Stand in for whatever a worker ran before this trainer."""
    random.seed(seed)
    np.random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


def short_runs(
    group: TrainerGroup,
    seed_count: int,
    updates: int,
    total_env_steps: int,
    after_update: Callable[[], object] = lambda: None,
) -> list[ShortRun]:
    """Make this many more updates, or fewer if the run ends first."""
    logs, made = [MetricLog() for _ in range(seed_count)], 0
    for update in islice(run_updates(group, total_env_steps), updates):
        made += 1
        for log, metrics in zip(logs, update.metrics, strict=True):
            log.add(update.env_steps, {"env_steps": update.env_steps, **metrics})
        after_update()
    return [
        ShortRun(made, log.curves(), fingerprint(group.state_dict(index)))
        for index, log in enumerate(logs)
    ]


def describe_difference(one: ShortRun, other: ShortRun) -> str:
    """The first difference in words, or an empty text if there is none."""
    metrics = {name for name in (*one.curves, *other.curves) if not is_timing(name)}
    if first := first_difference(one.curves, other.curves, metrics):
        values = (
            "missing" if each is None else each for each in (first.recorded, first.reproduced)
        )
        return "{} at env step {:,} is {}, then {}".format(first.metric, first.env_steps, *values)
    return "" if one.fingerprint == other.fingerprint else "the final parameters differ"
