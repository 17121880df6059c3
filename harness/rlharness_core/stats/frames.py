"""Runs, curves and scores as tidy pandas frames. Pandas is imported only when one is asked for."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rlharness_core.records.histories import RunGroup, RunHistory

if TYPE_CHECKING:
    import pandas as pd

    from rlharness_core.stats.across_tasks import TaskScores


def frame(records: list[dict[str, Any]]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(records)


def runs_frame(groups: Sequence[RunGroup]) -> "pd.DataFrame":
    records = []
    for group in groups:
        for run in group.runs:
            own = {**_identity(group.name, run), "status": run.status, "run_id": run.run_id}
            records.append(
                own | {key: value for key, value in run.config.items() if key not in own}
            )
    return frame(records)


def curves_frame(groups: Sequence[RunGroup], metric: str | None = None) -> "pd.DataFrame":
    """Every point of one metric, or of all."""
    logged = [
        ({**_identity(group.name, run), "metric": name}, curve)
        for group in groups
        for run in group.runs
        for name, curve in run.curves.items()
        if metric in (None, name)
    ]
    about = frame([record for record, _ in logged])
    points = about.loc[about.index.repeat([curve.values.size for _, curve in logged])]
    return points.reset_index(drop=True).assign(
        env_steps=np.concatenate([np.empty(0, np.int64), *(c.env_steps for _, c in logged)]),
        value=np.concatenate([np.empty(0), *(c.values for _, c in logged)]),
    )


def score_records(
    variants: Sequence[str], tasks: Sequence["TaskScores"], metric: str
) -> list[dict[str, Any]]:
    """One flat record for each run and criterion."""
    return [
        {
            **_identity(variant, run),
            "env": task.env,
            "metric": metric,
            "criterion": criterion,
            "env_steps": task.env_steps[1],
            "score": float(score),
            "collapsed": collapsed,
        }
        for task in tasks
        for variant, own in zip(variants, task.groups, strict=True)
        if own
        for criterion, scores in own.by_criterion.items()
        for run, score, collapsed in zip(own.runs, scores, own.collapsed, strict=True)
    ]


def _identity(variant: str, run: RunHistory) -> dict[str, Any]:
    return {"variant": variant, "env": run.env, "seed": run.seed, "run": run.label}
