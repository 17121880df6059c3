"""`rlharness bisect`."""

import textwrap
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

import rlharness
from rlharness._cli.check import add_check_options, check_options
from rlharness._cli.shared import Outcome
from rlharness_core.checking.model.request import FLAGS
from rlharness_core.records.verdicts import exit_code


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s --good REV [options] (EXPERIMENT | -- COMMAND ...)"
    parser.add_argument("--good", metavar="REV", required=True, help="a commit that trains rightly")
    parser.add_argument(
        "--bad", metavar="REV", default="HEAD", help="a later one that does not (HEAD)"
    )
    add_check_options(parser, [key for key, flag in FLAGS.items() if flag.in_bisect])


def execute(arguments: Namespace) -> Outcome:
    from rlharness_core.checking.explain.text import check_json, check_text

    result = rlharness.bisect(
        arguments.experiment, good=arguments.good, bad=arguments.bad, **check_options(arguments)
    )
    details = list(map(str, result.candidates))
    if result.merged_by:
        details.append(f"merged by {result.merged_by}")
    if result.passed and arguments.bad == "HEAD":
        details.append("Uncommitted changes are not searched: `rlharness check` judges them.")
    lines = [f"{result.verdict.upper()}  {result.summary}", *(f"  {line}" for line in details)]
    text = "\n".join([*lines, "", textwrap.indent(check_text(result.check), "  ")])

    check = check_json(result.check)
    data = {
        "verdict": result.verdict,
        "passed": result.passed,
        "summary": result.summary,
        "first_bad": result.first_bad and asdict(result.first_bad),
        "merged_by": result.merged_by and asdict(result.merged_by),
        "candidates": list(map(asdict, result.candidates)),
        "first_divergence": check["first_divergence"],
        "causes": check["causes"],
        "report": check["report"],
        "check": check,
        "steps": list(map(asdict, result.steps)),
    }
    return Outcome(text, data, exit_code(result.verdict, result.passed))
