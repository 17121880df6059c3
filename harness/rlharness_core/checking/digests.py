"""Compare two traces digest by digest."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from rlharness_core.checking.difference import Difference, in_stream
from rlharness_core.checking.pairing import Pairing, first_mismatch, pair_up
from rlharness_core.checking.tolerances import HyperparameterError, tolerance_of
from rlharness_core.checking.trace import Stream, Tensor, Trace
from rlharness_core.records.text import count


@dataclass(frozen=True)
class Agreement:
    pairing: Pairing
    differences: list[Difference]
    """Each signal's first difference in each tensor and stream, earliest first."""
    evaluation_differs: bool
    """Whether an environment differs where it cannot have fed an update."""

    @property
    def updates_agree(self) -> bool:
        return all(difference.subject is not None for difference in self.differences)


def compare_traces(
    base: Trace, head: Trace, ignored: Collection[object] = (), *, partial: bool = False
) -> Agreement:
    """With `partial` the head was stopped on purpose, and only what it has is compared.

    `ignored` holds the `subject`s to leave out.
    """
    pairing = pair_up(base, head)
    found = list(structural_differences(base, head, pairing, partial=partial))
    for old, new in pairing.tensors:
        found += _tensor_differences(base, head, old, new, partial)
    updates_differ = any(difference.subject is None for difference in found)
    evaluation_differs = False
    for before, after in pairing.streams + (pairing.guessed_streams if updates_differ else []):
        for difference in _stream_differences(base, head, before, after, partial):
            if difference.event < compared_events(base, before):
                found.append(difference)
            else:
                evaluation_differs = True
    kept = [difference for difference in found if difference.subject not in ignored]
    return Agreement(pairing, sorted(kept, key=lambda d: d.rank(head)), evaluation_differs)


def compared_events(base: Trace, stream: Stream) -> float:
    """How many of a stream's events the verdict rests on. The rest is evaluation."""
    if stream.kind == "metric":
        return float("inf")
    if not any(stream is other for other in base.training_environments):
        return 0
    return len(stream.times_ns) if base.cut_short else base.training_events(stream)


def structural_differences(
    base: Trace, head: Trace, pairing: Pairing, *, partial: bool = False
) -> Iterator[Difference]:
    """Parameters and updates that only one side has. No replay compares these."""
    yield from _unpaired(base, head, pairing, partial)
    if not partial:
        yield from _length_differences(base, head, pairing)


def _unpaired(base: Trace, head: Trace, pairing: Pairing, partial: bool) -> Iterator[Difference]:
    paired = {id(tensor) for pair in pairing.tensors for tensor in pair}
    for side, trace in (("head", head), ("base", base))[: 1 if partial else 2]:
        for tensor in trace.trained:
            if id(tensor) not in paired:
                name = trace.label(tensor)
                detail = f"only the {side} trains {name}, of shape {tensor.shape}"
                made_after = trace.optimizer_steps_before(tensor.created_ns)
                late = made_after >= len(head.step_times_ns) > 0
                yield Difference(
                    "length" if late else "initial_parameters",
                    detail,
                    optimizer_step=made_after + bool(made_after),
                    parameter=name,
                    conclusive=True,
                )


def _tensor_differences(
    base: Trace, head: Trace, old: Tensor, new: Tensor, partial: bool
) -> Iterator[Difference]:
    subject = None if old.updates or new.updates else old.id
    ends_apart = None not in (old.final, new.final) and old.final != new.final
    same_updates = old.gradients == new.gradients and old.results == new.results
    same_values = old.initial == new.initial and same_updates and not ends_apart
    if same_values and old.hyperparameters == new.hyperparameters:
        return
    name = head.label(new)
    at = Difference("parameters", f"{name} differs", parameter=name, subject=subject)
    if old.initial != new.initial and new.is_parameter:
        detail = f"{name} starts from other values"
        yield replace(at, signal="initial_parameters", detail=detail, before=new.created_ns)
    elif old.initial != new.initial:
        optimizer_step = head.optimizer_steps_before(new.first_seen_ns) + 1
        yield replace(at, optimizer_step=optimizer_step, before=new.first_seen_ns)
    if (update := first_mismatch(old.gradients, new.gradients)) is not None:
        at_update = replace(at, optimizer_step=new.optimizer_steps[update])
        yield replace(at_update, signal="gradient", detail=f"the gradient of {name} differs")
    if (update := first_mismatch(old.results, new.results)) is not None:
        detail = f"the update of {name} differs"
        yield replace(at, optimizer_step=new.optimizer_steps[update], detail=detail)
    error_metric, tolerance = HyperparameterError(), tolerance_of([base, head])
    for update, groups in enumerate(zip(old.hyperparameters, new.hyperparameters, strict=False)):
        error, detail = error_metric(*groups)
        if error:
            at_update = replace(at, optimizer_step=new.optimizer_steps[update], detail=detail)
            yield replace(at_update, signal="hyperparameter", conclusive=error > tolerance)
            break
    if ends_apart and same_updates and not partial and base.cut_short == head.cut_short:
        at_end = replace(at, optimizer_step=len(head.step_times_ns), before=2**63)
        yield replace(at_end, detail=f"{name} differs at the end, and no optimizer step did that")


def _length_differences(base: Trace, head: Trace, pairing: Pairing) -> Iterator[Difference]:
    """Updates that one side has and the other lacks."""
    totals = f"{_length(head)} and the base {_length(base)}"
    if base.cut_short != head.cut_short:
        optimizer_step = min(len(base.step_times_ns), len(head.step_times_ns)) + 1
        detail = f"the head {totals}"
        yield Difference("length", detail, optimizer_step, conclusive=True, before=2**63)
    for old, new in pairing.tensors:
        if old.updates == new.updates:
            continue
        shared = min(old.updates, new.updates)
        sides = [("base", base, old), ("head", head, new)]
        (_, short, _), (side, long, tensor) = sorted(sides, key=lambda entry: entry[2].updates)
        optimizer_step = tensor.optimizer_steps[shared]
        if shared and base.cut_short and head.cut_short and _in_last_phase(long, tensor, shared):
            continue
        if tensor is old and shared:
            optimizer_step = max(optimizer_step, new.optimizer_steps[-1] + 1)
        name = head.label(new)
        if shared and short.most_updates <= shared + 1:
            optimizer_step = min(optimizer_step, len(head.step_times_ns) + 1)
            yield Difference("length", f"the head {totals}", optimizer_step, conclusive=True)
        else:
            detail = f"{name} gets a gradient only in the {side}"
            yield Difference("gradient", detail, optimizer_step, parameter=name, conclusive=True)


def _length(trace: Trace) -> str:
    steps = count(len(trace.step_times_ns), "optimizer step")
    return f"goes on past {steps}" if trace.cut_short else f"ends after {steps}"


def _in_last_phase(trace: Trace, tensor: Tensor, update: int) -> bool:
    """Whether only the cut kept the other side from these updates, as it takes another order."""
    if update + 1 == tensor.updates:
        return True
    time_ns = trace.step_times_ns[tensor.optimizer_steps[update] - 1]
    streams = trace.training_environments
    collecting = {trace.optimizer_steps_before(stream.times_ns[-1]) for stream in streams}
    return any(collecting) and all(stream.times_ns[-1] < time_ns for stream in streams)


def _stream_differences(
    base: Trace, head: Trace, old: Stream, new: Stream, partial: bool
) -> Iterator[Difference]:
    is_metric = new.kind == "metric"
    at = Difference("metric", "", stream=new.id, subject=old.id)
    for field, *columns in zip(old.fields, old.columns, new.columns, strict=True):
        if (event := first_mismatch(*columns)) is not None:
            yield in_stream(old, new, field, event)
    if partial:
        return
    if is_metric and not (base.cut_short or head.cut_short):
        lengths = len(old.times_ns), len(new.times_ns)
        detail = f"the head logs {new.name} {count(lengths[1], 'time')} and the base {lengths[0]:,}"
    elif not is_metric and base.most_updates == head.most_updates:
        lengths = base.training_events(old), head.training_events(new)
        detail = (
            f"an environment takes {lengths[1]:,} steps in the head, {lengths[0]:,} in the base"
        )
        at = replace(at, signal="length")
    else:
        return
    if lengths[0] != lengths[1]:
        # On the last event that both have, unless the head has one more.
        event = min(lengths[0] - 1, lengths[1])
        time_ns = new.times_ns[min(lengths)] if min(lengths) < len(new.times_ns) else 2**63
        yield replace(at, detail=detail, event=max(event, 0), conclusive=True, before=time_ns)
