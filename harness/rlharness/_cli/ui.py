"""`rlharness ui`."""

from argparse import ArgumentParser, Namespace

import rlharness
from rlharness._cli.shared import Outcome


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=int, help="on 127.0.0.1 (default: 5000, or any free one)")


def execute(arguments: Namespace) -> Outcome:
    url = rlharness.ui(port=arguments.port)
    return Outcome(url, {"url": url})
