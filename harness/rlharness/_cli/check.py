"""`rlharness check`."""

from argparse import ArgumentParser, Namespace
from typing import Any

import rlharness
from rlharness._cli.compare import add_judging_options
from rlharness._cli.shared import Outcome, add_seeds, add_settings, add_workers
from rlharness_core.records.verdicts import (
    EXIT_ERROR,
    EXIT_FAILED,
    EXIT_INCONCLUSIVE,
    PASSING,
    exit_code,
)


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [EXPERIMENT | -- COMMAND ...]"
    parser.add_argument("--base", metavar="REV", help="the revision to compare with (HEAD)")
    parser.add_argument("--head", metavar="REV", help="the one to judge (the working tree)")
    parser.add_argument("--name", help="what to store the check under")
    parser.add_argument("--report", metavar="PATH", help="copy the report here: .html, .md, .csv")
    add_check_options(parser)
    for side in ("base", "head"):
        text = f"as --set, for the {side} alone"
        parser.add_argument(f"--{side}-set", action="append", metavar="KEY=VALUE", help=text)
        parser.add_argument(f"--{side}-python", metavar="PATH", help=f"the {side}'s interpreter")
    parser.add_argument("--base-command", metavar="'COMMAND'", help="if the change renames a flag")
    parser.add_argument(
        "--require-exercised",
        action="store_const",
        const=True,
        help="fail if a changed line never ran",
    )


def add_check_options(parser: ArgumentParser) -> None:
    """What to run and what passes: the options that `bisect` has too."""
    parser.add_argument(
        "experiment",
        nargs="?",
        metavar="EXPERIMENT",
        help="a file, a preset, or a check named in pyproject.toml",
    )
    parser.set_defaults(command=[])
    parser.add_argument("--require", choices=list(PASSING), help="what passes (rounding)")
    add_seeds(parser)
    add_settings(parser)
    for flag, key, metavar, text in (
        ("--source-root", "source_roots", "DIR", "a further folder to import from"),
        ("--with-ignored", "with_ignored", "PATH", "lend both sides a file that git ignores"),
        ("--env", "envs", "ID", "under no-worse: an environment to judge on; repeat for several"),
    ):
        parser.add_argument(flag, dest=key, action="append", metavar=metavar, help=text)
    for flag, text in (
        ("--optimizer-steps", "the budget: updates of any one parameter (2000)"),
        ("--max-episode-steps", "shorten episodes, so that time limits are hit"),
        ("--max-seeds", "under no-worse: the most seeds a side"),
    ):
        parser.add_argument(flag, type=int, metavar="N", help=text)
    parser.add_argument(
        "--timeout",
        dest="timeout_seconds",
        type=float,
        metavar="SECONDS",
        help="a side that takes no step for this long has hung (120)",
    )
    parser.add_argument(
        "--no-cache", dest="cache", action="store_const", const=False, help="run the base anew"
    )
    add_judging_options(parser)
    add_workers(parser)


def check_options(arguments: Namespace) -> dict[str, Any]:
    """The flags that were given, as keyword arguments of `rlharness.check`."""
    from rlharness_core.checking.options import CheckOptions
    from rlharness_core.experiments.tables import parse_settings

    given = vars(arguments)
    options = {key: given.get(key) for key in CheckOptions.__annotations__}
    for prefix in ("", "base_", "head_"):
        assignments = given.get(f"{prefix}set") or []
        settings = parse_settings(assignments)
        if arguments.command:  # A command gets its values as they were typed.
            settings = dict(assignment.split("=", 1) for assignment in assignments)
        options[f"{prefix}settings"] = settings
    return {key: value for key, value in options.items() if value not in (None, [], {})}


def execute(arguments: Namespace) -> Outcome:
    from rlharness_core.checking.text import check_json, check_text

    options = check_options(arguments)
    if arguments.experiment is not None or arguments.command:
        result = rlharness.check(arguments.experiment, report=arguments.report, **options)
        code = exit_code(result.verdict, result.passed)
        return Outcome(check_text(result), check_json(result), code)
    results = rlharness.check_all(report=arguments.report, **options)
    gravity = (0, EXIT_INCONCLUSIVE, EXIT_FAILED, EXIT_ERROR)
    worst = max(
        results,
        key=lambda r: (gravity.index(exit_code(r.verdict, r.passed)), r.verdict != "identical"),
    )
    passed = sum(result.passed for result in results)
    blocks = [f"{result.name}: {check_text(result)}" for result in results]
    text = "\n\n".join([*blocks, f"{passed} of {len(results)} checks passed"])
    data = {**check_json(worst), "checks": [check_json(result) for result in results]}
    return Outcome(text, data, exit_code(worst.verdict, worst.passed))
