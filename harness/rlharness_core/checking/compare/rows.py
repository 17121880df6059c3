"""The rows of training: each tensor and environment by its digests, and the gaps in a record."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from rlharness_core.checking.compare.difference import Difference, describe, is_in_second_stage
from rlharness_core.checking.compare.digests import (
    Agreement,
    compare_traces,
    updates_left_at_budget,
)
from rlharness_core.checking.compare.tolerances import coarse_arithmetic
from rlharness_core.checking.model.ledger import TRAINING, Ledger, Need, Row, Status
from rlharness_core.checking.model.orders import Conditions, SideName
from rlharness_core.checking.model.result import CheckWarning
from rlharness_core.checking.model.trace import Trace
from rlharness_core.probe.wire.signals import Kind
from rlharness_core.records.text import count, listed

_USUAL_CAUSES = {
    "initial_parameters": "torch is not seeded before the model is built: call torch.manual_seed",
    "observation": "the environment is not seeded: call env.reset(seed=...) once",
    "action": "the action space is not seeded (env.action_space.seed), or the generator that "
    "samples actions, NumPy's or torch's; or actors run in threads",
    "gradient": "the generator that shuffles or samples batches is not seeded, usually NumPy's "
    "(np.random.seed, default_rng(seed)); or threads race",
}
_GENERATORS = {"torch": "torch's", "numpy": "NumPy's", "random": "Python's"}


@dataclass(frozen=True)
class Pair:
    """Two runs, lined up."""

    conditions: Conditions
    base: Trace
    head: Trace
    agreement: Agreement

    @property
    def took_other_spare_seeds(self) -> bool:
        """Whether the probe had seeded other generators in each side by their first difference."""
        base, head = self.base, self.head
        head_ns = min(difference.time_ns(head) for difference in self.agreement.differences)
        steps = head.optimizer_steps_before(head_ns)
        # Only the order of steps carries over from one run to another.
        before, after = (
            Counter(given for at, given in t.spare_seeds if t.optimizer_steps_before(at) <= steps)
            for t in (base, head)
        )
        return before != after

    def row(self, difference: Difference, trace: Trace | None = None) -> Row:
        """`trace` is the run of the head in which it was found, if that is another."""
        trace, head = trace or self.head, self.head
        paired = {new for _, new in self.agreement.pairing.streams}
        all_paired = paired.issuperset(head.training_environments)
        time_ns = difference.time_ns(head)
        # Seeds run only the first command, so they say nothing about a resume.
        on_resume = trace.second_stage_ns < math.inf and is_in_second_stage(difference, trace)
        stream = self.base.streams.get(str(difference.subject))
        return Row(
            difference.kind,
            TRAINING,
            stream.label if stream else difference.parameter or "the run",
            Status.DIFFERENT,
            size=0,
            error=difference.size or math.inf,
            divergence=describe(
                difference, trace, head, self.conditions.seed, envs_paired=all_paired
            ),
            time_ns=time_ns,
            updates=head.updates_before(time_ns) if time_ns < head.second_stage_ns else None,
            subject=difference.subject,
            seeds_may_settle=difference.kind == "training" and not on_resume,
        )

    def digests(self) -> Ledger:
        """A difference that rounding may explain is unread until a replay has measured it."""
        base, head, agreement = self.base, self.head, self.agreement
        rows, seen = [], set()
        for difference in agreement.differences:
            if (item := (difference.parameter, difference.subject)) not in seen:
                seen.add(item)
                row = self.row(difference)
                unread = replace(row, status=Status.UNREAD, needs=Need.REPLAY)
                rows.append(row if difference.conclusive else unread)
        return Ledger(
            (*rows, *self._extents()),
            (*self._unpaired_environments(), *self._help_given()),
            coarse=(coarse_arithmetic(base), coarse_arithmetic(head)),
            longer_evaluations=agreement.longer_evaluations,
        )

    def _extents(self) -> Iterator[Row]:
        """How much both sides have of each. It is equal up to any row that says otherwise."""
        for old, new in self.agreement.pairing.tensors:
            size, subject = min(old.updates, new.updates), None if old.updates else old.id
            yield Row("training", TRAINING, self.head.label(new), size=size, subject=subject)
        for before, after in self.agreement.pairing.streams:
            kind: Kind = "training" if after in self.head.training_environments else "evaluation"
            size = after.width * min(len(before.times_ns), len(after.times_ns))
            yield Row(kind, TRAINING, before.label, size=size, subject=before.id)

    def _unpaired_environments(self) -> Iterator[CheckWarning]:
        paired = {stream for pair in self.agreement.pairing.streams for stream in pair}
        for trace, side, word in ((self.head, "head", "added"), (self.base, "base", "removed")):
            alone = [stream for stream in trace.streams.values() if stream not in paired]
            if steps := sum(stream.width * len(stream.times_ns) for stream in alone):
                yield CheckWarning(
                    f"evaluation_{word}",
                    f"only the {side} takes {count(steps, 'step')} in further environments; "
                    "the updates are as they were",
                )

    def _help_given(self) -> Iterator[CheckWarning]:
        if seeded := dict.fromkeys(given.what for _, given in self.head.spare_seeds):
            message = f"seeded alike on both sides, as the trainer does not: {listed(seeded, 8)}"
            yield CheckWarning("seeded", message)
        if self.conditions.orders_threads:
            message = "the tasks of thread pools ran one after another, so a race is not seen"
            yield CheckWarning("threads_ordered", message)

    def unseen(self, has_second_command: bool) -> Iterator[Row]:
        """What was not seen, so that the agreement of the rest is no pass."""
        base, head = self.base, self.head
        if has_second_command and head.cut_short and head.second_stage_ns == math.inf:
            summary = "the first command was stopped at the budget, so `--then` never ran"
            yield _gap(summary, "Have it stop sooner, or raise `--optimizer-steps`.")
        for side, trace in (("head", head), ("base", base)):
            for command in trace.unprobed:
                yield _gap(
                    f"the {side} used torch in a process without the probe: {command:.200}",
                    "Start Python without -I, -E or -S, and pass on the environment variables.",
                )
            for tensor in (tensor for tensor in trace.tensors.values() if not tensor.readable):
                yield _gap(
                    f"the values of {trace.label(tensor)} cannot be read",
                    "Give its tensor class a `__tensor_flatten__`, or check with plain tensors.",
                )
            if trace.idle_optimizers:
                summary = (
                    f"an optimizer of the {side} had not taken a step when the run was stopped"
                )
                yield _gap(summary, "Raise `--optimizer-steps`, or shorten the warm-up.")
            if base.cut_short and head.cut_short and _has_not_begun(trace):
                row = _gap("training had not all begun at the budget", "Raise `--optimizer-steps`.")
                yield replace(row, needs=Need.MUCH_LONGER_RUN)
        for old, new in updates_left_at_budget(base, head, self.agreement.pairing):
            name, lacks = head.label(new), abs(old.updates - new.updates)
            summary = f"one side is behind in its updates of {name}, also at twice the budget"
            row = replace(_gap(summary, "Raise `--optimizer-steps`."), needs=Need.LONGER_RUN)
            yield replace(row, name=name, size=min(old.updates, new.updates), lacks=lacks)


def against_itself(
    conditions: Conditions,
    side: SideName,
    first: Trace,
    again: Trace,
    released: Collection[object],
    is_partial: bool,
) -> Ledger:
    """A row for all in which a second run of a side differs from its first."""
    agreement = compare_traces(first, again, released, partial=is_partial)
    ledger = Ledger(tuple(Pair(conditions, first, first, agreement).digests().open_rows))
    if agreement.updates_agree:
        return ledger
    earliest = (agreement.in_training or agreement.differences)[0]
    return ledger.with_note(f"{side}_not_repeatable", _unrepeatable_cause(earliest, first, again))


def _unrepeatable_cause(difference: Difference, first: Trace, second: Trace) -> str:
    """Why two runs of the same code usually differ first in this signal."""
    if second.drawing_threads:
        thread, place = second.drawing_threads[0]
        return f"The thread {thread} draws random numbers at {place}, and may race with others."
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


def _gap(summary: str, advice: str) -> Row:
    return Row(
        "training", TRAINING, "the run", Status.UNREAD, size=0, summary=summary, advice=advice
    )


def _has_not_begun(trace: Trace) -> bool:
    """Whether an optimizer waits, or a model does while no environment has been stepped yet."""
    copies = {tensor.initial for tensor in trace.trained}
    waiting = (
        t.requires_grad and not t.optimized and not t.is_moved_by_hand and t.initial not in copies
        for t in trace.tensors.values()
    )
    return bool(trace.idle_optimizers) or (not trace.streams and any(waiting))
