"""The points that one seed has logged so far."""

from array import array
from collections.abc import Mapping

import numpy as np

from rlharness_core.records.histories import Curve, unpack_curves
from rlharness_core.records.snapshot import Snapshot


class MetricLog:
    """Starts from a snapshot's points. Those past its checkpoint are dropped, and made again."""

    def __init__(self, start: Snapshot | None = None) -> None:
        self._points: dict[str, tuple[array[int], array[float]]] = {}
        if start is None or not start.checkpoint_name:
            return
        for name, curve in unpack_curves(start.history).items():
            kept = curve.env_steps <= start.checkpoint_env_steps
            if kept.any():
                env_steps, values = curve.env_steps[kept].tolist(), curve.values[kept].tolist()
                self._points[name] = (array("q", env_steps), array("d", values))

    def add(self, env_steps: int, metrics: Mapping[str, float]) -> None:
        """A second value at the same step replaces the first."""
        for name, value in metrics.items():
            if name not in self._points:
                self._points[name] = (array("q"), array("d"))
            steps, values = self._points[name]
            if steps and steps[-1] == env_steps:
                values[-1] = value
            else:
                steps.append(env_steps)
                values.append(value)

    def curves(self) -> dict[str, Curve]:
        return {name: Curve(np.array(x), np.array(y)) for name, (x, y) in self._points.items()}
