"""Read the clipped ratios before any update has moved the policy. They must be 1."""

import contextlib
import math
from dataclasses import replace

from rlharness_core.checking.audit.credit import Credit
from rlharness_core.checking.audit.result import Answer, holds, violated
from rlharness_core.checking.audit.subject import Subject, recorded, require
from rlharness_core.checking.model.evidence import SideError
from rlharness_core.checking.model.trace import Trace
from rlharness_core.probe.wire.records import Ratios
from rlharness_core.probe.wire.script import Intervention
from rlharness_core.records.text import count, scientific

HOLDS_IF = "Where a ratio is used, actions are scored as they were drawn: the first ratio is 1"
_ROUNDING = 1e-4
"""Fifty times the last bit of a float32 log-probability near −25, as 17 joints have."""
_GROSS = 1e-2
"""For a single sample. Undoing a tanh near its bound loses more than rounding, but not this."""
_ADVICE = (
    "Learning scores other actions or observations than were drawn, or with another network. "
    "Store actions before they are clipped, and observations as the policy saw them. Switch off "
    "dropout and batch statistics. If the method perturbs its policy, add `--allow on-policy`."
)


def test(subject: Subject, credit: Credit) -> Answer:
    trace, held = subject.plain, Intervention(isolates_samples=True)
    found = next(recorded(trace, Ratios), None)
    if found and trace.optimizer_steps_before(found[0]):
        up_to_it = replace(subject.as_given, budget=trace.updates_before(found[0]) + 1)
        trace = subject.run(subject.scripted(up_to_it, held))
        found = next(recorded(trace, Ratios), None)
    require(found, "no loss clips a ratio of probabilities")
    assert found is not None
    is_float32 = all(tensor.dtype in ("float32", "float64") for tensor in trace.trained)
    require(is_float32 and not trace.coarse_arithmetic, "half precision alone moves a ratio")
    first = found[1]
    if first.ninth_decile > _ROUNDING:
        return violated(
            f"before any update, the ratio is up to {scientific(first.largest)} from 1, and a "
            f"tenth of {count(first.samples, 'sample')} are at least "
            f"{scientific(first.ninth_decile)} from it",
            _ADVICE,
        )

    # A fault of a few samples, such as clipped actions, may miss the first minibatch.
    batches = []
    with contextlib.suppress(SideError):
        batches = _of_one_rollout(subject.run(subject.scripted(subject.short, held)))
    gap = max(each.largest for each in (first, *batches))
    among = count(len(batches) or 1, "update")
    if gap > _GROSS:
        evidence = f"with the weights unchanged, a ratio is {scientific(gap)} from 1, in {among}"
        return violated(evidence, _ADVICE)
    require(gap <= 10 * _ROUNDING, f"a few ratios are up to {scientific(gap)} from 1")
    how_near = f"within {scientific(gap)} of" if gap else "exactly"
    return holds(f"with the weights unchanged, the ratio is {how_near} 1 in {among}")


def _of_one_rollout(trace: Trace) -> list[Ratios]:
    """Later, a schedule may have changed the policy with no update."""
    found = list(recorded(trace, Ratios))
    if not found or not trace.streams:
        return []
    played = (at for stream in trace.streams.values() for at in stream.times_ns)
    end = min((at for at in played if at > found[0][0]), default=math.inf)
    return [each for time_ns, each in found if time_ns < end]
