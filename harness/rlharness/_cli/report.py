"""`rlharness report`."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

import rlharness
from rlharness._cli.compare import add_judging_options
from rlharness._cli.shared import Outcome


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        metavar="NAME",
        nargs="+",
        help="a stored name, a run id or a path to logs; of several, the first is the base",
    )
    parser.add_argument(
        "--out",
        metavar="PATH",
        help="a file ending in .html, .md or .csv (default: HTML in .rlharness/reports/)",
    )
    add_judging_options(parser)


def execute(arguments: Namespace) -> Outcome:
    result = rlharness.report(
        *arguments.sources,
        out=arguments.out,
        metric=arguments.metric,
        margin=arguments.margin,
        lower_is_better=arguments.lower_is_better,
    )
    lines = [f"{result.verdict.upper()}  {result.summary}" if result.verdict else result.summary]
    lines.append(f"  report: {result.report}")
    if len(result.files) > 1:
        lines.append(f"  images: {result.files[1].parent}")
    return Outcome("\n".join(lines), asdict(result))
