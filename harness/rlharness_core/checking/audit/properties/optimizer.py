"""Read the rates, values and gradients of the plain run, and of a shortened one that ends."""

from rlharness_core.checking.audit.credit import Credit
from rlharness_core.checking.audit.result import Answer, holds, violated
from rlharness_core.checking.audit.subject import Subject, require
from rlharness_core.checking.model.trace import Tensor, Trace
from rlharness_core.records.text import count, listed, scientific

HOLDS_IF = "No rate is negative, nothing is NaN, and every optimised parameter gets a gradient"
_ROUNDING = 1e-6
"""Of the first rate. A schedule that sums its steps down to zero can end just below that."""
_UNREACHED = "The parameter is detached or unused, or its gradient is cleared before the step."


def test(subject: Subject, credit: Credit) -> Answer:
    trace = subject.plain
    if found := _negative_rate(trace):
        return violated(found, "A schedule runs past its end. Clamp its progress at 1.")
    if found := _non_finite(trace):
        return diverged(found)

    # A schedule's end and a later phase of training may lie beyond the budget.
    idle, has_ended = _idle(trace), not trace.cut_short
    if conditions := subject.shortened:
        short, has_ended = subject.run(conditions), True
        altered = listed(map(str, conditions.variation), 4)
        found = _negative_rate(short) or _non_finite(short)
        require(not found, f"only with {altered}, {found}; audit that command to see if it counts")
        idle = {name: each for name, each in _idle(short).items() if name in idle}
    updates = count(trace.most_updates, "update")
    if unreached := [name for name, tensor in idle.items() if not tensor.updates]:
        names = listed(sorted(unreached), 3)
        require(has_ended, f"no gradient reached {names} in the first {updates}")
        return violated(f"an optimizer holds {names}, which no gradient ever reached", _UNREACHED)
    require(not idle, f"the gradient of {listed(sorted(idle), 3)} was zero in all {updates}")
    return holds(f"in {updates}, no rate was negative, nothing was NaN, and no parameter was idle")


def never_trained(trace: Trace) -> Answer | None:
    """Of a run in which no optimizer had any gradient. None if it learns in another way."""
    if not _idle(trace) or any(
        t.final != t.initial for t in trace.tensors.values() if t.is_parameter
    ):
        return None
    steps = count(len(trace.step_times_ns), "optimizer step")
    return violated(f"no parameter had a gradient at any of {steps}", _UNREACHED)


def diverged(evidence: str) -> Answer:
    return violated(
        evidence,
        "Look for a division by zero, such as by the deviation of a minibatch of one, and for "
        "the logarithm or the root of zero.",
    )


def _negative_rate(trace: Trace) -> str | None:
    for tensor in trace.trained:
        rates = [values.get("lr", 0.0) for values in tensor.hyperparameters]
        for step, rate in zip(tensor.optimizer_steps, rates, strict=True):
            if rate < -_ROUNDING * abs(rates[0]):
                return f"the learning rate is {scientific(rate)} at optimizer step {step:,}"
    return None


def _non_finite(trace: Trace) -> str | None:
    for time_ns, what in trace.non_finite:
        if what.startswith("parameter"):
            step = min(trace.optimizer_steps_before(time_ns) + 1, len(trace.step_times_ns))
            return f"the {what} is NaN or infinite by optimizer step {step:,}"
    return None


def _idle(trace: Trace) -> dict[str, Tensor]:
    """Without those that move in another way, as TRPO's actor and a target network do."""
    held = (t for t in trace.tensors.values() if t.optimized and t.first_gradient is None)
    return {trace.label(t): t for t in held if t.final in (None, t.initial)}
