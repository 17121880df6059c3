"""Warnings that one trace gives: faults of the training itself."""

import itertools
import math
from collections.abc import Iterator, Sequence

from rlharness_core.checking.difference import Difference
from rlharness_core.checking.pairing import Pairing
from rlharness_core.checking.result import CheckWarning, Observed
from rlharness_core.checking.trace import Trace
from rlharness_core.records.text import count, listed
from rlharness_core.sources.packages import installed_packages

STUCK_UPDATES = 10
"""A rate of zero for fewer updates than this is the first or last step of a schedule."""

_USUAL_CAUSES = {
    "initial_parameters": "torch is not seeded before the model is built: call torch.manual_seed",
    "observation": "the environment is not seeded: call env.reset(seed=...) once",
    "action": "the action space is not seeded (env.action_space.seed), or the generator that "
    "samples actions, NumPy's or torch's; or actors run in threads",
    "gradient": "the generator that shuffles or samples batches is not seeded, usually NumPy's "
    "(np.random.seed, default_rng(seed)); or threads race",
}
_GENERATORS = {"torch": "torch's", "numpy": "NumPy's", "random": "Python's"}


def observed(traces: Sequence[Trace]) -> Observed:
    streams = [stream for trace in traces for stream in trace.training_environments]
    return Observed(
        optimizer_steps=sum(len(trace.step_times_ns) for trace in traces),
        env_steps=sum(trace.env_steps_before(math.inf) for trace in traces),
        episode_ends=sum(stream.episode_ends for stream in streams),
        time_limits=sum(stream.time_limits for stream in streams),
        cut_short=any(trace.cut_short for trace in traces),
    )


def unrepeatable_cause(difference: Difference, first: Trace, second: Trace) -> str:
    """Why two runs of the same code usually differ first in this signal."""
    signal = "observation" if difference.signal in ("reward", "termination") else difference.signal
    cause = _USUAL_CAUSES.get(signal, "training depends on the clock, on threads or on a file")
    differing = [
        label
        for name, label in _GENERATORS.items()
        if first.generators.get(name) != second.generators.get(name)
    ]
    if not differing or signal == "observation":
        return f"Usual cause: {cause}."
    return f"Usual cause: {cause}. Global generators that differed: {', '.join(differing)}."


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


def unpaired_environments(base: Trace, head: Trace, pairing: Pairing) -> Iterator[CheckWarning]:
    """Environments that only one side steps, while every update is as it was."""
    paired = {stream for pair in pairing.streams for stream in pair}
    for trace, side, word in ((head, "head", "added"), (base, "base", "removed")):
        alone = [stream for stream in trace.streams.values() if stream not in paired]
        if steps := sum(stream.width * len(stream.times_ns) for stream in alone):
            yield CheckWarning(
                f"evaluation_{word}",
                f"only the {side} takes {count(steps, 'step')} in further environments; "
                "the updates are as they were",
            )


def used_packages(trace: Trace) -> dict[str, str]:
    """The versions of Python and of the installed packages that ran."""
    folders = {part.replace("_", "-").lower() for part in {*"/".join(trace.ran).split("/")}}
    installed = installed_packages(trace.import_path)
    used = {name: version for name, version in installed.items() if name in folders}
    return {"python": trace.python_version, **used}
