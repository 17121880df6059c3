"""`rlharness.compare`."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from rlharness_core.logs.groups import load_group
from rlharness_core.records.errors import UsageError
from rlharness_core.records.verdicts import Verdict
from rlharness_core.stats.comparison import Comparison, frame
from rlharness_core.stats.decision import overall
from rlharness_core.stats.judging import compare_groups
from rlharness_core.stats.margins import parse_margin

if TYPE_CHECKING:
    import pandas as pd

    from rlharness_core.tracking.store import Store


@dataclass(frozen=True)
class CompareResult:
    """The verdict on all candidates. The other figures are those of the one that sets it."""

    verdict: Verdict
    passed: bool
    summary: str
    difference: float
    """Candidate minus base, in the metric's units."""
    interval: tuple[float, float]
    margin: float
    seeds: tuple[int, int]
    """How many seeds of the base and of the candidate were judged."""
    seeds_needed: int | None
    comparisons: tuple[Comparison, ...]
    """One for each candidate, in the order given."""

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each candidate, environment and criterion."""
        return frame([record for each in self.comparisons for record in each.records()])

    @property
    def scores(self) -> "pd.DataFrame":
        """A row for each candidate, run and criterion."""
        return frame([record for each in self.comparisons for record in each.score_records()])


def compare(
    base: str | Path,
    *candidates: str | Path,
    metric: str | None = None,
    margin: str | float | None = None,
    lower_is_better: bool | None = None,
) -> CompareResult:
    """Say whether each candidate learns no worse than the base.

    Args:
        base: A stored group's name, or a path to logs.
        candidates: One or more of the same. The error rate of 5% holds over all of them.
        metric: By default the return of the training episodes.
        margin: The loss that is accepted: a number in the metric's units, or a share of what the
            base gains by training. The default is `"10%"`.
        lower_is_better: By default true for a metric that is named as a loss, error or cost is.
    """
    if not candidates:
        raise UsageError("there is nothing to compare; name a base and at least one candidate")
    parse_margin(margin)  # Before the slow part.

    @cache
    def open_once() -> "Store":
        from rlharness_core.tracking.store import open_store

        return open_store()

    first, *others = (load_group(source, open_once) for source in (base, *candidates))
    comparisons = compare_groups(
        first, others, metric=metric, margin=margin, lower_is_better=lower_is_better
    )
    verdict = overall(each.verdict for each in comparisons)
    deciding = next(each for each in comparisons if each.verdict == verdict)
    assert deciding.deciding is not None
    return CompareResult(
        verdict,
        deciding.passed,
        deciding.summary,
        deciding.deciding.difference,
        deciding.deciding.interval,
        deciding.deciding.margin,
        deciding.seeds,
        deciding.seeds_needed,
        comparisons,
    )
