"""`rlharness report`."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import Any

import rlharness
from rlharness._cli.compare import add_judging_options, judging_keywords
from rlharness._cli.shared import Outcome
from rlharness_core.records.errors import UsageError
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
    add_figure_options(parser)


def add_figure_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("figures")
    group.add_argument(
        "--smooth", metavar="WIDTH", help="a moving average over N points, or over 5%% of the steps"
    )
    group.add_argument(
        "--band", metavar="KIND", help="ci (default), se, std, quartiles, range or none"
    )
    group.add_argument(
        "--label",
        action="append",
        default=[],
        metavar="NAME=TEXT",
        help="what to call a group, task, metric or setting, or the axis x; repeat for several",
    )
    group.add_argument(
        "--figure-size", metavar="INCHES", help="for a paper: a width (default: 3.25), or 6.75x2.5"
    )


def figure_keywords(arguments: Namespace) -> dict[str, Any]:
    if wrong := [word for word in arguments.label if "=" not in word]:
        raise UsageError(f"--label takes NAME=TEXT, not {wrong[0]!r}")
    given = {key: getattr(arguments, key) for key in ("smooth", "band", "figure_size")}
    return {**given, "labels": dict(word.rsplit("=", 1) for word in arguments.label)}


def execute(arguments: Namespace) -> Outcome:
    result = rlharness.report(
        *arguments.sources,
        out=arguments.out,
        paper=arguments.paper,
        **judging_keywords(arguments),
        **figure_keywords(arguments),
    )
    lines = [f"{result.verdict.upper()}  {result.summary}" if result.verdict else result.summary]
    lines.append(f"  report: {result.report}")
    if images := [file for file in result.files if file.suffix == ".png"]:
        lines.append(f"  images: {images[0].parent}")
    if arguments.paper:
        names = [file.name for file in result.files[1:] if file.suffix in (".tex", ".pdf")]
        lines.append(f"  in {arguments.paper}, each also as CSV or SVG: {listed(names, 8)}")
    return Outcome("\n".join(lines), asdict(result))
