"""`rlharness demo`."""

import shlex
from argparse import ArgumentParser, Namespace

import rlharness
from rlharness._cli.run import outcome
from rlharness._cli.shared import Outcome
from rlharness_core.records.verdicts import EXIT_ERROR, EXIT_PASSED


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", metavar="DIR", help="where to make the repository (default: a temporary folder)"
    )


def execute(arguments: Namespace) -> Outcome:
    from rlharness_core.checking.audit.text import audit_json, audit_text
    from rlharness_core.checking.explain.text import check_json, check_text

    result = rlharness.demo(out=arguments.out)
    training = outcome(result.training)
    report = f"\n  report: {result.report}" if result.report else ""
    blocks = [
        f"1. A refactor that renames variables and adds a comment\n{check_text(result.refactor)}",
        f"2. A refactor that takes a time limit for a failure\n{check_text(result.bug)}",
        f"3. An audit finds the same bug with no base to compare with\n{audit_text(result.audit)}",
        f"4. PPO on CartPole, where 500 is the best return\n{training.text}{report}",
    ]
    if result.passed:
        blocks.append(
            f"Try your own change: cd {shlex.quote(str(result.folder))}, edit train.py, and run\n"
            "  rlharness check -- python train.py --seed {seed}"
        )
    else:
        blocks.append("The demo failed: it should give IDENTICAL, CHANGED, FAULTY and four runs.")
    data = {
        "passed": result.passed,
        "folder": str(result.folder),
        "checks": [check_json(result.refactor), check_json(result.bug)],
        "audit": audit_json(result.audit),
        "runs": training.data["runs"],
        "report": result.report and str(result.report),
    }
    return Outcome("\n\n".join(blocks), data, EXIT_PASSED if result.passed else EXIT_ERROR)
