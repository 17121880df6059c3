"""Comparisons in words and as a table for the terminal."""

from collections import Counter
from collections.abc import Sequence

from rlharness_core.records.histories import RunGroup
from rlharness_core.records.metric_names import axis_of
from rlharness_core.records.text import (
    count,
    estimate_text,
    first_lines,
    interval_text,
    listed,
    number,
    table_lines,
)
from rlharness_core.stats.across_tasks import AcrossTasks
from rlharness_core.stats.aggregates import AGGREGATE_NAMES
from rlharness_core.stats.comparison import CRITERION_NAMES, Comparison, ComparisonRow
from rlharness_core.stats.decision import WORST_FIRST, overall
from rlharness_core.stats.looks import ALPHA
from rlharness_core.stats.stratified import RankTest
from rlharness_core.stats.variants import seed_count_rows

_MOST_TASK_TABLES = 3
_MOST_TASK_ROWS = 20
_MOST_NOTES = 10


def describe(row: ComparisonRow, metric: str) -> str:
    """For example `final loss differs by +0.1 (-0.2 to +0.3; margin 0.4; 48 seeds a side)`."""
    what = f"final {metric}" if row.criterion == "final" else f"the area under {metric}"
    where = f" in {row.env}" if row.env else ""
    base, candidate = len(row.base.scores), len(row.candidate.scores)
    seeds = (
        f"{count(base, 'seed')} a side" if base == candidate else f"{base} and {candidate} seeds"
    )
    rule = f"margin {number(row.margin)}" if row.p_value is None else f"p = {number(row.p_value)}"
    return (
        f"{what}{where} differs by {number(row.difference, signed=True)} "
        f"({interval_text(*row.interval, signed=True)}; {rule}; {seeds})"
    )


def describe_rank_test(found: RankTest, metric: str) -> str:
    """For example `across 13 tasks its seeds rank better by final score (...)`."""
    if not found.tasks:
        return "no task has two seeds a side"
    rank = "better" if found.z > 0 else "worse" if found.z < 0 else "alike"
    if found.z and found.p_value >= ALPHA:
        rank = f"{rank}, but not significantly,"
    return (
        f"across {count(found.tasks, 'task')} its seeds rank {rank} by final {metric} "
        f"(van Elteren's z = {number(found.z, signed=True)}; p = {number(found.p_value)})"
    )


def tally(rows: Sequence[ComparisonRow]) -> str:
    """For example `; of 5 tasks, 1 regressed and 4 no-worse`. Empty for a single task."""
    by_env = _by_env(rows)
    counts = Counter(overall(row.verdict for row in own) for own in by_env.values())
    words = [f"{counts[verdict]} {verdict}" for verdict in WORST_FIRST if counts[verdict]]
    return f"; of {len(by_env)} tasks, {listed(words)}" if len(by_env) > 1 else ""


def found_lines(groups: Sequence[RunGroup]) -> list[str]:
    """What was found: each variant's number of seeds on each task."""
    rows = [["seeds found", *(group.name for group in groups)], *seed_count_rows(groups)]
    return first_lines(table_lines(rows), _MOST_TASK_ROWS + 1)


def comparison_lines(comparison: Comparison) -> list[str]:
    """The numbers and notes that go under the summary. Of many tasks, each gets just a line."""
    lines, by_env = [], _by_env(comparison.rows)
    if len(by_env) > _MOST_TASK_TABLES:
        lines += ["", *_task_lines(comparison, by_env)]
    else:
        lines += [line for rows in by_env.values() for line in ("", *_table(comparison, rows))]
    if comparison.notes:
        lines += ["", *(f"note: {note}" for note in first_lines(comparison.notes, _MOST_NOTES))]
    return lines


def across_tasks_lines(across: AcrossTasks) -> list[str]:
    """The aggregates of every variant, under a line that says what their scale is."""
    header = ["", *(name.lower() for name in AGGREGATE_NAMES.values())]
    rows = [
        [variant, *map(estimate_text, found.values())]
        for variant, found in zip(across.variants, across.aggregates, strict=True)
    ]
    lines = [f"over {count(len(across.tasks), 'task')}, where {across.scale}"]
    lines += table_lines([header, *rows], "  ")
    lines += [
        f"  probability that {variant} improves on {across.variants[0]}: {estimate_text(found)}"
        for variant, found in zip(across.variants[1:], across.improvements, strict=True)
    ]
    if across.left_out:
        lines.append(f"  left out, because a variant lacks them: {listed(across.left_out, 3)}")
    return lines


def _by_env(rows: Sequence[ComparisonRow]) -> dict[str | None, list[ComparisonRow]]:
    by_env: dict[str | None, list[ComparisonRow]] = {}
    for row in rows:
        by_env.setdefault(row.env, []).append(row)
    return by_env


def _task_lines(comparison: Comparison, by_env: dict[str | None, list[ComparisonRow]]) -> list[str]:
    """Each task's final values and its worst verdict. Decided tasks come first."""
    order = ("regressed", "better", "inconclusive", "no-worse")
    rows = []
    for env, own in by_env.items():
        final, verdict = own[0], overall(row.verdict for row in own)
        difference = estimate_text((final.difference, *final.interval), signed=True)
        why = "" if verdict == final.verdict else " by area"
        means = (final.base.mean.value, final.candidate.mean.value)
        rows.append((order.index(verdict), (env, *means, difference, verdict + why)))
    names = (comparison.base.name, comparison.candidate.name)
    header = (f"final {comparison.metric}", *names, "difference", "verdict")
    ordered = [row for _, row in sorted(rows, key=lambda entry: entry[0])]
    return first_lines(table_lines([header, *ordered]), _MOST_TASK_ROWS + 1)


def _table(comparison: Comparison, rows: list[ComparisonRow]) -> list[str]:
    first, last = rows[0].env_steps
    direction = ", lower is better" if comparison.lower_is_better else ""
    where = f"{rows[0].env}, " if rows[0].env else ""
    axis = axis_of(comparison.base.runs)
    steps = f", {axis} {first:,} to {last:,}" if last else ""
    title = f"{where}{comparison.metric}{direction}{steps}"
    names = [
        "",
        *(
            f"{kind}, {group.name}"
            for kind in ("mean", "interquartile mean")
            for group in (comparison.base, comparison.candidate)
        ),
        "probability of improvement",
        "difference",
        "verdict",
    ]
    columns = [names] + [
        [
            CRITERION_NAMES[row.criterion],
            estimate_text(row.base.mean),
            estimate_text(row.candidate.mean),
            estimate_text(row.base.interquartile_mean),
            estimate_text(row.candidate.interquartile_mean),
            estimate_text(row.probability_of_improvement),
            estimate_text((row.difference, *row.interval), signed=True),
            row.verdict,
        ]
        for row in rows
    ]
    return [title, *table_lines(list(zip(*columns, strict=True)), "  ")]
