"""One run's logs, of whatever kinds, merged into its history."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np

from rlharness_core.logs.curves import to_curve, without_placeholders
from rlharness_core.logs.log import Kind, Log, Points, ReadOptions
from rlharness_core.records import metric_names as names
from rlharness_core.records.histories import EPISODE_RETURN, Curve, RunHistory


def merge_logs(label: str, source: Path, logs: Sequence[Log], reading: ReadOptions) -> RunHistory:
    """Files of one kind continue each other. Between kinds, the longest record of a metric wins."""
    curves: dict[str, Curve] = {}
    for kind in get_args(Kind):
        of_kind = sorted((log for log in logs if log.kind == kind and log.metrics), key=_beginning)
        own = {
            name: to_curve(points, partial(reading.note, source))
            for name, points in _joined(of_kind).items()
        }
        for name, curve in names.with_standard_names(_on_total_frames(own)).items():
            # A monitor file comes last and only fills in: its steps are sums, not counts.
            if name not in curves or (kind != "monitor" and _span(curve) > _span(curves[name])):
                curves[name] = curve
    for name in curves.keys() & names.RETURNS.keys():
        logged, curves[name] = curves[name], without_placeholders(curves[name])
        if len(curves[name].values) < len(logged.values):
            reading.note(source, f"NaN between values of {name} is taken to mean no episode ended")
    has_diverged = EPISODE_RETURN in curves and not np.isfinite(curves[EPISODE_RETURN].values[-1])
    return RunHistory(
        label,
        dict(sorted(curves.items())),
        status="diverged" if has_diverged else "finished",
        env=next((log.env for log in logs if log.env), None),
        seed=next((log.seed for log in logs if log.seed is not None), None),
        variant=next((log.variant for log in logs if log.variant), None),
        config={key: value for log in logs for key, value in log.config.items()},
    )


def start_over(logs: Sequence[Log], others: Sequence[Log]) -> bool:
    """Whether both record the same metric in the same way from its start, as two runs would."""
    for log in logs:
        for other in (other for other in others if other.kind == log.kind):
            for name in log.metrics.keys() & other.metrics.keys():
                first, second = log.metrics[name].env_steps, other.metrics[name].env_steps
                if abs(first[0] - second[0]) <= 0.1 * min(np.ptp(first), np.ptp(second)):
                    return True
    return False


def _on_total_frames(curves: dict[str, Curve]) -> dict[str, Curve]:
    """Move curves from TorchRL's iterations to the environment steps that it logs as a metric."""
    name = names.find([names.TOTAL_FRAMES], curves)
    if name is None:
        return curves
    iterations, frames = curves[name].env_steps, curves[name].values
    if not (np.isfinite(frames).all() and (np.diff(frames) >= np.diff(iterations)).all()):
        return curves
    moved = {}
    for metric, curve in curves.items():
        within = (iterations[0] <= curve.env_steps) & (curve.env_steps <= iterations[-1])
        if metric != name and within.any():
            env_steps = np.interp(curve.env_steps[within], iterations, frames)
            moved[metric] = Curve(env_steps.astype(np.int64), curve.values[within])
    return moved or curves


def _beginning(log: Log) -> tuple[float, int]:
    return log.started, min(int(points.env_steps[0]) for points in log.metrics.values())


def _span(curve: Curve) -> int:
    return int(curve.env_steps[-1] - curve.env_steps[0])


def _joined(logs: Sequence[Log]) -> dict[str, Points]:
    """Each metric's points, file after file."""
    pieces: dict[str, list[Points]] = {}
    for index, log in enumerate(logs):
        resumes = [later.resumed_at for later in logs[index + 1 :] if later.resumed_at is not None]
        for name, points in log.metrics.items():
            kept = points.env_steps < min(resumes, default=np.inf)
            sessions = points.sessions[kept] + (index << 32)
            if kept.any():
                piece = Points(points.env_steps[kept], points.values[kept], sessions)
                pieces.setdefault(name, []).append(piece)
    return {
        name: Points(
            np.concatenate([piece.env_steps for piece in parts]),
            np.concatenate([piece.values for piece in parts]),
            np.concatenate([piece.sessions for piece in parts]),
        )
        for name, parts in pieces.items()
    }
