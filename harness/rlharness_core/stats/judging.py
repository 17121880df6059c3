"""Judge groups of runs against a base."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import RunGroup
from rlharness_core.records.verdicts import Verdict
from rlharness_core.stats.comparison import (
    Aggregate,
    Comparison,
    ComparisonRow,
    Criterion,
    SideSummary,
)
from rlharness_core.stats.decision import Scale, Scores, decide, measure_scale, overall
from rlharness_core.stats.estimates import (
    interquartile_mean_interval,
    mean_interval,
    probability_of_improvement,
)
from rlharness_core.stats.looks import ALPHA, MIN_SEEDS, look_alpha
from rlharness_core.stats.margins import Margin, parse_margin
from rlharness_core.stats.metrics import choose_metric, is_lower_better, spelled_as
from rlharness_core.stats.scoring import (
    EnvScores,
    Remarks,
    counted_runs,
    pair_by_env,
    require_one_axis,
    score_env,
)
from rlharness_core.stats.text import describe

_OPENINGS: dict[Verdict, str] = {
    "better": "{candidate} learns better than {base}",
    "no-worse": "{candidate} learns no worse than {base}",
    "regressed": "{candidate} learns worse than {base}",
    "inconclusive": "{candidate} cannot be judged against {base} yet",
}


@dataclass(frozen=True)
class _Rules:
    """What is the same for every row of every candidate."""

    metric: str
    lower_is_better: bool | None
    margin: Margin
    candidates: int
    max_seeds: int | None

    @property
    def sign(self) -> int:
        return -1 if self.lower_is_better else 1

    def alpha(self, seeds: int) -> float:
        """The error rate for a row with that many seeds, the cap rising to them if need be."""
        whole = ALPHA if self.max_seeds is None else look_alpha(seeds, max(seeds, self.max_seeds))
        return whole / self.candidates


def compare_groups(
    base: RunGroup,
    candidates: Sequence[RunGroup],
    *,
    metric: str | None = None,
    margin: str | float | None = None,
    lower_is_better: bool | None = None,
    max_seeds: int | None = None,
) -> tuple[Comparison, ...]:
    """Judge each candidate against the base, at an error rate of 5% over all of them.

    With `max_seeds` this is one look of a check's sequential test. The look then uses only its
    share of the error rate, and the runs are compared to their ends even if one side is shorter.
    """
    for group in (base, *candidates):
        if not group.runs:
            raise UsageError(f"{group.name!r} has no runs; see `rlharness list`")
    parsed_margin = parse_margin(margin)
    metric = choose_metric([base, *candidates], metric)
    if lower_is_better is None:
        lower_is_better = is_lower_better(metric)
    rules = _Rules(metric, lower_is_better, parsed_margin, len(candidates), max_seeds)
    base, *others = (spelled_as(group, metric) for group in (base, *candidates))
    return tuple(_compare(base, candidate, rules) for candidate in others)


def _compare(base: RunGroup, candidate: RunGroup, rules: _Rules) -> Comparison:
    remarks = Remarks([], [])
    old, new = (
        replace(group, runs=tuple(counted_runs(group, rules.metric, remarks)))
        for group in (base, candidate)
    )
    require_one_axis(old, new, remarks)
    envs = [
        score_env(*pair, rules.metric, rules.sign, rules.max_seeds is not None, remarks)
        for pair in pair_by_env(old, new, remarks)
    ]
    scales = [measure_scale(env.base, rules.margin, env.logged_from_start) for env in envs]
    if rules.lower_is_better is None and any(scale.trend < 0 for scale in scales):
        raise UsageError(
            f"{rules.metric} falls as {base.name!r} trains; say which way is better with "
            "--lower-is-better or --higher-is-better"
        )
    row_count = sum(len(env.base.by_criterion) for env in envs)
    rows = tuple(
        _row(env, criterion, scale, rules, row_count)
        for env, scale in zip(envs, scales, strict=True)
        for criterion in env.base.by_criterion
    )
    verdict = overall(row.verdict for row in rows)
    deciding = _deciding_row([row for row in rows if row.verdict == verdict], rules.sign)
    reason = describe(deciding, rules.metric)
    needed, advice = None, ""
    no_margin = _rows_without_margin(rows, envs, scales, rules)
    if remarks.blockers and verdict != "regressed":
        verdict, reason = "inconclusive", f"{remarks.blockers[0]}; {reason}"
        advice = "A pass needs every run to end, in every environment of the base."
    elif verdict == "inconclusive" and no_margin:
        where = f" in {no_margin[0].env}" if no_margin[0].env else ""
        advice = (
            f"The base shows no clear gain in {rules.metric}{where}, so a percentage of it makes "
            "no margin: train for longer, or give --margin in the metric's units."
        )
    elif verdict == "inconclusive":
        needed, advice = _what_it_would_take(rows, rules)
    opening = _OPENINGS[verdict].format(base=base.name, candidate=candidate.name)
    return Comparison(
        verdict,
        f"{opening}: {reason}",
        rules.metric,
        bool(rules.lower_is_better),
        base,
        candidate,
        rows,
        deciding,
        _aggregate(rows, scales, rules),
        needed,
        (*remarks.blockers, *remarks.notes),
        advice,
        has_margin=not no_margin,
    )


def _row(
    env: EnvScores, criterion: Criterion, scale: Scale, rules: _Rules, row_count: int
) -> ComparisonRow:
    alpha = rules.alpha(len(env.candidate_labels))
    found = decide(env.base, env.candidate, criterion, scale, alpha, row_count, rules.alpha)
    low, high = sorted((rules.sign * found.low, rules.sign * found.high))
    confidence = 1 - ALPHA / (row_count * rules.candidates)

    def summary(labels: tuple[str, ...], scores: Scores, raw: Scores) -> SideSummary:
        scores = rules.sign * scores
        return SideSummary(
            labels,
            tuple(scores.tolist()),
            tuple(np.isnan(raw).tolist()),
            mean_interval(scores),
            interquartile_mean_interval([scores]),
        )

    return ComparisonRow(
        env.env,
        criterion,
        found.verdict,
        rules.sign * found.difference,
        (low, high),
        scale.margin,
        -rules.sign * scale.margin,
        probability_of_improvement([(found.base, found.candidate)], confidence),
        summary(env.base_labels, found.base, env.base.by_criterion[criterion]),
        summary(env.candidate_labels, found.candidate, env.candidate.by_criterion[criterion]),
        env.env_steps,
        found.seeds_needed,
    )


def _deciding_row(rows: list[ComparisonRow], sign: int) -> ComparisonRow:
    """Of rows with one verdict, a final value before an area, then the worst for its margin."""
    return min(
        rows, key=lambda row: (row.criterion == "area", sign * row.difference / (row.margin or 1))
    )


def _rows_without_margin(
    rows: Sequence[ComparisonRow], envs: Sequence[EnvScores], scales: Sequence[Scale], rules: _Rules
) -> list[ComparisonRow]:
    """Undecided rows whose margin is a percentage of a gain that may be nothing but noise."""
    unclear = {env.env for env, scale in zip(envs, scales, strict=True) if scale.trend <= 0}
    return [
        row
        for row in rows
        if rules.margin.relative and row.verdict == "inconclusive" and row.env in unclear
        if len(row.base.scores) >= MIN_SEEDS or not row.margin
    ]


def _what_it_would_take(rows: Sequence[ComparisonRow], rules: _Rules) -> tuple[int | None, str]:
    """Seeds a side that would decide an inconclusive comparison, and the advice that says so."""
    open_rows = [row for row in rows if row.verdict == "inconclusive"]
    # One row that regresses decides it; a pass has to wait for the slowest row.
    failing = [r.seeds_needed for r in open_rows if rules.sign * r.difference < -r.margin]
    passing = [row.seeds_needed for row in open_rows]
    needed = None
    if any(failing):
        needed = min(filter(None, failing))
    elif all(passing):
        needed = max(filter(None, passing))
    if needed is None:
        return None, "The difference is too near the margin for more seeds to decide it."
    option = "" if rules.max_seeds is None else f" (--max-seeds {needed})"
    wider = "" if any(failing) else ", or fewer with a wider --margin"
    return needed, f"It would take about {needed:,} seeds a side{option}{wider}."


def _aggregate(
    rows: Sequence[ComparisonRow], scales: Sequence[Scale], rules: _Rules
) -> Aggregate | None:
    if len(scales) < 2 or any(scale.gain <= 0 for scale in scales):
        return None
    finals = [row for row in rows if row.criterion == "final"]
    base, candidate = (
        [
            (rules.sign * np.array(side.scores) - scale.start) / scale.gain
            for side, scale in zip(sides, scales, strict=True)
        ]
        for sides in ([row.base for row in finals], [row.candidate for row in finals])
    )
    pairs = list(zip(base, candidate, strict=True))
    return Aggregate(
        interquartile_mean_interval(base),
        interquartile_mean_interval(candidate),
        probability_of_improvement(pairs, 1 - ALPHA / rules.candidates),
    )
