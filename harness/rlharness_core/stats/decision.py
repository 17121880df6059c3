"""The rule that turns the scores of two sides into verdicts. Higher is better throughout."""

import bisect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rlharness_core.records.errors import UsageError
from rlharness_core.records.verdicts import Verdict
from rlharness_core.stats.bounds import Sample, lower_bound, upper_bound, welch_test
from rlharness_core.stats.comparison import Criterion, Test
from rlharness_core.stats.looks import ALPHA, MIN_SEEDS
from rlharness_core.stats.margins import Margin
from rlharness_core.stats.stratified import RankTest, van_elteren

Scores = NDArray[np.float64]

UNSEEN_START_MARGINS = 10
"""Where the curves do not show an untrained policy, a collapse costs at least this many margins."""
WORST_FIRST: tuple[Verdict, ...] = ("error", "regressed", "inconclusive", "better", "no-worse")
_FOUR_TIMES_IN_FIVE = 0.84
_SEED_COUNTS = (
    *range(MIN_SEEDS, 20),
    *range(20, 100, 5),
    *(digits * scale for scale in (10, 100, 1000) for digits in range(10, 100)),
)


@dataclass(frozen=True)
class SideScores:
    """One side in one environment: a number for each seed, NaN where it collapsed."""

    by_criterion: Mapping[Criterion, Scores]
    start: Scores | None = None
    """For the base: the first value that each run logged."""
    cut_short: NDArray[np.bool_] | None = None
    """For the candidate: the runs whose end is unknown."""


@dataclass(frozen=True)
class Scale:
    """The base's start and gain on one task, and the margin and collapse that follow from them."""

    start: float
    gain: float
    margin: float
    collapse: float
    """The score of a seed that has learned nothing."""
    trend: int
    """1 if the base clearly improves as it trains, -1 if it clearly worsens, else 0."""
    has_margin: bool = True
    """False where the margin is a percentage and the base gains nothing."""


@dataclass(frozen=True)
class Decision:
    """One criterion's verdict, with the scores that it rests on."""

    verdict: Verdict
    difference: float
    low: float
    high: float
    base: Scores
    candidate: Scores
    seeds_needed: int | None
    p_value: float | None = None
    feared: Scores | None = None
    """For Welch's test: the candidate's scores, had its runs that ended early collapsed."""


def parse_test(test: str | None) -> Test:
    if test not in (None, "no-worse", "welch"):
        raise UsageError(f"there is no test {test!r}; --test takes no-worse or welch")
    return "welch" if test == "welch" else "no-worse"


def measure_scale(base: SideScores, margin: Margin, logged_from_start: bool = True) -> Scale:
    """gain = mean(final − start) over the base's seeds, where a collapsed seed gains nothing."""
    final = base.by_criterion["final"]
    sound = ~np.isnan(final)
    assert base.start is not None
    if not sound.any():
        start = float(base.start.mean())
        return Scale(start, 0.0, margin.in_units(0.0), start, 0)
    gains = Sample.of(np.where(sound, final - base.start, 0.0))
    clear = gains.seeds > 1 and abs(gains.mean) > 3 * math.sqrt(gains.variance_of_mean)
    trend = int(np.sign(gains.mean)) if clear else 0
    in_units = margin.in_units(gains.mean)
    collapse = start = float(base.start[sound].mean())
    if not (logged_from_start and trend > 0):
        deep = float(final[sound].mean()) - UNSEEN_START_MARGINS * in_units
        never_negative = min(base.start[sound].min(), final[sound].min()) > 0
        collapse = min(start, max(deep, 0.0) if never_negative else deep)
    has_margin = in_units > 0 or not margin.relative or not margin.size
    return Scale(start, gains.mean, in_units, collapse, trend, has_margin)


def with_collapses(
    base: SideScores, candidate: SideScores, criterion: Criterion, scale: Scale
) -> tuple[Scores, Scores]:
    """Both sides' scores, where a broken run gets a collapse or any lower score of another."""
    old, new = base.by_criterion[criterion], candidate.by_criterion[criterion]
    worst = np.fmin.reduce(np.concatenate([old, new]), initial=scale.collapse)
    return np.where(np.isnan(old), worst, old), np.where(np.isnan(new), worst, new)


def decide_by_welch(
    base: SideScores, candidate: SideScores, scale: Scale, alpha: float
) -> Decision:
    """Whether the mean final values differ, by Welch's two-sided test at α.

    A gain also has to hold if the candidate's runs that ended early had collapsed.
    """
    old, new = with_collapses(base, candidate, "final", scale)
    worst = min(scale.collapse, old.min(), new.min())
    feared = new if candidate.cut_short is None else np.where(candidate.cut_short, worst, new)
    difference = float(new.mean() - old.mean())
    p_value, half_width = welch_test(Sample.of(old), Sample.of(new), alpha)
    verdict: Verdict = "inconclusive"
    if p_value < alpha and difference < 0:
        verdict = "regressed"
    elif p_value < alpha and feared.mean() > old.mean():
        holds = welch_test(Sample.of(old), Sample.of(feared), alpha)[0] < alpha
        verdict = "better" if holds else verdict
    low, high = difference - half_width, difference + half_width
    return Decision(verdict, difference, low, high, old, new, None, p_value, feared)


def decide_across_tasks(tasks: Sequence[Decision], alpha: float) -> tuple[Verdict, RankTest]:
    """One verdict from Welch's tests of the tasks and a rank test across them, which is at α.

        regressed   the candidate ranks significantly lower, or some task is significantly worse
        better      neither, and it ranks significantly higher, or some task is significantly better

    A gain on a single task must show in that task's ranks too, which takes four seeds a side. With
    three, Welch's test finds one wherever seeds either solve a task or fail, and happen to split.
    """

    def ranks_higher(some: Sequence[Decision], level: float) -> bool:
        found = van_elteren((task.base, task.feared) for task in some if task.feared is not None)
        return found.z > 0 and found.p_value < level

    tested = [task for task in tasks if min(task.base.size, task.candidate.size) > 1]
    across = van_elteren((task.base, task.candidate) for task in tested)
    is_significant = across.p_value < alpha
    if any(task.verdict == "regressed" for task in tasks) or (is_significant and across.z < 0):
        return "regressed", across
    gains = [task for task in tasks if task.verdict == "better" and ranks_higher([task], ALPHA)]
    if gains or (is_significant and ranks_higher(tested, alpha)):
        return "better", across
    return "inconclusive", across


def decide(
    base: SideScores,
    candidate: SideScores,
    criterion: Criterion,
    scale: Scale,
    alpha: float,
    rows: int,
    alpha_with: Callable[[int], float] | None = None,
) -> Decision:
    """Judge one of `rows` criteria and tasks.

        regressed   upper(α / rows) < 0  and  difference < −margin
        better      lower(α / rows) > 0
        no-worse    lower(α) > −margin

    A pass needs every row, so one bad row alone must slip through for a false one, and α is not
    divided. Any one row can claim `regressed` or `better`, so there it is. `alpha_with(seeds)` is
    the α that a larger test would have; given that, `seeds_needed` is estimated.

    Without a margin nothing says how bad a collapse would be, so there is no lower bound.
    """
    base_scores, scores = with_collapses(base, candidate, criterion, scale)
    worst = float(min(scale.collapse, base_scores.min(), scores.min()))
    best = float(max(base_scores.max(), scores.max()))
    reference, hoped = Sample.of(base_scores), Sample.of(scores)
    feared = hoped
    if candidate.cut_short is not None:
        feared = Sample.of(np.where(candidate.cut_short, worst, scores))
    difference = hoped.mean - reference.mean
    low = lower_bound(reference, feared, worst, best, alpha)
    high = upper_bound(reference, hoped, alpha / rows)

    if not scale.has_margin:
        return Decision("inconclusive", difference, -math.inf, high, base_scores, scores, None)
    within_margin = low > -scale.margin
    # A gain is claimed at the stricter level, and the interval shows the bound that was used.
    strict_low = lower_bound(reference, feared, worst, best, alpha / rows) if low > 0 else low
    if strict_low > -scale.margin:
        low = strict_low

    verdict: Verdict = "inconclusive"
    if min(reference.seeds, hoped.seeds) >= MIN_SEEDS:
        if high < 0 and difference < -scale.margin:
            verdict = "regressed"
        elif within_margin:
            verdict = "better" if strict_low > 0 else "no-worse"

    def would_decide(seeds: int) -> bool:
        """Whether that many seeds like these would give a verdict about four times in five."""
        assert alpha_with is not None
        old, new, low_new = (
            side._replace(seeds=max(seeds, side.seeds)) for side in (reference, hoped, feared)
        )
        luck = _FOUR_TIMES_IN_FIVE * math.sqrt(old.variance_of_mean + new.variance_of_mean)
        if difference < -scale.margin:
            return upper_bound(old, new, alpha_with(seeds) / rows) + luck < 0
        return lower_bound(old, low_new, worst, best, alpha_with(seeds)) - luck > -scale.margin

    needed = None
    if verdict == "inconclusive" and alpha_with is not None:
        more = [seeds for seeds in _SEED_COUNTS if seeds > min(reference.seeds, hoped.seeds)]
        index = bisect.bisect_left(more, True, key=would_decide)
        needed = more[index] if index < len(more) else None
    return Decision(verdict, difference, low, high, base_scores, scores, needed)


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    """Any regression fails, and a pass needs every part to pass."""
    return min(verdicts, key=WORST_FIRST.index)
