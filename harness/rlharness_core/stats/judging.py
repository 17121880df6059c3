"""Judge groups of runs against a base."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import EPISODE_RETURN, RunGroup
from rlharness_core.records.text import count
from rlharness_core.records.verdicts import Verdict
from rlharness_core.stats.comparison import (
    Comparison,
    ComparisonRow,
    Criterion,
    SideSummary,
    Test,
)
from rlharness_core.stats.curves import SAME_LENGTH_SHARE
from rlharness_core.stats.decision import (
    Decision,
    Scale,
    Scores,
    decide,
    decide_across_tasks,
    decide_by_welch,
    measure_scale,
    overall,
)
from rlharness_core.stats.estimates import (
    interquartile_mean_interval,
    mean_interval,
    probability_of_improvement,
)
from rlharness_core.stats.looks import ALPHA, MIN_SEEDS, look_alpha, welch_divisors
from rlharness_core.stats.margins import Margin, parse_margin
from rlharness_core.stats.metrics import choose_metric, is_lower_better, spelled_as
from rlharness_core.stats.scoring import (
    EnvScores,
    Remarks,
    counted_runs,
    pair_by_env,
    remark_on_lengths,
    require_one_axis,
    require_one_source,
    runs_by_env,
    score_env,
    shared_range,
)
from rlharness_core.stats.stratified import RankTest
from rlharness_core.stats.text import describe, describe_rank_test, tally

WELCH_ASSUMPTION = (
    "Welch's test assumes that the mean over seeds is nearly normal, so it can miss a rare "
    "collapse."
)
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
    test: Test
    ranges: Mapping[str | None, tuple[int, int]]
    """For each task, the steps that all groups share."""
    final_points: int | None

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
    test: Test = "no-worse",
    final_points: int | None = None,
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
    base, *others = groups = [spelled_as(group, metric) for group in (base, *candidates)]
    ranges = {env: shared_range(on_env, metric) for env, on_env in runs_by_env(groups).items()}
    rules = _Rules(
        metric, lower_is_better, parsed_margin, len(others), max_seeds, test, ranges, final_points
    )
    return tuple(_compare(base, candidate, rules) for candidate in others)


def _compare(base: RunGroup, candidate: RunGroup, rules: _Rules) -> Comparison:
    remarks = Remarks([], [])
    old, new = (
        replace(group, runs=tuple(counted_runs(group, rules.metric, remarks)))
        for group in (base, candidate)
    )
    require_one_axis(old, new, remarks)
    if rules.metric == EPISODE_RETURN:
        require_one_source(old, new)
    envs = [_score(*pair, rules, remarks) for pair in pair_by_env(old, new, remarks)]
    scales = [measure_scale(env.base, rules.margin, env.logged_from_start) for env in envs]
    if rules.lower_is_better is None and any(scale.trend < 0 for scale in scales):
        raise UsageError(
            f"{rules.metric} falls as {base.name!r} trains; say which way is better with "
            "--lower-is-better or --higher-is-better"
        )
    tests = [
        (env, criterion, scale)
        for env, scale in zip(envs, scales, strict=True)
        for criterion in (env.criteria[:1] if rules.test == "welch" else env.criteria)
    ]
    decisions = [_decide(*test, rules, len(tests)) for test in tests]
    rows = tuple(
        _row(*test, found, rules, len(tests)) for test, found in zip(tests, decisions, strict=True)
    )
    verdict, rank_test = overall(row.verdict for row in rows), None
    if rules.test == "welch" and len(rows) > 1:
        _, divisor = welch_divisors(len(rows), rules.candidates)
        verdict, rank_test = decide_across_tasks(decisions, ALPHA / divisor)
        rank_test = rank_test._replace(p_value=min(1.0, divisor * rank_test.p_value))
    deciding = _deciding_row(rows, verdict, rules.sign)
    reason = _reason(verdict, deciding, rank_test, rules.metric) + tally(rows)
    needed, advice = None, ""
    p_values = [test.p_value for test in (*rows, rank_test) if test]
    no_margin = _rows_without_margin(rows, envs, scales, rules)
    if remarks.blockers and verdict != "regressed":
        verdict, reason = "inconclusive", f"{remarks.blockers[0]}; {reason}"
        advice = "A pass needs every run to end, on every task of the base."
    elif verdict == "inconclusive" and no_margin:
        where = f" in {no_margin[0].env}" if no_margin[0].env else ""
        advice = (
            f"The base shows no clear gain in {rules.metric}{where}, so a percentage of it makes "
            "no margin: give --margin in the metric's units, "
            "or log the whole of training."
        )
    elif verdict == "inconclusive" and rules.test == "welch":
        advice = "No difference is significant, which does not show that there is none."
        if any(row.verdict == "better" for row in rows):
            advice = "A gain on one task counts only if its seeds also rank higher; add seeds."
        elif any(p is not None and p < ALPHA for p in p_values):
            advice = "The gain does not hold if the runs that ended early would have collapsed."
    elif verdict == "inconclusive":
        needed, advice = _what_it_would_take(rows, rules)
    if rules.test == "welch":
        advice = f"{advice} {WELCH_ASSUMPTION}".lstrip()
    elif verdict == "inconclusive" and rules.max_seeds is None:
        advice += " To ask only whether the means differ, as a paper does, use `--test welch`."
    opening = _OPENINGS[verdict].format(base=base.name, candidate=candidate.name)
    if _is_by_single_tasks(verdict, rank_test):
        opening += f" on {count(sum(row.verdict == verdict for row in rows), 'task')}"
    return Comparison(
        verdict,
        f"{opening}: {reason}",
        rules.metric,
        bool(rules.lower_is_better),
        base,
        candidate,
        rows,
        deciding,
        needed,
        (*remarks.blockers, *remarks.notes),
        advice,
        has_margin=not no_margin,
        test=rules.test,
        accepted_loss=rules.margin,
        final_points=rules.final_points,
        rank_test=rank_test,
    )


def _is_by_single_tasks(verdict: Verdict, rank_test: RankTest | None) -> bool:
    """Whether a verdict on several tasks rests on some of them, and not on the test across all."""
    if rank_test is None or verdict == "inconclusive":
        return False
    return rank_test.p_value >= ALPHA or (rank_test.z > 0) != (verdict == "better")


def _reason(
    verdict: Verdict, deciding: ComparisonRow, rank_test: RankTest | None, metric: str
) -> str:
    """The test that gave the verdict comes first."""
    if rank_test is None:
        return describe(deciding, metric)
    across = describe_rank_test(rank_test, metric)
    by_tasks = _is_by_single_tasks(verdict, rank_test)
    return f"{describe(deciding, metric)}; {across}" if by_tasks else across


def _score(
    env: str | None, base: RunGroup, candidate: RunGroup, rules: _Rules, remarks: Remarks
) -> EnvScores:
    """Score a pair on its own range, or on that of all groups where that is nearly the same.

    The base then has one score in every comparison, and yet a short candidate hides nothing.
    """
    own = shared_range([base, candidate], rules.metric, to_the_end=rules.max_seeds is not None)
    shared = rules.ranges.get(env, own)
    slack = (1 - SAME_LENGTH_SHARE) * own[1]
    is_close = rules.max_seeds is None and np.abs(np.subtract(own, shared)).max() <= slack
    env_steps = shared if is_close else own
    pair = score_env(env, base, candidate, rules.metric, rules.sign, env_steps, rules.final_points)
    remark_on_lengths(pair, base, candidate, rules.metric, remarks)
    return pair


def _decide(
    env: EnvScores, criterion: Criterion, scale: Scale, rules: _Rules, row_count: int
) -> Decision:
    if rules.test == "welch":
        divisor, _ = welch_divisors(row_count, rules.candidates)
        return decide_by_welch(env.base, env.candidate, scale, ALPHA / divisor)
    alpha = rules.alpha(len(env.candidate_labels))
    return decide(env.base, env.candidate, criterion, scale, alpha, row_count, rules.alpha)


def _row(
    env: EnvScores,
    criterion: Criterion,
    scale: Scale,
    found: Decision,
    rules: _Rules,
    row_count: int,
) -> ComparisonRow:
    p_value = None
    if found.p_value is not None:
        scale = replace(scale, margin=0.0)
        p_value = min(1.0, found.p_value * welch_divisors(row_count, rules.candidates)[0])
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
        p_value,
        found.p_value,
    )


def _deciding_row(rows: Sequence[ComparisonRow], verdict: Verdict, sign: int) -> ComparisonRow:
    """Of rows with the verdict, a final value before an area, then the clearest or the worst.

    A verdict across tasks may be no row's own. The clearest row that leans its way stands for it.
    """
    lean = {"better": sign, "regressed": -sign}.get(verdict, 0)
    own = [row for row in rows if row.verdict == verdict]
    return min(
        own or [row for row in rows if lean * row.difference > 0] or rows,
        key=lambda row: (
            row.criterion == "area",
            row.uncorrected_p_value or 0,
            sign * row.difference / (row.margin or 1),
        ),
    )


def _rows_without_margin(
    rows: Sequence[ComparisonRow], envs: Sequence[EnvScores], scales: Sequence[Scale], rules: _Rules
) -> list[ComparisonRow]:
    """Undecided rows whose margin is a percentage of a gain that may be nothing but noise."""
    unclear = {env.env for env, scale in zip(envs, scales, strict=True) if scale.trend <= 0}
    return [
        row
        for row in rows
        if rules.test != "welch"
        and rules.margin.relative
        and row.verdict == "inconclusive"
        and row.env in unclear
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
