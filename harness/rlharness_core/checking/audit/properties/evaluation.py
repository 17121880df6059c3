"""Give the environments that evaluate other observations. Later updates must not feel that."""

from collections import defaultdict
from dataclasses import replace

from rlharness_core.checking.audit.credit import Credit
from rlharness_core.checking.audit.play import Play
from rlharness_core.checking.audit.result import Answer, CannotTellError, holds, violated
from rlharness_core.checking.audit.subject import Subject, recorded, require
from rlharness_core.checking.compare.rows import against_itself
from rlharness_core.checking.model.orders import UPDATES_PAST_A_CHANGE, Conditions
from rlharness_core.checking.model.trace import Trace
from rlharness_core.probe.wire.records import ScriptedEpisode, TrainedInMode
from rlharness_core.probe.wire.script import Intervention

HOLDS_IF = "Evaluating changes no parameter, statistic or mode that training uses"
_NONE = "no environment of its own evaluates between two updates"


def test(subject: Subject, credit: Credit) -> Answer:
    for conditions in _with_an_evaluation(subject):
        held, usual = (
            subject.scripted(conditions, Intervention(isolates_samples=b)) for b in (True, False)
        )
        subject.start(held, usual)
        if late := _evaluating(play := Play(subject.run(held))):
            break
    require(late, _NONE)
    if layer := _left_in_eval_mode(play.trace, late[0][0]):
        return violated(
            f"a {layer} trains in training mode until the first evaluation, and never after it",
            "The evaluation calls `eval()`. Call `train()` before the next update.",
        )

    firsts = {each.env: each.episode for _, each in reversed(late)}
    falsified = subject.scripted(conditions, Intervention(falsified=tuple(firsts.items())))
    first = subject.run(usual)
    ledger = against_itself(usual, "head", first, subject.run(falsified), (), False)
    changed = [row for row in ledger.open_rows if row.subject is None and row.divergence]
    if not changed:
        return holds("other observations in an evaluation changed no later update, and no mode")
    again = against_itself(usual, "head", first, subject.run(usual, repeat=1), (), False)
    require(not again.notes, "the trainer does not repeat itself")
    assert changed[0].divergence is not None
    return violated(
        f"other observations in an evaluation changed training at {changed[0].divergence.where}",
        "The evaluation updates a normaliser or batch statistics that training uses. "
        "Freeze them while it runs, or give it a copy.",
    )


def _evaluating(play: Play) -> list[tuple[int, ScriptedEpisode]]:
    """What is played before the first update may be meant to start a normaliser."""
    training, steps = {at.env for at in play.trained_on}, play.trace.step_times_ns
    require(training, "which environments train cannot be told, since no sample is recognised")
    return [(t, e) for t, e in play.episodes if e.env not in training and steps[0] < t < steps[-1]]


def _with_an_evaluation(subject: Subject) -> tuple[Conditions, Conditions]:
    """Up to a little past the second, and then uncut: short episodes may put evaluations off."""

    def up_to_one(conditions: Conditions | None) -> tuple[Conditions, Conditions] | None:
        if conditions is None:
            return None
        trace = subject.run(conditions)
        others = (s for s in trace.streams.values() if s not in trace.training_environments)
        steps = trace.step_times_ns
        times = [at for stream in others for at in stream.times_ns if steps[0] < at < steps[-1]]
        if not times:
            return None
        second = sorted({*map(trace.optimizer_steps_before, times)})[:2][-1]
        budget = trace.updates_before(steps[second - 1]) + 1 + UPDATES_PAST_A_CHANGE
        return replace(conditions, budget=budget), conditions

    require(subject.plain.streams, "the trainer steps no Gymnasium environment")
    if found := up_to_one(subject.as_given) or up_to_one(subject.shortened):
        return found
    raise CannotTellError(_NONE)


def _left_in_eval_mode(trace: Trace, evaluated_ns: int) -> str | None:
    modes = defaultdict[tuple[int, str], set[tuple[bool, bool]]](set)
    for time_ns, each in recorded(trace, TrainedInMode):
        modes[each.layer, each.kind].add((time_ns < evaluated_ns, each.is_training))
    switched = (kind for (_, kind), seen in modes.items() if seen == {(True, True), (False, False)})
    return next(switched, None)
