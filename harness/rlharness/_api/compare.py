"""`rlharness.compare`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlharness._api.load_runs import load_groups, with_metric
from rlharness._api.selecting import Names, Seeds, selection_of
from rlharness_core.logs.references import read_references
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import RunGroup
from rlharness_core.records.progress import note
from rlharness_core.records.verdicts import Verdict
from rlharness_core.stats.across_tasks import AcrossTasks, TaskScores, across_tasks, score_tasks
from rlharness_core.stats.comparison import Comparison
from rlharness_core.stats.decision import overall, parse_test
from rlharness_core.stats.finals import parse_final
from rlharness_core.stats.frames import curves_frame, frame
from rlharness_core.stats.judging import compare_groups
from rlharness_core.stats.margins import parse_margin
from rlharness_core.stats.text import found_lines
from rlharness_core.stats.variants import base_first, split_variants

if TYPE_CHECKING:
    import pandas as pd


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
    tasks: tuple[TaskScores, ...] = field(default=(), repr=False, compare=False)
    """Every side's scores on each task."""
    across_tasks: AcrossTasks | None = field(default=None, repr=False, compare=False)
    """The normalised scores, where the sides share several tasks."""

    @property
    def groups(self) -> list[RunGroup]:
        """The base, then the candidates."""
        return [self.comparisons[0].base, *(each.candidate for each in self.comparisons)]

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each candidate, task and criterion."""
        return frame([record for each in self.comparisons for record in each.records()])

    @property
    def scores(self) -> "pd.DataFrame":
        """A row for each candidate, run and criterion."""
        return frame([record for each in self.comparisons for record in each.score_records()])

    @property
    def curves(self) -> "pd.DataFrame":
        """A row for each point of the judged metric."""
        return curves_frame(self.groups, self.comparisons[0].metric)

    @property
    def aggregates(self) -> "pd.DataFrame":
        """A row for each side and aggregate over tasks. It is empty for a single task."""
        return frame(self.across_tasks.records() if self.across_tasks else [])


def compare(
    base: str | Path,
    *candidates: str | Path,
    metric: str | None = None,
    margin: str | float | None = None,
    lower_is_better: bool | None = None,
    test: str | None = None,
    final: str | int | None = None,
    base_variant: str | None = None,
    reference: str | Path | Mapping[str, Any] | None = None,
    env: Names = None,
    variant: Names = None,
    seeds: Seeds = None,
    where: Mapping[str, Any] | None = None,
    layout: str | None = None,
) -> CompareResult:
    """Say whether each candidate learns no worse than the base, on every task.

    Args:
        base: A stored group's name, or a path to logs.
        candidates: More of the same. The error rate of 5% holds over all of them.
        metric: By default the return of the training episodes.
        margin: The loss that is accepted: a number in the metric's units, or a share of what the
            base gains by training. The default is `"10%"`.
        lower_is_better: By default true for a metric that is named as a loss, error or cost is.
        test: `"no-worse"`, the default, or `"welch"` to ask whether the mean final values differ.
        final: Which points make a run's final value: `"tenth"`, the default, for those in the last
            tenth of the steps, `"last"` for the last one, or `"last-N"`.
        base_variant: Where the logs hold several agents or settings: the one to judge the others
            against. A single path is then enough.
        reference: The scores that count as 0 and 1 in the aggregates over tasks: a file,
            `"LOW:HIGH"` for every task, or a mapping from tasks to pairs.
        env, variant, seeds, where, layout: Which runs count, as for `load_runs`.
    """
    # Mistakes in the options show before the slow part.
    parsed_margin, chosen_test = parse_margin(margin), parse_test(test)
    final_points = parse_final(final)
    references = None if reference is None else read_references(reference)
    if chosen_test == "welch" and margin is not None:
        raise UsageError("Welch's test asks for any difference and has no margin; remove --margin")
    selection = selection_of(env, variant, seeds, where)
    loaded = load_groups((base, *candidates), selection, layout)
    note("\n".join(found_lines(split_variants(loaded))))
    groups, metric = with_metric(base_first(loaded, base_variant), metric)
    comparisons = compare_groups(
        groups[0],
        groups[1:],
        metric=metric,
        margin=margin,
        lower_is_better=lower_is_better,
        test=chosen_test,
        final_points=final_points,
    )
    verdict = overall(each.verdict for each in comparisons)
    deciding = next(each for each in comparisons if each.verdict == verdict)
    assert deciding.deciding is not None
    tasks = score_tasks(groups, metric, deciding.lower_is_better, parsed_margin, final_points)
    names = [group.name for group in groups]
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
        tuple(tasks),
        across_tasks(names, tasks, metric, deciding.lower_is_better, references),
    )
