"""`rlharness verify-trainer`."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

import rlharness
from rlharness._cli.shared import Outcome, add_settings
from rlharness_core.records.verdicts import EXIT_FAILED, EXIT_PASSED


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("experiment", metavar="EXPERIMENT", help="a file, a preset or module:Class")
    add_settings(parser)
    parser.add_argument(
        "--updates", type=int, default=6, metavar="N", help="length of each trial run (default: 6)"
    )


def execute(arguments: Namespace) -> Outcome:
    from rlharness_core.experiments.tables import parse_settings

    result = rlharness.verify_trainer(
        arguments.experiment, settings=parse_settings(arguments.set), updates=arguments.updates
    )
    broken = [promise.name for promise in result.promises if promise.status == "broken"]
    if broken:
        headline = f"FAILED  {result.trainer} breaks {', '.join(broken)}"
    else:
        headline = f"PASSED  {result.trainer} breaks no promise of the protocol"
    lines = [f"  {each.status:<8}{each.name:<14}{each.detail}" for each in result.promises]
    exit_code = EXIT_PASSED if result.passed else EXIT_FAILED
    return Outcome("\n".join([headline, *lines]), asdict(result), exit_code)
