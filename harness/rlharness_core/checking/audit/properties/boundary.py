"""Raise the first reward of an episode. No step before it, or elsewhere, may feel that."""

from rlharness_core.checking.audit.credit import CLEAR, MOST, STILL, Credit, Response, share_still
from rlharness_core.checking.audit.play import following, next_start
from rlharness_core.checking.audit.result import Answer, holds, violated
from rlharness_core.checking.audit.subject import Subject, require
from rlharness_core.probe.wire.script import Moment
from rlharness_core.records.text import count

HOLDS_IF = (
    "No reward is credited across an episode's end or to another environment, "
    "and the autoreset step is not trained on"
)


def test(subject: Subject, credit: Credit) -> Answer:
    moved = {at for at, size in credit.effects(credit.past_the_ends).items() if size > STILL}
    for last in _by_age(moved & set(map(following, credit.play.last_steps)))[:1]:
        start = next_start(last)
        if last in credit.reached(credit.altered([start], [start]), last):
            return violated(
                "an episode's last observation is trained on, as if it led to the next episode",
                "Since Gymnasium 1, a vector resets in the step after an end, and ignores that "
                "step's action. Leave it out of the loss, or set `autoreset_mode` to same-step.",
            )

    # What a swapped observation moves is the matter of the other two properties.
    raised = credit.altered(credit.starts) if any(at.step for at in moved) else credit.past_the_ends
    effects, strays = credit.effects(raised), any(map(_has_strays, credit.responses(raised)))
    for end in credit.ends:
        samples = credit.doubtful(last_steps := credit.last_steps(end), effects)
        if strays:
            samples += credit.first_trained_on(last_steps, environments=2)
        for sample in samples:
            reached = credit.reached(credit.altered([next_start(sample)]), sample)
            runs_on = sample in reached and all(
                a.env == sample.env and a <= sample for a in reached
            )
            if reached and not runs_on:
                require(credit.bootstraps, "environments share a baseline, as in a group")
                return violated(
                    f"one reward moved {count(len(reached), 'step')} of another environment, "
                    "or of another episode",
                    "Time and environments are mixed up. Compute returns along time before "
                    "flattening, and flatten all arrays in the same order.",
                )
            if reached:
                return violated(
                    f"after {end}, the next episode's first reward moved "
                    f"{count(len(reached), 'earlier step')}",
                    "A return, a trace or an n-step window runs on across the end. "
                    "Cut it where `terminated or truncated`.",
                )
    require(not strays, "first rewards moved other steps, but no single one that was tried did")
    return holds("an episode's first reward moved no step before it, and none elsewhere")


def _has_strays(response: Response) -> bool:
    """Whether other steps than the first clearly moved while some stayed. Priorities move all."""
    others = [size for at, size in response.effects.items() if at.step]
    return share_still(others) > 1 - MOST and max(others) >= CLEAR


def _by_age(samples: set[Moment]) -> list[Moment]:
    """An early one has the most later steps to hold it against."""
    return sorted(samples, key=lambda at: (at.episode, at.env))
