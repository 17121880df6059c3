"""Compare two traces digest by digest."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from rlharness_core.checking.compare.difference import (
    AT_THE_END_NS,
    Difference,
    in_stream,
    shorter_evaluation,
)
from rlharness_core.checking.compare.evaluations import evaluation_length, first_evaluation_event
from rlharness_core.checking.compare.pairing import Pairing, first_mismatch, pair_up, start_apart
from rlharness_core.checking.compare.tolerances import (
    COARSE_DTYPES,
    HyperparameterError,
    tolerance_of,
)
from rlharness_core.checking.model.trace import Stream, Tensor, Trace
from rlharness_core.probe.wire.signals import ENVIRONMENT_FIELDS
from rlharness_core.records.text import count


@dataclass(frozen=True)
class Agreement:
    pairing: Pairing
    differences: list[Difference]
    """The first difference of each signal in each tensor, and of each stream, earliest first."""
    longer_evaluations: frozenset[object]
    """The base's streams in which the head adds steps. What follows those is not compared."""

    @property
    def updates_agree(self) -> bool:
        return all(difference.subject is not None for difference in self.differences)

    @property
    def in_training(self) -> list[Difference]:
        return [difference for difference in self.differences if difference.kind == "training"]


def compare_traces(
    base: Trace, head: Trace, ignored: Collection[object] = (), partial: bool = False
) -> Agreement:
    """With `partial` the head was stopped on purpose, and only what it has is compared.

    `ignored` holds the `subject`s to leave out.
    """
    pairing = pair_up(base, head)
    found = list(structural_differences(base, head, pairing, partial=partial))
    tolerance = tolerance_of([base, head])
    for old, new in pairing.tensors:
        found += _tensor_differences(base, head, old, new, tolerance, partial)
    updates_agree = all(difference.subject is not None for difference in found)
    longer = set()
    for before, after in pairing.streams:
        outcome = _stream_difference(base, head, before, after, updates_agree, partial)
        longer |= {before.id} if outcome == "longer" else set()
        found += [outcome] if isinstance(outcome, Difference) else []
    kept = [difference for difference in found if difference.subject not in ignored]
    in_order = sorted(dict.fromkeys(kept), key=lambda difference: difference.rank(head))
    return Agreement(pairing, in_order, frozenset(longer))


def structural_differences(
    base: Trace, head: Trace, pairing: Pairing, *, partial: bool = False
) -> Iterator[Difference]:
    """Parameters, updates and steps that only one side has. No replay compares these."""
    yield from _unpaired(base, head, pairing, partial)
    if not partial:
        yield from _length_differences(base, head, pairing)
        yield from _missing_env_steps(base, head, pairing)


def _unpaired(base: Trace, head: Trace, pairing: Pairing, partial: bool) -> Iterator[Difference]:
    paired = {tensor for pair in pairing.tensors for tensor in pair}
    # Ranks that the head does without must have held nothing but copies.
    compared = {old.results.tobytes() for old, _ in pairing.tensors}
    paired |= {
        t for t in base.trained if t.rank not in head.ranks and t.results.tobytes() in compared
    }
    for side, trace in (("head", head), ("base", base))[: 1 if partial else 2]:
        by_hand = (t for t in trace.tensors.values() if t.is_moved_by_hand and trace is base)
        for tensor in (*trace.trained, *by_hand):
            if tensor not in paired:
                name = trace.label(tensor)
                detail = f"only the {side} trains {name}, of shape {tensor.shape}"
                made_after = trace.optimizer_steps_before(tensor.created_ns)
                late = made_after >= len(head.step_times_ns)
                yield Difference(
                    "length" if late else "initial_parameters",
                    detail,
                    optimizer_step=made_after + bool(made_after or late),
                    parameter=name,
                    conclusive=True,
                )


def _tensor_differences(
    base: Trace, head: Trace, old: Tensor, new: Tensor, tolerance: float, partial: bool
) -> Iterator[Difference]:
    subject = None if old.updates or new.updates else old.id
    ends_apart = None not in (old.final, new.final) and old.final != new.final
    same_updates = old.gradients == new.gradients and old.results == new.results
    same_values = old.initial == new.initial and same_updates and not ends_apart
    if same_values and old.hyperparameters == new.hyperparameters:
        return
    name = head.label(new)
    at = Difference("parameters", f"{name} differs", parameter=name, subject=subject)
    if old.initial != new.initial and new.is_parameter and not new.outside_optimizers:
        at_start = replace(at, signal="initial_parameters", before_ns=new.created_ns)
        detail = f"{name} starts from other values"
        is_coarse = any(tensor.dtype.startswith(COARSE_DTYPES) for tensor in (old, new))
        yield replace(at_start, detail=detail, conclusive=start_apart(old, new) and not is_coarse)
    elif old.initial != new.initial:
        optimizer_step = head.optimizer_steps_before(new.first_seen_ns) + 1
        yield replace(at, optimizer_step=optimizer_step, before_ns=new.first_seen_ns)
    if (update := first_mismatch(old.gradients, new.gradients)) is not None:
        at_update = replace(at, optimizer_step=new.optimizer_steps[update])
        yield replace(at_update, signal="gradient", detail=f"the gradient of {name} differs")
    if (update := first_mismatch(old.results, new.results)) is not None:
        detail = f"the update of {name} differs"
        yield replace(at, optimizer_step=new.optimizer_steps[update], detail=detail)
    measure = HyperparameterError()
    for update, groups in enumerate(zip(old.hyperparameters, new.hyperparameters, strict=False)):
        error, detail = measure(*groups)
        if error:
            at_update = replace(at, optimizer_step=new.optimizer_steps[update], detail=detail)
            yield replace(at_update, signal="hyperparameter", conclusive=error > tolerance)
            break
    if ends_apart and same_updates and not partial and base.cut_short == head.cut_short:
        at_end = replace(at, optimizer_step=len(head.step_times_ns), before_ns=AT_THE_END_NS)
        yield replace(at_end, detail=f"{name} differs at the end, and no optimizer step did that")


def updates_left_at_budget(
    base: Trace, head: Trace, pairing: Pairing
) -> list[tuple[Tensor, Tensor]]:
    """The parameters that one side had yet to update when both were stopped.

    A side that takes its optimizers in another order is behind like this, but so is one whose
    optimizer has stopped.
    """
    apart = [(old, new) for old, new in pairing.tensors if abs(old.updates - new.updates) > 1]
    return [(old, new) for old, new in apart if _may_catch_up(base, head, old, new)]


def _may_catch_up(base: Trace, head: Trace, old: Tensor, new: Tensor) -> bool:
    """Whether all that one side lacks was trained on the last data before the budget."""
    shared = min(old.updates, new.updates)
    trace, tensor = (base, old) if old.updates > shared else (head, new)
    if not (shared and base.cut_short and head.cut_short):
        return False
    if shared + 1 == tensor.updates:
        return True
    last_data_ns = max((s.times_ns[-1] for s in trace.training_environments), default=0)
    return 0 < trace.optimizer_steps_before(last_data_ns) < tensor.optimizer_steps[shared]


def _length_differences(base: Trace, head: Trace, pairing: Pairing) -> Iterator[Difference]:
    """Updates that one side has and the other lacks."""
    totals = f"the head {_length(head)} and the base {_length(base)}"
    if base.cut_short != head.cut_short:
        optimizer_step = min(len(base.step_times_ns), len(head.step_times_ns)) + 1
        yield Difference("length", totals, optimizer_step, conclusive=True, before_ns=AT_THE_END_NS)
    for old, new in pairing.tensors:
        if old.updates == new.updates or _may_catch_up(base, head, old, new):
            continue
        shared = min(old.updates, new.updates)
        side, tensor, short = ("base", old, head) if old.updates > shared else ("head", new, base)
        optimizer_step = tensor.optimizer_steps[shared]
        if tensor is old and shared:
            optimizer_step = max(optimizer_step, new.optimizer_steps[-1] + 1)
        name = head.label(new)
        if shared and short.most_updates <= shared + 1:
            optimizer_step = min(optimizer_step, len(head.step_times_ns) + 1)
            yield Difference("length", totals, optimizer_step, conclusive=True)
        else:
            detail = f"{name} gets a gradient only in the {side}"
            yield Difference("gradient", detail, optimizer_step, parameter=name, conclusive=True)


def _length(trace: Trace) -> str:
    steps = count(len(trace.step_times_ns), "optimizer step")
    return f"goes on past {steps}" if trace.cut_short else f"ends after {steps}"


def _missing_env_steps(base: Trace, head: Trace, pairing: Pairing) -> Iterator[Difference]:
    """Evaluations that the head drops, or ends sooner."""
    if base.most_updates != head.most_updates:
        return
    partners = dict(pairing.streams)
    for old in base.streams.values():
        new, after_an_update = partners.get(old), base.optimizer_steps_before(old.times_ns[-1])
        if new is not None and len(new.times_ns) < len(old.times_ns):
            if len(new.times_ns) >= first_evaluation_event(base, head, old, new):
                yield shorter_evaluation(old, new, len(new.times_ns))
        elif new is None and after_an_update and old not in base.training_environments:
            steps = count(old.width * len(old.times_ns), "step")
            yield Difference(
                "evaluation",
                f"only the base evaluates, for {steps}",
                optimizer_step=base.optimizer_steps_before(old.times_ns[0]) + 1,
                subject=old.id,
                kind="evaluation",
            )


def _stream_difference(
    base: Trace, head: Trace, old: Stream, new: Stream, updates_agree: bool, partial: bool
) -> Difference | str | None:
    """A stream's first difference, or `longer` if that is only a longer evaluation."""
    mismatches = [
        (event, not field.before_step, position)
        for position, field in enumerate(ENVIRONMENT_FIELDS)
        if (event := first_mismatch(old.columns[position], new.columns[position])) is not None
    ]
    event, _, position = min(mismatches, default=(len(old.times_ns), False, -1))
    in_evaluation = event >= first_evaluation_event(base, head, old, new)
    fed_nothing = updates_agree and event < head.training_events(new)
    if event < len(new.times_ns) and (in_evaluation or fed_nothing):
        updates = head.updates_before(new.times_ns[event])
        length = evaluation_length(base, old, event, updates, event in new.resets)
        if length == "longer":
            return length
        if length == "shorter":
            return shorter_evaluation(old, new, event)
    if mismatches:
        field = ENVIRONMENT_FIELDS[position]
        return in_stream(old, new, field, event, in_evaluation=in_evaluation)
    lengths = base.training_events(old), head.training_events(new)
    trains = first_evaluation_event(base, head, old, new) > 0
    if partial or not trains or base.most_updates != head.most_updates or lengths[0] == lengths[1]:
        return None
    shared = min(lengths)
    return Difference(
        "length",
        f"an environment takes {lengths[1]:,} steps in the head, {lengths[0]:,} in the base",
        stream=new.id,
        event=max(min(lengths[0] - 1, lengths[1]), 0),
        conclusive=True,
        subject=old.id,
        before_ns=new.times_ns[shared] if shared < len(new.times_ns) else AT_THE_END_NS,
    )
