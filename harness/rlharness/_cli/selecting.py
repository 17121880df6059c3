"""The options that select runs, which several commands take."""

from argparse import ArgumentParser, Namespace
from typing import Any


def add_selection(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("which runs (repeat an option for several; names may hold *)")
    group.add_argument("--env", action="append", metavar="ID", help="only this task")
    group.add_argument("--variant", action="append", metavar="NAME", help="only this agent")
    group.add_argument("--seeds", help="only these seeds: 7, 0-7 or 1,4,9")
    group.add_argument(
        "--where", action="append", default=[], metavar="KEY=VALUE", help="only this config value"
    )


def add_layout(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--layout",
        metavar="PATTERN",
        help="what the parts of a log's path are, as in '{variant}/{task}/seed{seed}'",
    )


def selection_keywords(arguments: Namespace) -> dict[str, Any]:
    from rlharness_core.experiments.tables import parse_settings
    from rlharness_core.records.errors import UsageError

    if wrong := [word for word in arguments.where if "=" not in word.lstrip("= ")]:
        raise UsageError(f"--where takes KEY=VALUE, not {wrong[0]!r}")
    given = {key: getattr(arguments, key) for key in ("env", "variant", "seeds")}
    return {**given, "where": parse_settings(arguments.where)}
