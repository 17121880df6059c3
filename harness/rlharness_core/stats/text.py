"""Comparisons in words and as a table for the terminal."""

from rlharness_core.records.text import count, estimate_text, interval_text, number, table_lines
from rlharness_core.stats.comparison import CRITERION_NAMES, Comparison, ComparisonRow


def describe(row: ComparisonRow, metric: str) -> str:
    """For example `final loss differs by +0.1 (-0.2 to +0.3; margin 0.4; 48 seeds a side)`."""
    what = f"final {metric}" if row.criterion == "final" else f"the area under {metric}"
    where = f" in {row.env}" if row.env else ""
    base, candidate = len(row.base.scores), len(row.candidate.scores)
    seeds = (
        f"{count(base, 'seed')} a side" if base == candidate else f"{base} and {candidate} seeds"
    )
    return (
        f"{what}{where} differs by {number(row.difference, signed=True)} "
        f"({interval_text(*row.interval, signed=True)}; margin {number(row.margin)}; {seeds})"
    )


def comparison_lines(comparison: Comparison) -> list[str]:
    """The numbers and notes that go under the summary, with a table for each environment."""
    lines = []
    for env in dict.fromkeys(row.env for row in comparison.rows):
        rows = [row for row in comparison.rows if row.env == env]
        lines += ["", *_table(comparison, rows)]
    if aggregate := comparison.aggregate:
        lines += [
            "",
            "all environments, final value as a share of the base's gain",
            f"  interquartile mean {estimate_text(aggregate.base_interquartile_mean)} against "
            f"{estimate_text(aggregate.candidate_interquartile_mean)}, probability of improvement "
            f"{estimate_text(aggregate.probability_of_improvement)}",
        ]
    if comparison.notes:
        lines += ["", *(f"note: {note}" for note in comparison.notes)]
    return lines


def _table(comparison: Comparison, rows: list[ComparisonRow]) -> list[str]:
    first, last = rows[0].env_steps
    direction = ", lower is better" if comparison.lower_is_better else ""
    where = f"{rows[0].env}, " if rows[0].env else ""
    title = f"{where}{comparison.metric}{direction}, env steps {first:,} to {last:,}"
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
