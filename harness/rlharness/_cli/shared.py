"""What every command module uses: its result, and the options that several commands take."""

from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any, NamedTuple


class Outcome(NamedTuple):
    """A command's answer for people (`text`) and for programs (`data`, under `--json`)."""

    text: str
    data: dict[str, Any]
    exit_code: int = 0


def add_seeds(parser: ArgumentParser) -> None:
    parser.add_argument("--seeds", help="which seeds, never how many: 7, 0-7 or 1,4,9")


def add_settings(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a setting of the experiment, or fill {KEY} in the command",
    )


def typed_settings(assignments: Sequence[str], *, as_typed: bool) -> dict[str, Any]:
    """The values of `--set`. A command gets them `as_typed`, and an experiment parsed."""
    from rlharness_core.experiments.tables import parse_settings

    settings = parse_settings(assignments)
    pairs = (assignment.split("=", 1) for assignment in assignments)
    return {key.strip(): text for key, text in pairs} if as_typed else settings


def add_envs(parser: ArgumentParser) -> None:
    text = "an environment to train in, or {env} in a command; repeat it for several"
    parser.add_argument("--env", dest="envs", action="append", default=[], metavar="ID", help=text)


def add_python(parser: ArgumentParser) -> None:
    parser.add_argument("--python", metavar="PATH", help="the trainer's interpreter or environment")


def add_workers(parser: ArgumentParser) -> None:
    parser.add_argument("--jobs", type=int, metavar="N", help="local workers (default: the cores)")
    parser.add_argument("--cluster", metavar="ADDRESS", help="run the jobs on this Dask scheduler")
