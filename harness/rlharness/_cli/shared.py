"""What every command module uses: its result, and the options that several commands take."""

from argparse import ArgumentParser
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
        help="override a setting of the experiment",
    )


def add_workers(parser: ArgumentParser) -> None:
    parser.add_argument("--jobs", type=int, metavar="N", help="local workers (default: the cores)")
    parser.add_argument("--cluster", metavar="ADDRESS", help="run the jobs on this Dask scheduler")
