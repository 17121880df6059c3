"""Turn points as they were written into a curve whose steps rise strictly."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from rlharness_core.logs.log import Points
from rlharness_core.records.histories import Curve


def is_unordered(env_steps: NDArray[np.int64]) -> bool:
    """Whether the steps go back too often for restarts to be the reason."""
    changes = np.diff(env_steps)
    falls, rises = int((changes < 0).sum()), int((changes > 0).sum())
    return falls > rises or (falls > 2 and 4 * falls > rises)


def to_curve(points: Points, note: Callable[[str], None]) -> Curve:
    """Drop what a restart wrote again, and average the values that share a step."""
    env_steps, values = points.env_steps, points.values
    if is_unordered(env_steps):
        note(
            "the steps are out of order, so they are sorted and equal ones averaged;"
            " if these are several runs, tell them apart by a `seed` column or by folders"
        )
    else:
        kept = _survives_restarts(env_steps, points.sessions)
        if not kept.all():
            env_step = env_steps[~kept].min()
            if kept[0]:
                note(f"steps repeat from {env_step:,}, as after a restart: the later values count")
            else:
                note(
                    "the steps start over, and only the last pass counts; if these are several"
                    " runs, tell them apart by a `seed` column or by folders"
                )
        env_steps, values = env_steps[kept], values[kept]
    distinct, index, counts = np.unique(env_steps, return_inverse=True, return_counts=True)
    return Curve(distinct, (np.bincount(index, values) / counts).astype(np.float64))


def _survives_restarts(
    env_steps: NDArray[np.int64], sessions: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Which points count. One does not if the log later starts again from its step or before.

    The same step twice in a row is two episodes that ended together, unless the log is on a
    regular grid that seldom repeats: then it is a restart too.
    """
    changes = np.diff(env_steps)
    repeats = changes == 0
    is_grid = len(np.unique(changes[changes > 0])) == 1 and 3 * repeats.sum() <= len(changes)
    restarts = (changes < 0) | (repeats & (is_grid | (np.diff(sessions) != 0)))
    never = np.iinfo(np.int64).max
    restarts_from = np.append(np.where(restarts, env_steps[1:], never), never)
    survives: NDArray[np.bool_] = env_steps < np.minimum.accumulate(restarts_from[::-1])[::-1]
    return survives


def without_placeholders(returns: Curve) -> Curve:
    """Drop the NaN that stands for "no episode ended", and keep the NaN of a diverged run."""
    kept = ~np.isnan(returns.values)
    if returns.ends_in_nan:
        kept[np.flatnonzero(kept).max(initial=-1) + 1 :] = True
    return Curve(returns.env_steps[kept], returns.values[kept])
