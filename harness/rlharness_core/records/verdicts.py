"""The verdict words, what each requirement lets pass, and the exit codes."""

from typing import Literal

Verdict = Literal[
    "identical", "rounding", "changed", "better", "no-worse", "regressed", "inconclusive", "error"
]
AuditVerdict = Literal["sound", "faulty", "inconclusive", "error"]
Requirement = Literal["identical", "rounding", "no-worse"]

EXIT_PASSED = 0
EXIT_FAILED = 1
EXIT_ERROR = 2
EXIT_INCONCLUSIVE = 3

PASSING: dict[Requirement, tuple[Verdict, ...]] = {
    "identical": ("identical",),
    "rounding": ("identical", "rounding"),
    "no-worse": ("identical", "rounding", "no-worse", "better"),
}


def gravity(verdict: Verdict, passed: bool) -> tuple[int, bool]:
    """Orders results from the best to the worst."""
    codes = (EXIT_PASSED, EXIT_INCONCLUSIVE, EXIT_FAILED, EXIT_ERROR)
    return codes.index(exit_code(verdict, passed)), verdict != "identical"


def exit_code(verdict: Verdict | AuditVerdict, passed: bool) -> int:
    """The process exit code for a verdict."""
    if verdict == "error":
        return EXIT_ERROR
    if verdict == "inconclusive":
        return EXIT_INCONCLUSIVE
    return EXIT_PASSED if passed else EXIT_FAILED
