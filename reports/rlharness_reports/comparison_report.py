"""The report of one or more candidates against a base."""

from collections.abc import Sequence

from rlharness_core.records.text import count, listed
from rlharness_core.stats.across_tasks import AcrossTasks, TaskScores
from rlharness_core.stats.comparison import Comparison
from rlharness_core.stats.decision import overall
from rlharness_reports.learning_section import badge, differences_table, learning_section
from rlharness_reports.numbers import numbers_table
from rlharness_reports.origins import differences_section
from rlharness_reports.page import Block, Bullets, Code, Heading, Mono, Page, Text, Verdict
from rlharness_reports.samples_section import samples_section
from rlharness_reports.tasks_section import paper_tables
from rlharness_reports.wording import prose, sentence

_OUTCOMES = {
    "error": "could not be run",
    "regressed": "regressed",
    "inconclusive": "cannot be judged yet",
    "better": "improved",
    "no-worse": "stayed within the margin",
}


def comparison_page(
    comparisons: Sequence[Comparison],
    *,
    command: str = "",
    tasks: Sequence[TaskScores] | None = None,
    across: AcrossTasks | None = None,
) -> Page:
    """The comparisons share their base and metric. `command` is what repeats them."""
    base, candidates = comparisons[0].base, [comparison.candidate for comparison in comparisons]
    blocks: list[Block] = []
    if len(comparisons) > 1:
        blocks.append(
            Bullets(
                [
                    (badge(c.verdict), f" {sentence(c.summary, capital=False)} ", *prose(c.advice))
                    for c in comparisons
                ]
            )
        )
    elif comparisons[0].advice:
        blocks.append(Text(prose(comparisons[0].advice)))
    blocks += [Code(comparison.output) for comparison in comparisons if comparison.output]
    learning, numbers = learning_section(comparisons, tasks, across)
    blocks += [
        *learning,
        *samples_section([base, *candidates]),
        *differences_section([base, *candidates]),
    ]
    if command:
        blocks += [Heading("Repeat it"), Code(command, "sh")]
    verdict = _verdict(comparisons)
    title = f"{verdict.word.lower()}: {listed([c.name for c in candidates])} against {base.name}"
    tables = []
    if tasks:
        names = [group.name for group in (base, *candidates)]
        tables = paper_tables(names, tasks, comparisons[0].metric, across)
        tables.append(differences_table(comparisons))
    return Page(title, verdict, blocks, numbers_table(numbers), tables)


def _verdict(comparisons: Sequence[Comparison]) -> Verdict:
    first = comparisons[0]
    word = overall(comparison.verdict for comparison in comparisons)
    reason = sentence(first.summary, capital=False)
    candidates: tuple[str | Mono, ...] = ("candidate ", Mono(first.candidate.name))
    if len(comparisons) > 1:
        names = {
            outcome: [c.candidate.name for c in comparisons if c.verdict == verdict]
            for verdict, outcome in _OUTCOMES.items()
        }
        parts = [f"{listed(some)} {outcome}" for outcome, some in names.items() if some]
        reason = f"Against {first.base.name}, {'; '.join(parts)}."
        candidates = (count(len(comparisons), "candidate"),)
    direction = f", {'lower' if first.lower_is_better else 'higher'} is better"
    context = ("Base ", Mono(first.base.name), " → ", *candidates, " · ", Mono(first.metric))
    return Verdict(word.upper(), reason, badge(word).tone, (*context, direction))
