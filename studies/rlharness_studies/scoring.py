"""From the runs of one setting to its scores and its cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from rlharness_core.records import metric_names as names
from rlharness_core.records.histories import EPISODE_RETURN, EVAL_RETURN, Curve, RunHistory
from rlharness_core.stats.curves import (
    area_under_curve,
    final_return,
    finite_part,
    has_diverged,
)
from rlharness_studies.definition import LAST_EVALUATION, Objective

SCORE_VERSION = 2
"""In version 1, a final value was an integral of the lines between the points."""
GRADIENT_STEPS, SECONDS = "gradient steps", "seconds"
_COUNTERS = (
    ("actor_gradient_steps", "critic_gradient_steps"),
    ("gradient_steps",),
    ("optimizer_steps",),
)
"""Metrics that count gradient steps so far. The first set that a run has logged is summed."""


@dataclass(frozen=True)
class SeedRun:
    """How one seed ended."""

    history: RunHistory
    seconds: float = 0.0
    optimizer_steps: float | None = None
    """As counted or planned from outside the trainer's metrics."""
    error: str | None = None
    """A crash: one line, then its traceback or output."""


@dataclass(frozen=True)
class Measured:
    """One setting on some seeds."""

    scores: tuple[float | None, ...] = ()
    """None for a seed that diverged. Empty after any other error."""
    run_ids: tuple[str, ...] = ()
    compute: float | None = None
    compute_unit: str | None = None
    error: str | None = None
    score_name: str | None = None
    task_scores: Mapping[str, Sequence[float | None]] = field(default_factory=dict)
    """With several tasks, each one's scores. `scores` is then empty."""
    score_version: int = 1

    @property
    def by_task(self) -> Mapping[str, Sequence[float | None]]:
        """The scores of each task, where the only one has the name `""`. Empty after a crash."""
        return self.task_scores or ({"": self.scores} if self.scores else {})

    @property
    def sound_scores(self) -> tuple[float, ...]:
        return tuple(score for score in self.scores if score is not None)


def measure(runs: Sequence[SeedRun], objective: Objective) -> Measured:
    """Score every seed. One without a score is an error, and is never just left out."""
    run_ids = tuple(run.history.run_id for run in runs if run.history.run_id)
    scores: list[float | None] = []
    for run in runs:
        curve, seed = _scored_curve(run.history, objective), run.history.seed
        if run.error:
            return Measured(run_ids=run_ids, error=f"seed {seed}: {run.error}")
        if run.history.status == "diverged":
            scores.append(None)
        elif curve is None:
            return Measured(run_ids=run_ids, error=f"seed {seed} {_why_unscored(run, objective)}")
        else:
            scores.append(None if has_diverged(curve) else _score(curve, run.history, objective))
    steps = [count for run in runs if (count := _gradient_steps(run)) is not None]
    counted = len(steps) == len(runs)
    diverged = [str(r.history.seed) for r, score in zip(runs, scores, strict=True) if score is None]
    return Measured(
        tuple(scores),
        run_ids,
        fmean(steps if counted else [run.seconds for run in runs]),
        GRADIENT_STEPS if counted else SECONDS,
        f"seed {', '.join(diverged)} diverged to NaN or infinity" if diverged else None,
        LAST_EVALUATION if _is_last_evaluation(runs[0].history, objective) else objective.name,
        score_version=SCORE_VERSION,
    )


def measure_tasks(runs: Mapping[str, Sequence[SeedRun]], objective: Objective) -> Measured:
    """As `measure`, for the runs of each task. A seed's compute is its mean over the tasks."""
    by_task = {task: measure(own, objective) for task, own in runs.items()}
    if len(by_task) == 1:
        return by_task.popitem()[1]
    together = measure([run for own in runs.values() for run in own], objective)
    worst_first = sorted(by_task.items(), key=lambda entry: bool(entry[1].scores))
    errors = [f"{task}, {found.error}" for task, found in worst_first if found.error]
    task_scores = {task: found.scores for task, found in by_task.items() if together.scores}
    return replace(together, scores=(), error=next(iter(errors), None), task_scores=task_scores)


def _scored_curve(history: RunHistory, objective: Objective) -> Curve | None:
    curves = {name: curve for name, curve in history.curves.items() if curve.values.size}
    if objective.metric:
        name = names.find([objective.metric], curves)
        return curves[name] if name else None
    training, evaluated = curves.get(EPISODE_RETURN), curves.get(EVAL_RETURN)
    if objective.summary == "return":
        return evaluated or training
    if objective.summary == "final":
        return training or evaluated
    return training or (evaluated if evaluated and evaluated.values.size > 1 else None)


def _score(curve: Curve, history: RunHistory, objective: Objective) -> float:
    if objective.summary == "auc":
        # To the run's end, which may be well after its last episode's.
        ends = (int(other.env_steps.max(initial=0)) for other in history.curves.values())
        return area_under_curve(curve, max(ends))
    return final_return(curve, points=1 if _is_last_evaluation(history, objective) else None)


def _is_last_evaluation(history: RunHistory, objective: Objective) -> bool:
    curve = _scored_curve(history, objective)
    is_evaluation = curve is not None and curve is history.curves.get(EVAL_RETURN)
    return is_evaluation and objective.summary == "return"


def _gradient_steps(run: SeedRun) -> float | None:
    for counters in _COUNTERS:
        curves = [finite_part(c) for name, c in run.history.curves.items() if name in counters]
        if len(curves) == len(counters) and all(curve.values.size for curve in curves):
            return sum(float(curve.values[-1]) for curve in curves)
    return run.optimizer_steps


def _why_unscored(run: SeedRun, objective: Objective) -> str:
    wanted = objective.metric or f"{EPISODE_RETURN}, so it has no {objective.name}"
    if logged := ", ".join(sorted(run.history.curves)):
        return f"logged no {wanted}; set the study's metric to one of {logged}"
    return f"logged no {wanted}; have it write a CSV, JSON Lines or TensorBoard log under {{out}}"
