"""Where the metrics of two runs that should be the same first differ."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from rlharness_core.records.histories import Curve


@dataclass(frozen=True)
class MetricDifference:
    """The first point at which two runs differ. A value is None if that run has no such point."""

    metric: str
    env_steps: int
    recorded: float | None
    reproduced: float | None


def first_difference(
    recorded: Mapping[str, Curve], reproduced: Mapping[str, Curve], metrics: Collection[str]
) -> MetricDifference | None:
    """The earliest point of these metrics that differs or is missing."""
    found = []
    for metric in filter(metrics.__contains__, {**recorded, **reproduced}):
        before, after = _points(recorded.get(metric)), _points(reproduced.get(metric))
        # By their text, NaN equals NaN and 0.0 is not -0.0.
        steps = [
            s for s in before.keys() | after.keys() if repr(before.get(s)) != repr(after.get(s))
        ]
        if steps:
            step = min(steps)
            found.append(MetricDifference(metric, step, before.get(step), after.get(step)))
    return min(found, key=lambda difference: difference.env_steps, default=None)


def _points(curve: Curve | None) -> dict[int, float]:
    return dict(zip(curve.env_steps.tolist(), curve.values.tolist(), strict=True)) if curve else {}
