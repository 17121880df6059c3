"""A place where two runs differ, and how to say it."""

import math
from dataclasses import dataclass

from rlharness_core.checking.result import Divergence
from rlharness_core.checking.trace import Stream, TensorId, Trace
from rlharness_core.probe.signals import SIGNAL_ORDER, EventField, Signal
from rlharness_core.records.text import count


@dataclass(frozen=True)
class Difference:
    """Placed in the head's run: at an event of a stream, or else at an optimizer step."""

    signal: Signal
    detail: str
    optimizer_step: int = 0
    stream: str | None = None
    event: int = 0
    at_reset: bool = False
    parameter: str | None = None
    size: float | None = None
    conclusive: bool = False
    """Whether rounding cannot be the cause, provided that nothing differed before."""
    subject: str | TensorId | None = None
    """The base's stream or untrained tensor, if training can be the same although it differs."""
    before: int | None = None
    """A moment that places it more exactly than `optimizer_step`."""

    def time_ns(self, trace: Trace) -> float:
        if self.before is not None:
            return self.before
        if self.stream is None:
            times_ns, position = trace.step_times_ns, self.optimizer_step - 1
        elif self.stream in trace.streams:
            times_ns, position = trace.streams[self.stream].times_ns, self.event
        else:
            return math.inf
        if position >= len(times_ns):
            return math.inf
        return times_ns[position] if position >= 0 else 0

    def rank(self, trace: Trace) -> tuple[float, ...]:
        """Sorts differences by when they happen."""
        missing_gradient = self.conclusive and self.signal == "gradient"
        order = -1 if self.at_reset or missing_gradient else SIGNAL_ORDER.index(self.signal)
        return self.time_ns(trace), order, not self.conclusive


def in_stream(base: Stream, head: Stream, field: EventField, event: int) -> Difference:
    """A difference in one field of one event."""
    return Difference(
        field.signal,
        f"{field.description.format(name=head.name)} differs",
        stream=head.id,
        event=event,
        at_reset=field.before_step,
        conclusive=field.exact,
        subject=base.id,
    )


def describe(difference: Difference, trace: Trace, seed: int) -> Divergence:
    """Put a difference in the numbers of the head's run, `trace`."""
    time_ns = difference.time_ns(trace)
    optimizer_steps = trace.optimizer_steps_before(time_ns)
    env_steps = trace.env_steps_before(time_ns)
    stream = trace.streams.get(difference.stream or "")
    if difference.signal == "initial_parameters":
        index, where = optimizer_steps, "the start"
        if optimizer_steps:
            where = f"a model made after optimizer step {optimizer_steps:,}"
    elif stream is not None and stream.kind == "environment":
        index = env_steps if difference.at_reset else env_steps + 1
        where = f"env step {index:,} (after {count(optimizer_steps, 'optimizer step')})"
    else:
        index = optimizer_steps if difference.stream else difference.optimizer_step
        where = f"optimizer step {index:,}" + (f" (env step {env_steps:,})" if env_steps else "")
    agreed = []
    if difference.signal != "initial_parameters":
        agreed.append("initial parameters")
    if env_steps:
        agreed.append(f"{env_steps:,} actions, observations and rewards")
    if optimizer_steps:
        agreed.append(count(optimizer_steps, "optimizer step"))
    return Divergence(
        signal=difference.signal,
        index=index,
        detail=difference.detail,
        where=where,
        seed=seed,
        parameter=difference.parameter,
        size=difference.size,
        same_until=", ".join(agreed),
    )
