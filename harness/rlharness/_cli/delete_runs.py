"""`rlharness delete`."""

from argparse import ArgumentParser, Namespace

import rlharness
from rlharness._cli.selecting import add_selection, selection_keywords
from rlharness._cli.shared import Outcome
from rlharness_core.records.text import count, one_line


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="a group's name, or a run id")
    add_selection(parser)
    parser.add_argument("--yes", action="store_true", help="delete without asking")


def execute(arguments: Namespace) -> Outcome:
    runs = rlharness.delete_runs(arguments.name, yes=arguments.yes, **selection_keywords(arguments))
    what = count(len(runs), "record" if runs[0].is_record else "run")
    text = f"Deleted {what} of {runs[0].group}. `rlharness ui` can restore what was deleted."
    return Outcome(one_line(text), {"deleted": [run.run_id for run in runs]})
