"""`rlharness reproduce`."""

import dataclasses
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

import rlharness
from rlharness._cli.shared import Outcome, add_python
from rlharness_core.records.text import first_lines, listed
from rlharness_core.records.verdicts import Verdict, exit_code

if TYPE_CHECKING:
    from rlharness._api.reproduce import Reproduction


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("run_id", metavar="RUN_ID", help="from `rlharness list`")
    add_python(parser)


def execute(arguments: Namespace) -> Outcome:
    result = rlharness.reproduce(arguments.run_id, python=arguments.python)
    verdict: Verdict = "error" if result.error else "identical" if result.identical else "changed"
    data = {"verdict": verdict, "passed": result.identical, **dataclasses.asdict(result)}
    text = "\n  ".join([f"{verdict.upper()}  {_summary(result)}", *_details(result)])
    return Outcome(text, data, exit_code(verdict, result.identical))


def _summary(result: "Reproduction") -> str:
    if result.error:
        return f"the second run failed: {result.error}"
    if result.identical and result.fingerprint is None:
        return "every metric repeats bit for bit; no parameters were seen to compare"
    if result.identical:
        return f"the run repeats bit for bit (fingerprint {result.fingerprint})"
    if first := result.first_difference:
        was, now = ("absent" if v is None else v for v in (first.recorded, first.reproduced))
        return (
            f"first difference at env step {first.env_steps:,}: {first.metric} was {was}, is {now}"
        )
    if result.fingerprint == result.recorded_fingerprint and result.saved_differences:
        return "training is the same, but what it wrote to its files differs"
    return "every metric is the same, but the final parameters differ"


def _details(result: "Reproduction") -> list[str]:
    known = [*result.notes, *result.differences]
    left_out = [f"not compared: {listed(result.not_compared, 3)}"] if result.not_compared else []
    if result.identical:
        files = [f"compared too: {listed(result.saved_files, 3)}"] if result.saved_files else []
        return [*files, *left_out, *(f"although {line}" for line in known)]
    if result.error:
        return known
    fingerprints = f"fingerprint was {result.recorded_fingerprint}, is {result.fingerprint}"
    if result.fingerprint == result.recorded_fingerprint:
        fingerprints = "the final parameters " + (
            "are the same" if result.fingerprint else "were not seen"
        )
    unknown = "code, packages and platform are as recorded; look for an unseeded random stream"
    return [*first_lines(result.saved_differences, 3), fingerprints, *(known or [unknown])]
