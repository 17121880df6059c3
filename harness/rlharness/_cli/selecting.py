"""The options that select runs, which several commands take."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

from rlharness_core.records.errors import UsageError
from rlharness_core.records.selection import bounds_in


def add_selection(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("which runs (repeat an option for several; names may hold *)")
    group.add_argument("--env", action="append", metavar="ID", help="only this task")
    group.add_argument("--variant", action="append", metavar="NAME", help="only this agent")
    group.add_argument("--seeds", help="only these seeds: 7, 0-7 or 1,4,9")
    text = "only this config value; also 'KEY<N', 'KEY>N', 'KEY<=N' and 'KEY>=N'"
    group.add_argument("--where", action="append", default=[], metavar="KEY=VALUE", help=text)


def add_layout(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--layout",
        metavar="PATTERN",
        help="what the parts of a log's path are, as in '{variant}/{task}/seed{seed}'",
    )


def selection_keywords(arguments: Namespace) -> dict[str, Any]:
    given = {key: getattr(arguments, key) for key in ("env", "variant", "seeds")}
    return {**given, "where": _conditions(arguments.where)}


def _conditions(words: Sequence[str]) -> dict[str, Any]:
    from rlharness_core.experiments.tables import parse_value

    where: dict[str, Any] = {}
    for word in words:
        found = re.fullmatch(r"\s*([^<>=\s][^<>=]*?)\s*([<>=].*)", word, re.S)
        if not found or not (found[2].startswith("=") or bounds_in(found[2])):
            raise UsageError(
                f"--where takes KEY=VALUE, or in quotes 'KEY<NUMBER' or 'KEY>NUMBER', not {word!r}"
            )
        key, value = found[1], parse_value(found[2].removeprefix("=").strip())
        both_bounds = bounds_in(value) and bounds_in(where.get(key))
        where[key] = f"{where[key]},{value}" if both_bounds else value
    return where
