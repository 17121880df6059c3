"""Read the first clipped ratio, before any update has moved the policy. It must be 1."""

from dataclasses import replace

from rlharness_core.checking.audit.credit import Credit
from rlharness_core.checking.audit.result import Answer, holds, violated
from rlharness_core.checking.audit.subject import Subject, recorded, require
from rlharness_core.probe.wire.records import FirstRatio
from rlharness_core.probe.wire.script import Intervention
from rlharness_core.records.text import count, scientific

HOLDS_IF = "Where a ratio is used, actions are scored as they were drawn: the first ratio is 1"
_ROUNDING = 1e-4
"""Fifty times the last bit of a float32 log-probability near −25, as 17 joints have."""


def test(subject: Subject, credit: Credit) -> Answer:
    trace = subject.plain
    found = next(recorded(trace, FirstRatio), None)
    if found and trace.optimizer_steps_before(found[0]):
        held = Intervention(isolates_samples=True)
        up_to_it = replace(subject.as_given, budget=trace.updates_before(found[0]) + 1)
        trace = subject.run(subject.scripted(up_to_it, held))
        found = next(recorded(trace, FirstRatio), None)
    require(found, "no loss clips a ratio of probabilities")
    assert found is not None
    is_float32 = all(tensor.dtype in ("float32", "float64") for tensor in trace.trained)
    require(is_float32 and not trace.coarse_arithmetic, "half precision alone moves a ratio")
    ratio = found[1]
    largest, samples = scientific(ratio.largest), count(ratio.samples, "sample")
    if ratio.ninth_decile > _ROUNDING:
        return violated(
            f"before any update, the ratio is up to {largest} from 1, and a tenth of "
            f"{samples} are at least {scientific(ratio.ninth_decile)} from it",
            "Learning scores other actions or observations than were drawn, or with another "
            "network. Store actions before they are clipped, and observations as the policy saw "
            "them. Switch off dropout and batch statistics.",
        )
    require(ratio.largest <= 10 * _ROUNDING, f"a few ratios are up to {largest} from 1")
    how_near = f"within {largest} of" if ratio.largest else "exactly"
    return holds(f"the first ratio is {how_near} 1 for {samples}")
