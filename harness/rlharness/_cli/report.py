"""`rlharness report`."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

import rlharness
from rlharness._cli.compare import add_judging_options, judging_keywords
from rlharness._cli.shared import Outcome
from rlharness_core.records.text import listed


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
    parser.add_argument(
        "--paper", metavar="FOLDER", help="also write PDF and SVG figures, and LaTeX and CSV tables"
    )
    add_judging_options(parser)


def execute(arguments: Namespace) -> Outcome:
    result = rlharness.report(
        *arguments.sources,
        out=arguments.out,
        paper=arguments.paper,
        **judging_keywords(arguments),
    )
    lines = [f"{result.verdict.upper()}  {result.summary}" if result.verdict else result.summary]
    lines.append(f"  report: {result.report}")
    if images := [file for file in result.files if file.suffix == ".png"]:
        lines.append(f"  images: {images[0].parent}")
    if arguments.paper:
        names = [file.name for file in result.files[1:] if file.suffix in (".tex", ".pdf")]
        lines.append(f"  in {arguments.paper}, each also as CSV or SVG: {listed(names, 8)}")
    return Outcome("\n".join(lines), asdict(result))
