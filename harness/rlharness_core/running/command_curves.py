"""A command's curves from what the probe saw: its episodes, and its calls to loggers."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rlharness_core.execution.training_record import TimedPoints, TrainingRecord
from rlharness_core.logs.log import Log, Points, ReadOptions
from rlharness_core.logs.runs import merge_logs
from rlharness_core.records import metric_names
from rlharness_core.records.histories import EPISODE_RETURN, EPISODE_SUCCESS, Curve
from rlharness_core.records.return_sources import with_episodes


def logger_curves(record: TrainingRecord) -> dict[str, Curve]:
    """As the same points would be read from a log file, under the same names."""
    return _as_a_log(record.logged, {name: each.values for name, each in record.logged.items()})


def with_episode_curves(
    curves: Mapping[str, Curve], record: TrainingRecord, *, successes: bool
) -> dict[str, Curve]:
    joined = dict(curves)
    if returns := record.episode_returns:
        joined = with_episodes(joined, Curve(returns.steps, returns.values))
    if successes and (told := record.episode_successes):
        joined[EPISODE_SUCCESS] = Curve(told.steps, told.values)
    return joined


def times_of(record: TrainingRecord, *, episodes: bool) -> dict[str, Curve]:
    """For each of those curves, the time at which it reached each step."""
    # TorchRL's count of frames is the axis of the other curves, so it has to keep its values.
    axis = metric_names.find([metric_names.TOTAL_FRAMES], record.logged) or ""
    columns = {
        name: each.values if name == axis else each.times for name, each in record.logged.items()
    }
    times = _as_a_log(record.logged, columns)
    times.pop(axis.lower(), None)
    if episodes and (returns := record.episode_returns):
        times = with_episodes(times, Curve(returns.steps, returns.times))
        times[EPISODE_SUCCESS] = times[EPISODE_RETURN]
    return times


def _as_a_log(
    logged: Mapping[str, TimedPoints], columns: Mapping[str, np.ndarray]
) -> dict[str, Curve]:
    metrics, spellings = {}, Counter(name.lower() for name in logged)
    for name, points in logged.items():
        own_name = name if spellings[name.lower()] > 1 else name.lower()
        metrics[own_name] = Points(points.steps, columns[name], np.zeros_like(points.steps))
    log = Log(Path(), "table", metrics)
    return dict(merge_logs("", Path(), [log], ReadOptions()).curves)
