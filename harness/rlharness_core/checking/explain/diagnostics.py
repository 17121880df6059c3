"""Warnings that decide no verdict: faults of the training itself, and a slower head."""

import itertools
import math
from collections.abc import Iterator, Sequence

from rlharness_core.checking.compare.rows import Pair
from rlharness_core.checking.gather.runs import Runs
from rlharness_core.checking.gather.setup import RunOrder
from rlharness_core.checking.model.result import CheckWarning, Observed
from rlharness_core.checking.model.trace import Trace
from rlharness_core.records.text import count, listed, number

STUCK_UPDATES = 10
"""A rate of zero for fewer updates than this is the first or last step of a schedule."""
SLOWER_FACTOR = 2.0
_LEAST_SLOWDOWN_SECONDS = 0.2


def observed(traces: Sequence[Trace]) -> Observed:
    streams = [stream for trace in traces for stream in trace.training_environments]
    return Observed(
        optimizer_steps=sum(len(trace.step_times_ns) for trace in traces),
        env_steps=sum(trace.env_steps_before(math.inf) for trace in traces),
        episode_ends=sum(stream.episode_ends for stream in streams),
        time_limits=sum(stream.time_limits for stream in streams),
        cut_short=any(trace.cut_short for trace in traces),
    )


def faults(trace: Trace) -> Iterator[CheckWarning]:
    """Faults that a comparison cannot find, because both sides may share them."""
    yield from _learning_rate_faults(trace)
    if trace.non_finite:
        time_ns, what = min(trace.non_finite)
        steps = count(
            trace.optimizer_steps_before(time_ns) + what.startswith("parameter"), "optimizer step"
        )
        yield CheckWarning(
            "non_finite",
            f"NaN or infinity in the {what} after {steps}; from there on, agreement proves little",
        )
    idle = [t for t in trace.tensors.values() if t.optimized and t.first_gradient is None]
    if idle:
        yield CheckWarning(
            "no_gradient",
            "in an optimizer, but never got a gradient other than zero: "
            f"{listed(map(trace.label, idle), 3)}",
        )


def _learning_rate_faults(trace: Trace) -> Iterator[CheckWarning]:
    negative: dict[int, float] = {}
    stuck: list[tuple[int, int]] = []
    for tensor in trace.trained:
        rates = [group.get("lr") for group in tensor.hyperparameters]
        steps = list(zip(tensor.optimizer_steps, rates, strict=True))
        negative |= {step: rate for step, rate in steps if rate is not None and rate < 0}
        for is_zero, group in itertools.groupby(steps, key=lambda step: step[1] == 0):
            run = list(group)
            if is_zero and len(run) >= min(STUCK_UPDATES, len(steps)):
                stuck.append((run[0][0], len(run)))
    if negative:
        first = min(negative)
        yield CheckWarning(
            "negative_learning_rate",
            f"the learning rate is {negative[first]:.4g} at optimizer step {first:,}, and negative "
            f"on {len(negative):,} of {len(trace.step_times_ns):,} steps, which climb the loss. "
            "Likely cause: a schedule that runs past its end, because the step budget is not a "
            "multiple of the rollout",
        )
    if stuck:
        first, length = min(stuck)
        yield CheckWarning(
            "zero_learning_rate",
            f"the learning rate is zero for {count(length, 'update')} from optimizer step "
            f"{first:,} on. Likely cause: a schedule that ends before the run does",
        )


def slower_head(runs: Runs, pair: Pair) -> Iterator[CheckWarning]:
    """A second pair of runs, side by side and untraced, has to agree."""
    if factor := _slowdown(pair.base, pair.head):
        again = runs.of(RunOrder("base", pair.conditions, 3), RunOrder("head", pair.conditions, 3))
        if factor := min(factor, _slowdown(*again)):
            times = number(round(factor, 1))
            yield CheckWarning(
                "slower", f"the head's training takes {times} times as long as the base's"
            )


def _slowdown(base: Trace, head: Trace) -> float:
    """The ratio of the times from the first optimizer step to the last, or 0 if it is small."""
    if min(base.second_stage_ns, head.second_stage_ns) < math.inf or base.ranks != head.ranks:
        return 0.0
    before, after = ((t.step_times_ns[-1] - t.step_times_ns[0]) / 1e9 for t in (base, head))
    much = after > max(SLOWER_FACTOR * before, before + _LEAST_SLOWDOWN_SECONDS)
    return after / before if much and before else 0.0
