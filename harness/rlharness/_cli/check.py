"""`rlharness check`."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Sequence
from typing import Any

import rlharness
from rlharness._cli.shared import Outcome, typed_settings
from rlharness_core.checking.model.request import DEFAULTS, FLAGS, LISTS, TABLES, TYPES
from rlharness_core.checking.model.result import CheckResult
from rlharness_core.records.progress import note
from rlharness_core.records.verdicts import PASSING, exit_code, gravity


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [EXPERIMENT | -- COMMAND ...]"
    parser.add_argument("--report", metavar="PATH", help="copy the report here: .html, .md, .csv")
    add_check_options(parser)


def add_check_options(parser: ArgumentParser, keys: Collection[str] = FLAGS) -> None:
    """Add a flag for each of these options of `CheckRequest`."""
    about = "a file, a preset, or a check named in pyproject.toml"
    parser.add_argument("experiment", nargs="?", metavar="EXPERIMENT", help=about)
    parser.set_defaults(command=[])
    for key, flag in FLAGS.items():
        if key not in keys:
            continue
        shared: dict[str, Any] = {"dest": key, "help": flag.help}
        if TYPES[key] in (bool, bool | None):
            switches = parser.add_mutually_exclusive_group()
            for name, value in ((flag.name, True), (flag.opposite, False)):
                if name and value is not getattr(DEFAULTS, key):
                    switches.add_argument(f"--{name}", action="store_const", const=value, **shared)
            continue
        parser.add_argument(
            f"--{flag.name}",
            action="append" if key in (*TABLES, *LISTS) else "store",
            type={"N": int, "SECONDS": float}.get(flag.metavar or "", str),
            choices=list(PASSING) if key == "require" else None,
            metavar=flag.metavar,
            **shared,
        )


def check_options(arguments: Namespace) -> dict[str, Any]:
    """The flags that were given, as keyword arguments of `rlharness.check`."""
    options = {key: vars(arguments).get(key) for key in ("command", *FLAGS)}
    for key in TABLES:
        as_typed = bool(arguments.command) or key == "each"
        options[key] = typed_settings(options[key] or [], as_typed=as_typed)
    return {key: value for key, value in options.items() if value not in (None, [], {})}


def annotate(results: Sequence[CheckResult]) -> None:
    """In GitHub Actions, mark the causes in the diff. Its runner reads stderr as it does stdout."""
    from rlharness_core.checking.explain.cause_text import annotations

    for result in results if os.environ.get("GITHUB_ACTIONS") == "true" else ():
        for line in annotations(result):
            note(line)


def execute(arguments: Namespace) -> Outcome:
    from rlharness_core.checking.explain.text import check_json, check_text

    options = check_options(arguments)
    if arguments.experiment is not None or arguments.command:
        result = rlharness.check(arguments.experiment, report=arguments.report, **options)
        annotate(result.checks or [result])
        code = exit_code(result.verdict, result.passed)
        return Outcome(check_text(result), check_json(result), code)
    results = rlharness.check_all(report=arguments.report, **options)
    annotate(results)
    worst = max(results, key=lambda result: gravity(result.verdict, result.passed))
    passed = sum(result.passed for result in results)
    blocks = [f"{result.name}: {check_text(result)}" for result in results]
    text = "\n\n".join([*blocks, f"{passed} of {len(results)} checks passed"])
    data = {**check_json(worst), "checks": [check_json(result) for result in results]}
    return Outcome(text, data, exit_code(worst.verdict, worst.passed))
