"""Run again with the same seed and with the next, and compare the environments' starts."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from rlharness_core.checking.audit.credit import Credit
from rlharness_core.checking.audit.result import Answer, CannotTellError, holds, violated
from rlharness_core.checking.audit.subject import Subject, require
from rlharness_core.checking.compare.rows import against_itself
from rlharness_core.checking.model.evidence import SideError
from rlharness_core.checking.model.trace import Stream, Trace
from rlharness_core.probe.wire.signals import ENVIRONMENT_FIELDS

HOLDS_IF = "The same seed repeats, another does not, and parallel environments differ"
_NAMES = [field.name for field in ENVIRONMENT_FIELDS]
_STARTS, _KINDS_OF_START = 8, 4
"""Two environments with four starts have the same eight by chance once in 65,536 times."""
_MOST_REPEATS = 7


def test(subject: Subject, credit: Credit) -> Answer:
    same, plain = subject.short, subject.plain
    other = replace(same, seed=same.seed + 1)
    subject.start(same, other, repeat=1)
    reseeded = subject.run(other, repeat=1)
    if twins := _twins(plain, reseeded):
        return violated(
            f"two parallel environments have the same starts: {twins.label}",
            "They get one seed, or share a generator's state. Give the i-th `seed + i`.",
        )
    require(subject.setup.takes_seed, "the command has no {seed} to put a seed in")
    repeats = 0
    for again in _repeats(subject, credit):
        repeats += 1
        ledger = against_itself(same, "head", plain, again, (), again.cut_short)
        if ledger.notes and ledger.first and (found := ledger.first.divergence):
            evidence = f"two runs with seed {same.seed} differ in {found.signal} at {found.where}"
            return violated(evidence, ledger.notes[0].message)
    if not against_itself(same, "head", plain, reseeded, (), reseeded.cut_short).notes:
        return violated(
            f"seeds {same.seed} and {other.seed} give the same updates, bit for bit",
            "The seed is ignored, or a constant overwrites it. Pass it to torch, NumPy and "
            "`env.reset`.",
        )
    also = ", and parallel environments start apart" * (len(plain.training_environments) > 1)
    times = f" {repeats} times" * (repeats > 1)
    return holds(f"seed {same.seed} repeats bit for bit{times}, seed {other.seed} differs{also}")


def _repeats(subject: Subject, credit: Credit) -> Iterator[Trace]:
    """Several where something is unseeded, since one coin's toss comes again half of the time."""
    yield subject.run(subject.short, repeat=1)
    try:
        unseeded = credit.play.trace.spare_seeds
    except (CannotTellError, SideError):
        return
    for repeat in range(2, _MOST_REPEATS + 1) if unseeded else ():
        yield subject.run(subject.short, repeat)


def _twins(trace: Trace, reseeded: Trace) -> Stream | None:
    """An environment that always starts alike shows nothing."""
    streams = [*trace.streams.values(), *reseeded.streams.values()]
    starts = {stream: _starts(stream) for stream in streams}
    for one, other in combinations(trace.training_environments, 2):
        if not _in_parallel(one, other):
            continue
        first, second = starts[one][:_STARTS], starts[other][:_STARTS]
        has_one_seed = one.label == other.label and "with seed" in one.label
        varies = len({at for s in streams if s.label == one.label for at in starts[s]}) > 1
        if has_one_seed and varies and first[:1] == second[:1]:
            return one
        if len(first) == _STARTS and first == second and len(set(first)) >= _KINDS_OF_START:
            return one
    return None


def _in_parallel(one: Stream, other: Stream) -> bool:
    """An environment that evaluates may well have the training's seed."""
    takes_turns = max(one.times_ns[0], other.times_ns[0]) < min(
        one.times_ns[-1], other.times_ns[-1]
    )
    return takes_turns and abs(len(one.times_ns) - len(other.times_ns)) <= 1


def _starts(stream: Stream) -> list[int]:
    """A vector that resets in the next step gives a start as that step's observation."""
    resets, observations = (stream.columns[_NAMES.index(name)] for name in ("reset", "observation"))
    events = sorted({*stream.resets, *(at + 1 for at in stream.ends if at + 1 < len(resets))})
    return [resets[at] if at in stream.resets else observations[at] for at in events]
