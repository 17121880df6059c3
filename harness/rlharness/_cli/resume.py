"""`rlharness resume`."""

from argparse import ArgumentParser, Namespace

import rlharness
from rlharness._cli.run import outcome
from rlharness._cli.shared import Outcome, add_python, add_workers


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", metavar="RUN_ID", help="a run's id, or a group's name for all its seeds"
    )
    add_python(parser)
    add_workers(parser)


def execute(arguments: Namespace) -> Outcome:
    return outcome(
        rlharness.resume(
            arguments.runs, python=arguments.python, jobs=arguments.jobs, cluster=arguments.cluster
        )
    )
