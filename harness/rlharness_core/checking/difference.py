"""A place where two runs differ, and how to say it."""

import math
from dataclasses import dataclass

from rlharness_core.checking.result import Divergence, Signal
from rlharness_core.checking.trace import Stream, TensorId, Trace
from rlharness_core.records.text import count

# In the order in which they happen within one environment step or optimizer step.
_ORDER: tuple[Signal, ...] = (
    "initial_parameters",
    "action",
    "observation",
    "reward",
    "termination",
    "length",
    "gradient",
    "hyperparameter",
    "parameters",
    "metric",
)
ENVIRONMENT_SIGNALS: tuple[Signal, ...] = (
    "observation",
    "action",
    "observation",
    "reward",
    "termination",
)
"""The signal of each field of an environment's event. The first is the observation of a reset."""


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

    def moment(self, trace: Trace) -> float:
        if self.before is not None:
            return self.before
        if self.stream is None:
            moments, position = trace.step_moments, self.optimizer_step - 1
        elif self.stream in trace.streams:
            moments, position = trace.streams[self.stream].moments, self.event
        else:
            return math.inf
        if position >= len(moments):
            return math.inf
        return moments[position] if position >= 0 else 0

    def rank(self, trace: Trace) -> tuple[float, ...]:
        """Sorts differences by when they happen."""
        missing_gradient = self.conclusive and self.signal == "gradient"
        order = -1 if self.at_reset or missing_gradient else _ORDER.index(self.signal)
        return self.moment(trace), order, not self.conclusive


def stream_detail(stream: Stream, field: int) -> str:
    """What an event's field is called: `the reward`, `the metric actor_loss`."""
    if stream.kind == "metric":
        return f"the metric {stream.name}"
    names = ("observation after a reset", "action", "observation", "reward", "episode end")
    return f"the {names[field]}"


def describe(difference: Difference, trace: Trace, seed: int) -> Divergence:
    """Put a difference in the numbers of the head's run, `trace`."""
    moment = difference.moment(trace)
    optimizer_steps = trace.optimizer_steps_before(moment)
    env_steps = trace.env_steps_before(moment)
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
