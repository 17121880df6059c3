"""How a run looks in MLflow: its tags, its status, and the points that are drawn there."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlharness_core.records.histories import EPISODE_RETURN, EVAL_RETURN, Curve, RunStatus
from rlharness_core.stats.curves import run_score
from rlharness_core.tracking.tracker import Point, mlflow_key

LAYOUT_VERSION = 1

VERSION = "rlharness.version"
KIND = "rlharness.kind"
GROUP = "rlharness.group"
SEED = "rlharness.seed"
ENV = "rlharness.env"
SEEN_ENV = "rlharness.seen_env"
"""The environment that a command was seen to train in. `ENV` is the one that it was given."""
STATUS = "rlharness.status"
"""Only where MLflow's own status does not say enough: `diverged`."""
FINGERPRINT = "rlharness.fingerprint"
ENV_STEPS = "rlharness.env_steps"
SCORE = "rlharness.score"
"""The final value of the learning curve, so that a listing has to read no history."""
STUDY = "rlharness.study"
STUDY_ORIGIN = "rlharness.study.origin"
"""Tells a study's runs from those of another with the same name."""
ERROR = "rlharness.error"
REPRODUCIBLE = "rlharness.reproducible"
OWNER_ID = "rlharness.driver"
"""The command that is writing the run, or was the last to."""
HEARTBEAT = "rlharness.heartbeat"
SUBMISSION = "rlharness.submission"
REUSE_KEY = "rlharness.reuse_key"

TRAINED, IMPORTED = "run", "import"
"""The kinds of one seed's curves. Any other kind is a record, such as a check or a study."""
PARENT = "parent"
"""The kind of the empty run under which MLflow's interface folds the runs of a study."""

HEARTBEAT_EVERY_SECONDS = 120
PRESUMED_DEAD_AFTER_SECONDS = 900

MLFLOW_STATUS: dict[RunStatus, str] = {
    "queued": "SCHEDULED",
    "running": "RUNNING",
    "finished": "FINISHED",
    "diverged": "FAILED",
    "failed": "FAILED",
    "interrupted": "KILLED",
}
NOT_ENDED = ("SCHEDULED", "RUNNING")

POINTS_PER_SUBMISSION, MIN_POINTS, MAX_POINTS = 160, 5, 200
ENV_STEPS_PER_POINT = 20_000
RETURN_POINTS_FACTOR = 8


def as_params(settings: Mapping[str, Any]) -> dict[str, str]:
    """Text as it is, and anything else as JSON."""
    return {
        key: value if isinstance(value, str) else json.dumps(value, default=str)
        for key, value in settings.items()
    }


def score_tag(curves: Mapping[str, Curve]) -> dict[str, str]:
    score = run_score(curves)
    return {} if score is None else {SCORE: repr(score)}


def points_per_metric(seed_count: int, total_env_steps: int) -> int:
    """How many points MLflow gets of each curve. Many short runs get few: each point is a row."""
    affordable = max(POINTS_PER_SUBMISSION // seed_count, total_env_steps // ENV_STEPS_PER_POINT)
    return min(max(affordable, MIN_POINTS), MAX_POINTS)


def thinned(
    curves: Mapping[str, Curve],
    total_env_steps: int,
    points: int,
    *,
    complete: bool,
    logged_until: Mapping[str, int],
    times: Mapping[str, Curve] | None = None,
) -> list[Point]:
    """The first point in each of `points` equal spans of the run, and a complete run's last.

    The choice does not depend on when it is made, so a run that is written in instalments, or
    resumed, has the same points. Those up to `logged_until`, by MLflow's key, are left out.
    `times` has, for some metrics, the time at which they reached each step.
    """
    chosen = []
    for name, curve in curves.items():
        spans = points * (RETURN_POINTS_FACTOR if name in (EPISODE_RETURN, EVAL_RETURN) else 1)
        span_of_point = curve.env_steps * spans // max(total_env_steps, 1)
        kept = np.diff(span_of_point, prepend=span_of_point[:1] - 1) > 0
        kept[-1:] |= complete
        if (until := logged_until.get(mlflow_key(name))) is not None:
            kept &= curve.env_steps > until
        steps, values = curve.env_steps[kept].tolist(), curve.values[kept].tolist()
        seconds = [None] * len(steps)
        if times and name in times:
            seconds = np.interp(steps, times[name].env_steps, times[name].values).tolist()
        chosen += [Point(name, *point) for point in zip(steps, values, seconds, strict=True)]
    return chosen
