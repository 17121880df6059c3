"""The points that one seed has logged so far."""

import math
from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlharness_core.records.histories import Curve, pack_curves, unpack_curves
from rlharness_core.records.snapshot import Snapshot


class MetricLog:
    """Goes on from a snapshot, less the points past its checkpoint, which will be made again."""

    def __init__(self, start: Snapshot) -> None:
        self.not_finite: set[str] = set()
        self._points: dict[str, tuple[array[int], array[float]]] = {}
        for name, curve in unpack_curves(start.history if start.checkpoint else b"").items():
            kept = curve.env_steps <= start.checkpoint_env_steps
            if kept.any():
                env_steps, values = curve.env_steps[kept].tolist(), curve.values[kept].tolist()
                self._points[name] = (array("q", env_steps), array("d", values))

    def add(self, env_steps: int, metrics: Mapping[str, Any]) -> set[str]:
        """Record the metrics, and return the names of those that are not finite."""
        if not isinstance(metrics, Mapping):
            raise TypeError(f"update() must return a dict of numbers, not {type(metrics).__name__}")
        not_finite = set()
        for name, given in metrics.items():
            if given is None:
                continue
            try:
                value = float(given)
            except (TypeError, ValueError, RuntimeError):
                raise TypeError(f"update() gave {name} = {given!r:.40}, not a number") from None
            if name not in self._points:
                self._points[name] = (array("q"), array("d"))
            steps, values = self._points[name]
            if steps and steps[-1] == env_steps:
                values[-1] = value
            else:
                steps.append(env_steps)
                values.append(value)
            if not math.isfinite(value):
                not_finite.add(name)
        return not_finite

    def packed(self) -> bytes:
        items = self._points.items()
        return pack_curves({str(name): Curve(np.array(x), np.array(y)) for name, (x, y) in items})
