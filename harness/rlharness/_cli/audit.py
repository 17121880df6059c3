"""`rlharness audit`."""

from argparse import ArgumentParser, Namespace

import rlharness
from rlharness._cli.check import add_check_options, check_options
from rlharness._cli.shared import Outcome
from rlharness_core.checking.model.request import AUDIT_OPTIONS
from rlharness_core.records.verdicts import exit_code


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [EXPERIMENT | -- COMMAND ...]"
    parser.add_argument(
        "--allow",
        dest="allowed",
        action="append",
        default=[],
        metavar="PROPERTY",
        help="leave a property untested, such as time-limit where the task really ends there",
    )
    parser.add_argument("--report", metavar="PATH", help="copy the report here: .html, .md, .csv")
    add_check_options(parser, AUDIT_OPTIONS)


def execute(arguments: Namespace) -> Outcome:
    from rlharness_core.checking.audit.text import audit_json, audit_text

    options = check_options(arguments)
    result = rlharness.audit(
        arguments.experiment, allow=arguments.allowed, report=arguments.report, **options
    )
    return Outcome(audit_text(result), audit_json(result), exit_code(result.verdict, result.passed))
