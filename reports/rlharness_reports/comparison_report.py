"""The report of one or more candidates against a base."""

from collections.abc import Sequence

from rlharness_core.records.text import count, listed
from rlharness_core.stats.comparison import Comparison
from rlharness_core.stats.decision import overall
from rlharness_reports.learning_section import badge, learning_section
from rlharness_reports.numbers import numbers_table
from rlharness_reports.origins import differences_section
from rlharness_reports.page import Block, Bullets, Code, Heading, Mono, Page, Text, Verdict
from rlharness_reports.wording import prose, sentence

_OUTCOMES = {
    "error": "could not be run",
    "regressed": "regressed",
    "inconclusive": "cannot be judged yet",
    "better": "improved",
    "no-worse": "stayed within the margin",
}


def comparison_page(comparisons: Sequence[Comparison], *, command: str = "") -> Page:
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
    learning, numbers = learning_section(comparisons)
    blocks += [*learning, *differences_section([base, *candidates])]
    if command:
        blocks += [Heading("Repeat it"), Code(command, "sh")]
    verdict = _verdict(comparisons)
    title = f"{verdict.word.lower()}: {listed([c.name for c in candidates])} against {base.name}"
    return Page(title, verdict, blocks, numbers_table(numbers))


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
