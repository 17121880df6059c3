"""`rlharness compare`."""

from argparse import ArgumentParser, Namespace
from typing import Any

import rlharness
from rlharness._cli.selecting import add_layout, add_selection, selection_keywords
from rlharness._cli.shared import Outcome
from rlharness_core.records.text import printable
from rlharness_core.records.verdicts import exit_code


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("base", metavar="A", help="the base: a group's name, or a path to logs")
    parser.add_argument("candidates", metavar="B", nargs="*", help="what to judge against it")
    add_judging_options(parser)


def add_judging_options(parser: ArgumentParser) -> None:
    """The options that say what is compared, and how much worse it may be."""
    parser.add_argument("--metric", metavar="NAME", help="default: episode_return")
    parser.add_argument(
        "--margin",
        metavar="X",
        help="the loss to accept: in the metric's units, or of the base's gain (default: 10%%)",
    )
    direction = parser.add_mutually_exclusive_group()
    direction.add_argument(
        "--lower-is-better",
        action="store_const",
        const=True,
        help="the default for a metric named as a loss, error or cost",
    )
    direction.add_argument(
        "--higher-is-better",
        action="store_const",
        const=False,
        dest="lower_is_better",
        help="the default for any other",
    )
    parser.add_argument(
        "--test",
        metavar="NAME",
        help="no-worse (default), or welch to ask whether the mean final values differ",
    )
    parser.add_argument(
        "--final",
        metavar="POINTS",
        help="a run's final value: the mean of its last tenth (default), or last, or last-N",
    )
    parser.add_argument(
        "--base-variant", metavar="NAME", help="judge the logs' other agents against this one"
    )
    parser.add_argument(
        "--reference",
        metavar="FILE",
        help="each task's scores for 0 and 1 in the aggregates, or LOW:HIGH for all tasks",
    )
    add_layout(parser)
    add_selection(parser)


def judging_keywords(arguments: Namespace) -> dict[str, Any]:
    keys: tuple[str, ...] = ("metric", "margin", "lower_is_better", "test", "final")
    keys += ("base_variant", "reference", "layout")
    return {**{key: getattr(arguments, key) for key in keys}, **selection_keywords(arguments)}


def execute(arguments: Namespace) -> Outcome:
    from rlharness_core.stats.text import across_tasks_lines, comparison_lines
    from rlharness_core.stats.variants import seed_counts

    result = rlharness.compare(
        arguments.base,
        *arguments.candidates,
        **judging_keywords(arguments),
    )
    blocks = []
    if len(result.comparisons) > 1:
        each = ", ".join(f"{c.candidate.name} {c.verdict}" for c in result.comparisons)
        blocks.append(
            f"{result.verdict.upper()}  against {result.comparisons[0].base.name}: {each}"
        )
    for comparison in result.comparisons:
        details = [*filter(None, [comparison.advice]), *comparison_lines(comparison)]
        headline = f"{comparison.verdict.upper()}  {comparison.summary}"
        blocks.append("\n".join([headline, *(f"  {line}".rstrip() for line in details)]))
    if result.across_tasks:
        blocks.append("\n".join(across_tasks_lines(result.across_tasks)))
    data = {
        key: getattr(result, key)
        for key in (
            "verdict",
            "passed",
            "summary",
            "difference",
            "interval",
            "margin",
            "seeds",
            "seeds_needed",
        )
    }
    data["comparisons"] = [comparison.to_json() for comparison in result.comparisons]
    data["found"] = seed_counts(result.groups)
    data["across_tasks"] = result.across_tasks and result.across_tasks.to_json()
    return Outcome(printable("\n\n".join(blocks)), data, exit_code(result.verdict, result.passed))
