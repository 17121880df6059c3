"""Where an environment stops training and starts evaluating, and how two evaluations line up."""

import math
from typing import Literal

from rlharness_core.checking.model.trace import Stream, Trace


def first_evaluation_event(base: Trace, head: Trace, old: Stream, new: Stream) -> float:
    """A stream's events from this one on cannot have fed an update, or do not seem to."""
    if old not in base.training_environments and new not in head.training_environments:
        return 0
    return math.inf if base.cut_short else base.training_events(old)


def evaluation_starts(trace: Trace) -> dict[str, int]:
    """By stream, the first of its events that does not seem to have fed an update."""
    training = trace.training_environments
    return {s.id: trace.training_events(s) if s in training else 0 for s in trace.streams.values()}


def evaluation_length(
    base: Trace, old: Stream, event: int, head_updates: int, head_was_reset: bool
) -> Literal["longer", "shorter", "same"]:
    """How the head's evaluation compares in length, given that all earlier events were the same.

    It is longer if the head takes this step after fewer updates than the base does, or goes on
    with an episode that the base broke off.
    """
    if event >= len(old.times_ns):
        return "longer"
    if base.has_one_learner:  # Otherwise the order of events and updates is a race.
        base_updates = base.updates_before(old.times_ns[event])
        if base_updates != head_updates:
            return "longer" if base_updates > head_updates else "shorter"
    broken_off = event > 0 and event in old.resets and event - 1 not in old.ends
    return "longer" if broken_off and not head_was_reset else "same"
