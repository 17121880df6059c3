"""From runs to scores: which runs count, over which environment steps, and what each scored."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import (
    EPISODE_RETURN,
    EVAL_RETURN,
    UNDER_WAY,
    Curve,
    RunGroup,
    RunHistory,
)
from rlharness_core.records.metric_names import (
    ENV_STEP_AXIS,
    FINAL_SCORES,
    OPTIMIZER_STEPS,
    TRAINING_STEPS,
    axis_of,
    is_return,
)
from rlharness_core.records.return_sources import describe_source, sources_differ
from rlharness_core.records.text import count, listed
from rlharness_core.stats.comparison import Criterion
from rlharness_core.stats.curves import (
    SAME_LENGTH_SHARE,
    area_under_curve,
    final_return,
    finite_part,
    has_diverged,
    points_until,
)
from rlharness_core.stats.decision import SideScores

SHORT_SHARE = 0.75
"""A run that covers less of the range than this has an unknown end."""
LEAST_SHARE = 1 / 3
"""A candidate that ran for less of the base's length than this cannot pass."""
EARLY_SHARE = 0.05
"""A curve that begins within this share of the run shows the untrained policy."""
UNNAMED = "an unnamed task"
_NO_CURVE = Curve(np.empty(0, np.int64), np.empty(0))


@dataclass(frozen=True)
class Remarks:
    """Sentences for the reader. Each of the `blockers` is also a reason that nothing can pass."""

    notes: list[str]
    blockers: list[str]


@dataclass(frozen=True)
class EnvScores:
    """Both sides in one environment, signed so that higher is better."""

    env: str | None
    base_labels: tuple[str, ...]
    candidate_labels: tuple[str, ...]
    base: SideScores
    candidate: SideScores
    env_steps: tuple[int, int]
    logged_from_start: bool

    @property
    def criteria(self) -> list[Criterion]:
        """The final value, and the area unless the curves are single points."""
        return list(self.base.by_criterion)


def counted_runs(group: RunGroup, metric: str, remarks: Remarks) -> list[RunHistory]:
    """The runs that are evidence: all but those that are still to finish."""
    counted: list[RunHistory] = []
    kinds: Counter[str] = Counter()
    for run in group.runs:
        curve = run.curves.get(metric, _NO_CURVE)
        if run.status in ("interrupted", *UNDER_WAY):
            kinds["unfinished"] += 1
        else:
            counted.append(run)
            if run.status == "failed":
                kinds["failed"] += 1
            elif run.status == "diverged" or has_diverged(curve):
                kinds["diverged"] += 1
            elif not curve.values.size:
                kinds["silent"] += 1
    sentences = {
        "diverged": (remarks.notes, "diverged, scored as a collapse"),
        "failed": (remarks.blockers, "crashed, scored as a collapse"),
        "silent": (remarks.blockers, f"logged no {metric}, scored as a collapse"),
        "unfinished": (remarks.blockers, "did not finish (see `rlharness resume`)"),
    }
    for kind, (target, words) in sentences.items():
        if kinds[kind]:
            target.append(
                f"{kinds[kind]} of {count(len(group.runs), 'run')} of {group.name} {words}"
            )
    if not counted:
        raise UsageError(f"{group.name!r} has no finished run; wait for one, or resume it")
    return counted


def require_one_axis(base: RunGroup, candidate: RunGroup, remarks: Remarks) -> None:
    """Refuse curves whose steps count different things."""
    axes = {
        axis_of([run]): f"{run.label} of {group.name}"
        for group in (candidate, base)
        for run in group.runs
        if run.curves
    }
    counted = " and ".join(f"{run} counts {axis}" for axis, run in axes.items())
    # A column that is only named `step` may be any of these, so they cannot be told to differ.
    if len(axes) > 1 and axes.keys() - {ENV_STEP_AXIS, OPTIMIZER_STEPS, TRAINING_STEPS}:
        raise UsageError(f"the curves cannot be aligned: {counted}; add a column `env_steps`")
    if len(axes) > 1:
        remarks.notes.append(f"the steps are taken to be alike, though it seems that {counted}")
    elif others := axes.keys() - {ENV_STEP_AXIS, FINAL_SCORES}:
        remarks.notes.append(f"the steps count {others.pop()}, not env steps")


def require_one_source(base: RunGroup, candidate: RunGroup) -> None:
    """Refuse learning curves that measure the return in different ways."""
    kinds = {
        (run.return_source, describe_source(run)): (run, group.name)
        for group in (base, candidate)
        for run in group.runs
        if EPISODE_RETURN in run.curves
    }
    for (one, its_group), (other, others_group) in combinations(kinds.values(), 2):
        if sources_differ(one, other):
            shared = sorted(filter(is_return, one.curves.keys() & other.curves.keys()))
            names = [name for name in shared if name != EPISODE_RETURN]
            raise UsageError(
                f"the {EPISODE_RETURN} of {its_group!r} comes from {describe_source(one)}, and "
                f"that of {others_group!r} from {describe_source(other)}, so equal training could "
                "score differently; "
                + (f"use --metric {names[0]}" if names else "run both, or import both sides' logs")
            )


def runs_by_env(groups: Sequence[RunGroup]) -> dict[str | None, tuple[RunGroup, ...]]:
    """For each task, every group's runs on it. Runs that name none are on the only one named."""
    named = {run.env for group in groups for run in group.runs} - {None}
    only = next(iter(named)) if len(named) == 1 else None
    runs: dict[str | None, list[list[RunHistory]]] = defaultdict(lambda: [[] for _ in groups])
    for position, group in enumerate(groups):
        for run in group.runs:
            runs[run.env or only][position].append(run)
    return {
        env: tuple(RunGroup(g.name, tuple(own)) for g, own in zip(groups, runs[env], strict=True))
        for env in sorted(runs, key=lambda env: env or "")
    }


def pair_by_env(
    base: RunGroup, candidate: RunGroup, remarks: Remarks
) -> list[tuple[str | None, RunGroup, RunGroup]]:
    """The runs of both sides on each task that they share."""
    pairs = [(env, old, new) for env, (old, new) in runs_by_env([base, candidate]).items()]
    missing = listed(env or UNNAMED for env, _, new in pairs if not new.runs)
    extra = listed(env or UNNAMED for env, old, _ in pairs if not old.runs)
    shared = [(env, old, new) for env, old, new in pairs if old.runs and new.runs]
    if not shared:
        raise UsageError(
            f"{base.name!r} ran in {missing}, and {candidate.name!r} in {extra}; compare runs of "
            "the same environment, or say what the parts of a path are with --layout"
        )
    if missing:
        remarks.blockers.append(f"{candidate.name} has no run in {missing}")
    if extra:
        remarks.notes.append(f"{base.name} has no run in {extra}, which is left out")
    return shared


def shared_range(
    groups: Sequence[RunGroup], metric: str, to_the_end: bool = False
) -> tuple[int, int]:
    """The steps that a typical run of every group covers, or with `to_the_end` of any group."""
    firsts, lasts = (_typical_steps(groups, metric, end) for end in (0, -1))
    return max(firsts), max(lasts) if to_the_end else min(lasts)


def remark_on_lengths(
    pair: EnvScores, base: RunGroup, candidate: RunGroup, metric: str, remarks: Remarks
) -> None:
    """Say where the sides of a comparison trained for different lengths, or not at all."""
    (first, last), where = (
        shared_range([base, candidate], metric),
        f" in {pair.env}" * bool(pair.env),
    )
    lasts = _typical_steps([base, candidate], metric, -1)
    if SHORT_SHARE * first > pair.env_steps[1]:
        raise UsageError(
            f"the curves of {base.name!r} and {candidate.name!r}{where} share no environment "
            f"steps: one ends at {last:,} and the other begins at {first:,}; log the same range"
        )
    for group in (base, candidate):
        _require_points_near(pair.env_steps[1], group, metric, where)
    if min(lasts) < SAME_LENGTH_SHARE * max(lasts):
        is_held = pair.env_steps[1] > last
        treatment = "the shorter keeps its last level" if is_held else "the rest is not compared"
        too_little = lasts[1] < LEAST_SHARE * lasts[0]
        (remarks.blockers if too_little else remarks.notes).append(
            f"{base.name} ran for {lasts[0]:,} {axis_of(base.runs)}{where} and {candidate.name} "
            f"for {lasts[1]:,}; {treatment}"
        )
    if np.isnan(pair.candidate.by_criterion["final"]).all():
        remarks.blockers.append(f"every run of {candidate.name}{where} collapsed")
    if pair.candidate.cut_short is not None and (early := int(pair.candidate.cut_short.sum())):
        remarks.notes.append(
            f"{count(early, 'run')} of {candidate.name}{where} ended early; "
            "a pass has to hold even if the rest would have been a collapse"
        )


def _require_points_near(last: int, group: RunGroup, metric: str, where: str) -> None:
    """Refuse to score a longer side by points from long before the shorter side's end."""
    curves = list(filter(None, (sound_curve(run, metric) for run in group.runs)))
    scored_at = [points_until(c, last).env_steps[-1] for c in curves if c.env_steps[-1] > last]
    early = [step for step in scored_at if step < SHORT_SHARE * last]
    if 2 * len(early) > len(curves):
        raise UsageError(
            f"{group.name!r} logged no {metric}{where} between steps {max(early):,} and {last:,}, "
            "where the other side ends; log more often, or compare runs of one length"
        )


def _typical_steps(groups: Sequence[RunGroup], metric: str, index: int) -> list[int]:
    """For each group with a sound curve, the median step of its first or its last points."""
    curves = ([sound_curve(run, metric) for run in group.runs] for group in groups)
    steps = ([curve.env_steps[index] for curve in own if curve] for own in curves)
    return [int(np.median(own)) for own in steps if own] or [0]


def score_env(
    env: str | None,
    base: RunGroup,
    candidate: RunGroup,
    metric: str,
    sign: int,
    env_steps: tuple[int, int],
    final_points: int | None = None,
) -> EnvScores:
    """Score both sides from the first to the last of `env_steps`."""
    old, new = ([sound_curve(run, metric) for run in side.runs] for side in (base, candidate))
    first, last = env_steps
    base_ends = [curve.env_steps[-1] for curve in old if curve] or [0]
    expected_end = min(last, np.quantile(base_ends, 0.1, method="higher"))
    cut_short = np.array([bool(c and c.env_steps[-1] < SHORT_SHARE * expected_end) for c in new])

    def per_criterion(curves: Sequence[Curve | None]) -> dict[Criterion, np.ndarray]:
        scores: dict[Criterion, list[float]] = {
            "final": [final_return(c, last, final_points) if c else np.nan for c in curves]
        }
        if first < last:
            scores["area"] = [
                area_under_curve(_held_curve(c, last), last, first) if c else np.nan for c in curves
            ]
        return {criterion: sign * np.array(values) for criterion, values in scores.items()}

    openings = [_opening(run, curve, metric) for run, curve in zip(base.runs, old, strict=True)]
    starts = np.array([sign * curve.values[0] if curve else np.nan for curve in openings])
    if not any(openings):
        # Every seed of the base collapsed, so only the candidate shows where training starts.
        starts[:] = sign * np.mean([curve.values[0] for curve in new if curve] or [0])
    opening_steps = [curve.env_steps[0] for curve in openings if curve] or [last]
    return EnvScores(
        env,
        tuple(run.label for run in base.runs),
        tuple(run.label for run in candidate.runs),
        SideScores(per_criterion(old), start=starts),
        SideScores(per_criterion(new), cut_short=cut_short),
        (min(first, last), last),
        logged_from_start=bool(np.median(opening_steps) <= EARLY_SHARE * last),
    )


def sound_curve(run: RunHistory, metric: str) -> Curve | None:
    """The run's finite curve, or None if the run counts as a collapse."""
    curve = run.curves.get(metric, _NO_CURVE)
    if run.status != "finished" or not curve.values.size or has_diverged(curve):
        return None
    return finite_part(curve)


def _opening(run: RunHistory, curve: Curve | None, metric: str) -> Curve | None:
    """The curve that shows the untrained policy: evaluations often begin after training has."""
    training = sound_curve(run, EPISODE_RETURN) if metric == EVAL_RETURN else None
    if curve and training and training.env_steps[0] < curve.env_steps[0]:
        return training
    return curve


def _held_curve(curve: Curve, last_env_step: int) -> Curve:
    """A curve that ends well within the range goes on at its final mean, not its last point."""
    if curve.env_steps[-1] >= SAME_LENGTH_SHARE * last_env_step:
        return curve
    env_steps = np.append(curve.env_steps, curve.env_steps[-1] + 1)
    return Curve(env_steps, np.append(curve.values, final_return(curve)))
