"""Swap the last observation at every time limit. The step before it must feel that."""

from rlharness_core.checking.audit.credit import (
    CLEAR,
    COUPLED,
    MOST,
    NO_BOOTSTRAP,
    STILL,
    Credit,
    share_still,
)
from rlharness_core.checking.audit.result import Answer, holds, violated
from rlharness_core.checking.audit.subject import Subject, require
from rlharness_core.probe.wire.script import TERMINATION, TIME_LIMIT
from rlharness_core.records.text import count

HOLDS_IF = "A time limit bootstraps, from the true last observation"


def test(subject: Subject, credit: Credit) -> Answer:
    last_steps = credit.last_steps(TIME_LIMIT)
    require(subject.has_time_limits, "the environment has no time limit")
    learned = [at for at in last_steps if credit.of_last_rewards.get(at, 0) >= CLEAR]
    subject.start(credit.at_the_limits, credit.past_the_ends)
    effects = credit.effects(credit.at_the_limits)
    seen = [effects[at] for at in learned if at in effects]
    require(seen, "no batch that was seen learns from the last step before a time limit")
    limits = count(len(seen), "time limit")

    if max(seen) <= STILL:
        require(credit.bootstraps, NO_BOOTSTRAP)
        return violated(
            f"another last observation changed no target at {limits}, "
            "although observations within an episode do",
            "A time limit is treated as the end, or bootstraps from another state, such as the "
            "next episode's first. Mask by `terminated` alone, and take the observation from "
            "before the reset. If the task really ends there, add `--allow time-limit`.",
        )
    moved = sum(size > STILL for size in seen)
    require(moved >= MOST * len(seen), f"the last observation mattered at only {moved} of {limits}")
    others = [effects[at] for at in credit.last_steps(TERMINATION) if at in effects]
    require(not others or share_still(others) >= MOST, COUPLED)
    return holds(f"another last observation changed the target at {moved:,} of {limits}")
