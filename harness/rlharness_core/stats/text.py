"""Comparisons in words and as a table for the terminal."""

import math

from rlharness_core.records.estimate import Estimate
from rlharness_core.records.text import count
from rlharness_core.stats.comparison import CRITERION_NAMES, Comparison, ComparisonRow


def figure(value: float, signed: bool = False) -> str:
    """Three significant digits, and no exponent at everyday sizes."""
    if not math.isfinite(value):
        return "?"
    sign = "+" if signed and value else ""
    return format(value + 0.0, f"{sign},.0f" if 100 <= abs(value) < 1e9 else f"{sign}.3g")


def describe(row: ComparisonRow, metric: str) -> str:
    """For example `final loss differs by +0.1 (-0.2 to +0.3; margin 0.4; 48 seeds a side)`."""
    what = f"final {metric}" if row.criterion == "final" else f"the area under {metric}"
    where = f" in {row.env}" if row.env else ""
    low, high = (figure(end, signed=True) for end in row.interval)
    base, candidate = len(row.base.scores), len(row.candidate.scores)
    seeds = (
        f"{count(base, 'seed')} a side" if base == candidate else f"{base} and {candidate} seeds"
    )
    return (
        f"{what}{where} differs by {figure(row.difference, signed=True)} "
        f"({low} to {high}; margin {figure(row.margin)}; {seeds})"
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
            f"  interquartile mean {_estimate(aggregate.base_interquartile_mean)} against "
            f"{_estimate(aggregate.candidate_interquartile_mean)}, probability of improvement "
            f"{_probability(aggregate.probability_of_improvement)}",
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
            _estimate(row.base.mean),
            _estimate(row.candidate.mean),
            _estimate(row.base.interquartile_mean),
            _estimate(row.candidate.interquartile_mean),
            _probability(row.probability_of_improvement),
            _estimate(Estimate(row.difference, *row.interval), signed=True),
            row.verdict,
        ]
        for row in rows
    ]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return [title, *(f"  {'   '.join(line)}".rstrip() for line in zip(*padded, strict=True))]


def _estimate(estimate: Estimate, signed: bool = False) -> str:
    value, low, high = (figure(part, signed) for part in estimate)
    return value if low == high == "?" else f"{value} ({low} to {high})"


def _probability(estimate: Estimate) -> str:
    return "{:.2f} ({:.2f} to {:.2f})".format(*estimate)
