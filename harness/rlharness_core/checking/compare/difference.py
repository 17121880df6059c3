"""A place where two runs differ, and how to say it."""

import math
from bisect import bisect_left
from dataclasses import dataclass

from rlharness_core.checking.model.result import Divergence
from rlharness_core.checking.model.trace import Stream, TensorId, Trace
from rlharness_core.probe.wire.signals import SIGNAL_ORDER, EventField, Kind, Signal
from rlharness_core.records.text import count

AT_THE_END_NS = 2**63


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
    """The base's stream or untrained tensor, if the updates can be the same although it differs."""
    before_ns: int | None = None
    """A time that places it more exactly than `optimizer_step`."""
    kind: Kind = "training"

    def time_ns(self, trace: Trace) -> float:
        if self.before_ns is not None:
            return self.before_ns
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


def in_stream(
    base: Stream, head: Stream, field: EventField, event: int, *, in_evaluation: bool
) -> Difference:
    """A difference in one field of one environment step."""
    at = {"stream": head.id, "event": event, "at_reset": field.before_step, "subject": base.id}
    if in_evaluation:
        detail = f"{field.description} differs at step {event + 1:,} of an evaluation environment"
        return Difference("evaluation", detail, kind="evaluation", **at)  # type: ignore[arg-type]
    detail = f"{field.description} differs"
    return Difference(field.signal, detail, conclusive=field.exact, **at)  # type: ignore[arg-type]


def shorter_evaluation(base: Stream, head: Stream, event: int) -> Difference:
    detail = f"an evaluation that the base goes on with ends after {count(event, 'step')}"
    return Difference(
        "evaluation", detail, stream=head.id, event=event - 1, subject=base.id, kind="evaluation"
    )


def describe(
    difference: Difference, trace: Trace, whole: Trace, seed: int, *, envs_paired: bool
) -> Divergence:
    """Put a difference in the numbers of `trace`, the run of the head in which it was found.

    That run may have been stopped too soon to tell which environments train, so `whole` does.
    """
    time_ns = difference.time_ns(trace)
    optimizer_steps = trace.optimizer_steps_before(time_ns)
    training = {stream.id for stream in whole.training_environments}
    streams = (
        stream
        for stream in trace.streams.values()
        if stream.id in training or stream.id not in whole.streams
    )
    env_steps = sum(stream.width * bisect_left(stream.times_ns, time_ns) for stream in streams)
    steps_text = count(optimizer_steps, "optimizer step")
    has_second_stage = trace.second_stage_ns < math.inf
    if difference.signal == "initial_parameters":
        index, where = optimizer_steps, "the start"
        starts = [0, *[trace.optimizer_steps_before(trace.second_stage_ns)] * has_second_stage]
        if optimizer_steps not in starts:
            where = f"a model made after optimizer step {optimizer_steps:,}"
    elif difference.signal == "evaluation":
        index, where = optimizer_steps, f"an evaluation after {steps_text}"
    elif difference.stream in trace.streams:
        index = env_steps if difference.at_reset else env_steps + 1
        where = f"env step {index:,} (after {steps_text})"
    else:
        index = difference.optimizer_step
        where = f"optimizer step {index:,}" + (f" (env step {env_steps:,})" if env_steps else "")
    if has_second_stage and is_in_second_stage(difference, trace):
        where += " of the resumed run"
    agreed = []
    # A model that is made later, or a difference that comes sooner, leaves its start unjudged.
    if difference.signal != "initial_parameters" and optimizer_steps + (not difference.stream):
        agreed.append("initial parameters")
    if env_steps and envs_paired:
        agreed.append(f"{env_steps:,} actions, observations and rewards")
    if optimizer_steps:
        agreed.append(steps_text)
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


def is_in_second_stage(difference: Difference, trace: Trace) -> bool:
    """Whether it comes after the last optimizer step of the command that `--then` follows."""
    first_steps = trace.optimizer_steps_before(trace.second_stage_ns)
    return trace.optimizer_steps_before(difference.time_ns(trace)) >= first_steps
