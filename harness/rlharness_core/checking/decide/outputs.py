"""Given that both sides train alike, do they log, print and save alike?

Only an experiment or the user excuses a difference, and a name never does.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from fnmatch import fnmatchcase

from rlharness_core.checking.model.allowing import Allowed
from rlharness_core.checking.model.evidence import Evidence
from rlharness_core.checking.model.ledger import SAME_DIFFERENCE, Gap, Ledger, Row, Status
from rlharness_core.checking.model.orders import Control, Digests, Lockstep, Outputs
from rlharness_core.checking.model.varying import varying_glob

CONTROL_RUNS = 2
"""A value as coarse as the memory in use can stay as it was in one, by chance."""
_FEW_PLACES = 0.25
_SMALL_DIFFERENCE = 1e-3
_LAST_BITS = 1e-6
"""Ten times float32's precision: what is left where terms near 1 cancel, as in a KL divergence."""


def compare_outputs(
    evidence: Evidence, training: Ledger, allowed: Allowed, plain: Ledger | None = None
) -> Ledger:
    """`training` with a row for each output. `plain` is the ledger that this one varies."""
    assert training.runs is not None
    runs, outputs = training.runs, evidence.of(Outputs(training.runs))
    rows = list(outputs.rows)
    if training.of_kind("draws"):  # A generator's saved state follows from them.
        rows = [replace(r, kind="draws") if r.form == "generator" else r for r in rows]

    def stays_open() -> bool:
        return any(row.is_open and not allowed.covers(row) for row in rows)

    # What moves in a control run of the base is noise. A time can differ by less than rounding.
    if plain:
        rows = without_noise(rows, [row for row in plain.rows if row.status is Status.NOISE])
    is_exact = isinstance(runs, Digests)
    if any(row.is_open or (is_exact and row.status is Status.EQUAL and row.error) for row in rows):
        rows = without_noise(rows, evidence.of(Control(runs)).rows)
    for attempt in range(1, CONTROL_RUNS):
        if stays_open():
            rows = without_noise(rows, evidence.of(Control(runs, attempt)).rows)

    # What moves when an evaluation's results are falsified comes from that evaluation.
    unseeded = {r.subject for r in training.rows if r.subject and r.status is Status.NOISE}
    differing = {r.subject for r in training.open_rows if r.kind == "evaluation"}
    differing |= training.longer_evaluations
    for attempt in range(CONTROL_RUNS) if unseeded | differing else ():
        if any(row.is_open and row.kind in ("metrics", "saved") for row in rows):
            moved = evidence.of(Control(runs, attempt, frozenset(unseeded | differing))).rows
            rows = _of_an_evaluation(rows, moved) if differing else without_noise(rows, moved)

    # A difference that is small or rare counts only if jitter brings it back.
    doubtful = {id(r) for r in rows if r.is_open and r.gap and _may_be_rounding(r.gap, is_exact)}
    if doubtful:
        released = frozenset(unseeded | differing)
        replay = runs if isinstance(runs, Lockstep) else Lockstep(runs.conditions, released)
        again = _by_name(evidence.of(Outputs(replay, jittered=True)).rows)
        rows = [
            replace(row, status=Status.EQUAL, error=min(row.error, 1.0))
            if id(row) in doubtful and _has_gone(row, again(row))
            else row
            for row in rows
        ]

    ledger = training + outputs.with_rows(rows)
    return ledger.with_rows(_with_allowed(ledger.rows, allowed, plain))


def _by_name(rows: Iterable[Row]) -> Callable[[Row], list[Row]]:
    """Finds the rows of another run that are about the same item."""
    namesakes = defaultdict[str, list[Row]](list)
    for row in rows:
        namesakes[row.name].append(row)
    return lambda row: [o for o in namesakes[row.name] if o.stands_for(row) or row.stands_for(o)]


def without_noise(rows: Iterable[Row], control: Iterable[Row]) -> list[Row]:
    """A row is noise if it differs only in parts that a control run moved too.

    All rows of a file whose name moved get a pattern for it, by which later runs know them.
    """
    moved = list(control)
    patterns = {row.source: row.pattern for row in moved if row.pattern}
    find, judged = _by_name(moved), []
    for row in rows:
        gaps = [other.gap for other in find(row) if other.gap] if row.gap else []
        noise = next((gap for gap in gaps if row.gap and _covers(gap, row.gap)), None)
        own = replace(row, status=Status.NOISE, gap=noise, needs=None) if noise else row
        judged.append(replace(own, pattern=patterns[row.source]) if row.source in patterns else own)
    return judged


def _covers(noise: Gap, own: Gap) -> bool:
    if noise.texts:
        return own.texts is not None and all(
            fnmatchcase(text, varying_glob(*noise.texts)) for text in own.texts
        )
    if noise.places is None or own.places is None:
        return noise.places is None
    if noise.is_unread:  # A part of a date or an id can be the same by chance.
        return all(not noise.places.isdisjoint(range(at - 1, at + 2)) for at in own.places)
    return own.places <= noise.places


def _of_an_evaluation(rows: Iterable[Row], moved: Iterable[Row]) -> list[Row]:
    find = _by_name(moved)
    return [replace(row, kind="evaluation") if row.is_open and find(row) else row for row in rows]


def is_in_the_last_bits(gap: Gap | None) -> bool:
    sizes = [abs(new - old) for old, new in gap.values.values()] if gap else []
    return bool(sizes) and max(sizes) < _LAST_BITS


def _may_be_rounding(gap: Gap, is_exact: bool) -> bool:
    """Where training is the same bit for bit, nothing can have tipped over a threshold."""
    sizes = [abs(new - old) for old, new in gap.values.values()]
    if not sizes or is_exact:
        return is_in_the_last_bits(gap)
    return max(sizes) < _SMALL_DIFFERENCE or gap.share <= _FEW_PLACES or len(sizes) == 1


def _has_gone(row: Row, jittered: list[Row]) -> bool:
    """Whether both sides had it again, and most of its differences and all large ones are new."""
    assert row.gap is not None
    if not any(other.size for other in jittered):
        return False
    now = {at: new - old for o in jittered if o.gap for at, (old, new) in o.gap.values.items()}
    deltas = {at: new - old for at, (old, new) in row.gap.values.items()}
    back = [
        abs(delta)
        for at, delta in deltas.items()
        if at in now and not abs(now[at] - delta) > SAME_DIFFERENCE * abs(delta)
    ]
    return 2 * len(back) <= len(deltas) and max(back, default=0) <= _SMALL_DIFFERENCE


def _with_allowed(rows: Iterable[Row], allowed: Allowed, plain: Ledger | None) -> list[Row]:
    """A copy goes with its metric. A file's name may hold the seed, so `plain` counts by entry."""
    earlier = {(r.kind, r.name) for r in plain.rows if r.status is Status.ALLOWED} if plain else ()
    rows = [
        replace(row, status=Status.ALLOWED, needs=None)
        if row.is_open and (allowed.covers(row) or (row.kind, row.name) in earlier)
        else row
        for row in rows
    ]
    excused = {(row.source, row.name) for row in rows if row.status is Status.ALLOWED}
    return [
        replace(r, status=Status.ALLOWED) if r.is_open and r.copy_of in excused else r for r in rows
    ]
