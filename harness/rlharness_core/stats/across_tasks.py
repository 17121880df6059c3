"""Every group's score on every task, and the same on one scale over the tasks that all share."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from rlharness_core.records import metric_names as names
from rlharness_core.records.errors import UsageError
from rlharness_core.records.estimate import Estimate
from rlharness_core.records.histories import UNDER_WAY, RunGroup, RunHistory
from rlharness_core.records.selection import is_named
from rlharness_core.records.text import count, listed
from rlharness_core.stats import aggregates
from rlharness_core.stats.aggregates import Floats
from rlharness_core.stats.comparison import Criterion
from rlharness_core.stats.curves import final_return
from rlharness_core.stats.decision import measure_scale, with_collapses
from rlharness_core.stats.frames import run_identity
from rlharness_core.stats.margins import DEFAULT_MARGIN, Margin
from rlharness_core.stats.scoring import (
    UNNAMED,
    runs_by_env,
    score_env,
    shared_range,
    sound_curve,
)

References = Mapping[str, tuple[float, float]]

DEFAULT_SCALE = (
    "0 is the worst score or starting value on the task, and 1 the best score of any run"
)
TRAINING_SHARES = np.linspace(0, 1, 11)
"""The points of a sample-efficiency curve, as shares of each task's steps."""
_PROFILE_POINTS = 61


@dataclass(frozen=True)
class GroupScores:
    """One group on one task, in the metric's units. A broken run has the score of a collapse."""

    runs: tuple[RunHistory, ...]
    by_criterion: Mapping[Criterion, Floats]
    collapsed: tuple[bool, ...]

    @property
    def final(self) -> Floats:
        return self.by_criterion["final"]


@dataclass(frozen=True)
class TaskScores:
    """Every group on one task, over the steps that all of them trained for."""

    env: str | None
    env_steps: tuple[int, int]
    groups: tuple[GroupScores | None, ...]
    """None for a group that has no run on the task."""
    start: float
    """The worst of the groups' mean first values."""
    final_points: int | None = None
    """How many last points make a final value. None for those of the last tenth."""

    @property
    def axis(self) -> str:
        """What the steps count."""
        return names.axis_of(run for own in filter(None, self.groups) for run in own.runs)


@dataclass(frozen=True)
class AcrossTasks:
    """Final scores on one scale, on the tasks that every group has."""

    variants: tuple[str, ...]
    metric: str
    tasks: tuple[TaskScores, ...] = field(repr=False)
    references: tuple[tuple[float, float], ...] = field(repr=False)
    """For each task, the scores that count as 0 and as 1."""
    scale: str
    """The references, in words."""
    left_out: tuple[str, ...]
    """The tasks that some group lacks."""

    @cached_property
    def scores(self) -> list[list[Floats]]:
        """For each variant and task, the normalised score of each seed."""
        return [
            [(own.final - low) / (high - low) for own, (low, high) in self._cells(position)]
            for position in range(len(self.variants))
        ]

    @cached_property
    def aggregates(self) -> list[dict[str, Estimate]]:
        return [aggregates.aggregates(scores) for scores in self.scores]

    @cached_property
    def improvements(self) -> list[Estimate]:
        """For each variant after the first, its probability of improvement over the first."""
        base, *others = self.scores
        return [aggregates.mean_probability_of_improvement(base, other) for other in others]

    @cached_property
    def profiles(self) -> tuple[Floats, list[list[Estimate]]]:
        """Thresholds, and for each variant the share of its runs above each."""
        everything = np.concatenate([task for scores in self.scores for task in scores])
        # A few scores far above the reference would otherwise take up the whole axis.
        low, high = np.quantile(everything, [0.02, 0.9])
        thresholds = np.linspace(min(low, 0), max(high, 1), _PROFILE_POINTS)
        return thresholds, [aggregates.performance_profile(s, thresholds) for s in self.scores]

    @cached_property
    def sample_efficiency(self) -> list[list[Estimate]]:
        """For each variant, the interquartile mean had training stopped at `TRAINING_SHARES`.

        Empty unless every task has curves. A run that collapsed has that score throughout.
        """
        if any(task.env_steps[0] >= task.env_steps[1] for task in self.tasks):
            return []
        curves = []
        for position in range(len(self.variants)):
            by_task = [
                (self._scores_over_training(own, task) - low) / (high - low)
                for task, (own, (low, high)) in zip(self.tasks, self._cells(position), strict=True)
            ]
            *earlier, _ = aggregates.interquartile_mean_curve(by_task)
            curves.append([*earlier, self.aggregates[position]["interquartile_mean"]])
        return curves

    def records(self) -> list[dict[str, Any]]:
        """One flat record for each variant and aggregate."""
        found = [dict(each) for each in self.aggregates]
        for each, improvement in zip(found[1:], self.improvements, strict=True):
            each["probability_of_improvement"] = improvement
        return [
            {"variant": variant, "aggregate": name, **estimate._asdict(), "tasks": len(self.tasks)}
            for variant, each in zip(self.variants, found, strict=True)
            for name, estimate in each.items()
        ]

    def to_json(self) -> dict[str, Any]:
        references = {
            task.env: pair for task, pair in zip(self.tasks, self.references, strict=True)
        }
        return {
            "scale": self.scale,
            "references": references,
            "left_out": self.left_out,
            "aggregates": self.records(),
        }

    def _cells(self, position: int) -> list[tuple[GroupScores, tuple[float, float]]]:
        own = filter(None, (task.groups[position] for task in self.tasks))
        return list(zip(own, self.references, strict=True))

    def _scores_over_training(self, own: GroupScores, task: TaskScores) -> Floats:
        ends = np.round(TRAINING_SHARES * task.env_steps[1])
        scores = np.repeat(own.final[:, None], TRAINING_SHARES.size, axis=1)
        for row, run in zip(scores, own.runs, strict=True):
            if curve := sound_curve(run, self.metric):
                row[:] = [final_return(curve, end, task.final_points) for end in ends]
        return scores


def score_tasks(
    groups: Sequence[RunGroup],
    metric: str,
    lower_is_better: bool,
    margin: Margin = DEFAULT_MARGIN,
    final_points: int | None = None,
) -> list[TaskScores]:
    """Score the runs as a comparison with the first group does, without judging them."""
    sign, tasks = -1 if lower_is_better else 1, []
    for env, on_env in runs_by_env([_ended(group) for group in groups]).items():
        present = [group for group in on_env if group.runs]
        if not any(sound_curve(run, metric) for group in present for run in group.runs):
            continue
        env_steps = shared_range(present, metric)
        scored: dict[int, GroupScores] = {}
        for group in present[1:] or present:
            pair = score_env(env, present[0], group, metric, sign, env_steps, final_points)
            scale = measure_scale(pair.base, margin, pair.logged_from_start)
            filled = {c: with_collapses(pair.base, pair.candidate, c, scale) for c in pair.criteria}
            for side, (own, raw) in enumerate([(present[0], pair.base), (group, pair.candidate)]):
                scores = {criterion: sign * both[side] for criterion, both in filled.items()}
                collapsed = tuple(np.isnan(raw.by_criterion["final"]).tolist())
                scored.setdefault(id(own), GroupScores(own.runs, scores, collapsed))
        starts = [
            sign * float(np.mean(firsts))
            for group in present
            if (firsts := [c.values[0] for run in group.runs if (c := sound_curve(run, metric))])
        ]
        own_scores = tuple(scored.get(id(group)) for group in on_env)
        scored_steps = (min(env_steps), env_steps[1])
        tasks.append(TaskScores(env, scored_steps, own_scores, sign * min(starts), final_points))
    return tasks


def score_records(
    variants: Sequence[str], tasks: Sequence[TaskScores], metric: str
) -> list[dict[str, Any]]:
    """One flat record for each run and criterion."""
    return [
        {
            **run_identity(variant, run),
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


def across_tasks(
    variants: Sequence[str],
    tasks: Sequence[TaskScores],
    metric: str,
    lower_is_better: bool,
    references: References | None = None,
) -> AcrossTasks | None:
    """None unless the variants share several tasks, or one task that has a reference."""
    shared = [task for task in tasks if all(task.groups)]
    if len(shared) < (1 if references else 2):
        return None
    sign = -1 if lower_is_better else 1
    if references is None:
        ends, scale = [_default_reference(task, sign) for task in shared], DEFAULT_SCALE
    else:
        ends = look_up_references([task.env for task in shared], references, sign)
        scale = "0 and 1 are each task's reference scores"
    left_out = tuple(task.env or UNNAMED for task in tasks if not all(task.groups))
    return AcrossTasks(tuple(variants), metric, tuple(shared), tuple(ends), scale, left_out)


def look_up_references(
    envs: Sequence[str | None], references: References, sign: int
) -> list[tuple[float, float]]:
    """Each task's reference: under its name, its name without a version, or a pattern."""
    found = []
    for env in (env or "" for env in envs):
        plain = re.sub(r"^ALE/|(NoFrameskip|Deterministic)?-v\d+$", "", env)
        name = names.find([env, plain], [name for name in references if "*" not in name])
        patterns = sorted((name for name in references if is_named(env, name)), key=len)
        found.append(name or next(reversed(patterns), None))
    if missing := [env or UNNAMED for env, name in zip(envs, found, strict=True) if not name]:
        raise UsageError(
            f"the reference scores lack {count(len(missing), 'task')} ({listed(missing, 3)}); add a"
            " row for each or one named `*`, or keep only the others with --env"
        )
    for name in filter(None, found):
        low, high = references[name]
        if sign * (high - low) < 0:
            raise UsageError(
                f"the reference of {name} counts {high:g} as 1 and {low:g} as 0, but"
                f" {'lower' if sign < 0 else 'higher'} is better; swap the two"
            )
    return [references[name] for name in filter(None, found)]


def _default_reference(task: TaskScores, sign: int) -> tuple[float, float]:
    finals = sign * np.concatenate([own.final for own in filter(None, task.groups)])
    low, high = aggregates.default_reference(
        np.append(finals, min(sign * task.start, finals.max()))
    )
    return sign * low, sign * high


def _ended(group: RunGroup) -> RunGroup:
    """The runs that have ended. If none has, the others are scored as far as they have come."""
    ended = tuple(run for run in group.runs if run.status not in ("interrupted", *UNDER_WAY))
    so_far = tuple(replace(run, status="finished") for run in group.runs if not ended)
    return replace(group, runs=ended or so_far)
