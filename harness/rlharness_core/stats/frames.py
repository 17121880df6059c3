"""Runs, curves and scores as tidy pandas frames. Pandas is imported only when one is asked for."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rlharness_core.records.histories import EVAL_RETURN, RunGroup, RunHistory
from rlharness_core.stats.curves import run_score

if TYPE_CHECKING:
    import pandas as pd


def frame(records: list[dict[str, Any]]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(records)


def runs_frame(
    groups: Sequence[RunGroup], metric: str | None, final_points: int | None
) -> "pd.DataFrame":
    records = []
    for group in groups:
        for run in group.runs:
            own = {**run_identity(group.name, run), "status": run.status, "run_id": run.run_id}
            own["score"] = own[EVAL_RETURN] = np.nan
            if run.status not in ("failed", "diverged"):
                score = run_score(run.curves, metric, final_points)
                own["score"] = np.nan if score is None else score
            if run.status == "finished" and EVAL_RETURN in run.curves:
                own[EVAL_RETURN] = run.curves[EVAL_RETURN].values[-1]
            records.append(
                own | {key: value for key, value in run.config.items() if key not in own}
            )
    return frame(records)


def curves_frame(groups: Sequence[RunGroup], metric: str | None = None) -> "pd.DataFrame":
    """Every point of one metric, or of all."""
    logged = [
        ({**run_identity(group.name, run), "metric": name}, curve)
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


def run_identity(variant: str, run: RunHistory) -> dict[str, Any]:
    return {"variant": variant, "env": run.env, "seed": run.seed, "run": run.label}
