"""Swap the observations that follow a termination. The step before it must not feel that."""

from rlharness_core.checking.audit.credit import NO_BOOTSTRAP, Credit
from rlharness_core.checking.audit.play import following, next_start
from rlharness_core.checking.audit.result import Answer, holds, violated
from rlharness_core.checking.audit.subject import Subject, require
from rlharness_core.probe.wire.script import BOTH, TERMINATION

HOLDS_IF = "Nothing after a true end matters, also when that falls on the time limit"
_ADVICE = {
    TERMINATION: "The next value is not masked at a termination, or the mask is a step off. "
    "Multiply it by `1 - terminated` of the same step. If your tasks never terminate, add "
    "`--allow termination`.",
    BOTH: "A step that is both terminated and truncated is taken for a time limit. "
    "Bootstrap only where `truncated and not terminated`.",
}


def test(subject: Subject, credit: Credit) -> Answer:
    for end in (end for end in credit.ends if end in _ADVICE):
        for sample in credit.doubtful(credit.last_steps(end), credit.effects(credit.past_the_ends)):
            last = following(sample)
            swapped = credit.altered(swapped=[last, next_start(sample)])
            if sample in credit.reached(swapped, sample, but=last):
                evidence = f"other observations after {end} changed the last step's target"
                return violated(evidence, _ADVICE[end])
    require(credit.bootstraps, NO_BOOTSTRAP)
    also = ", also on the time limit," * subject.has_time_limits
    return holds(f"other observations after a termination{also} changed no last step's target")
