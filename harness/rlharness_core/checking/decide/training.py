"""Do both sides train alike? First by digests, and by a replay only where those differ."""

import math
from dataclasses import replace

from rlharness_core.checking.model.evidence import Evidence, Question, SideError
from rlharness_core.checking.model.ledger import Ledger, Need, Row, Status
from rlharness_core.checking.model.orders import (
    Conditions,
    Digests,
    DrawPairing,
    Jitter,
    Lockstep,
    Repeat,
)
from rlharness_core.records.text import scientific

_LEAST_ERROR = math.ulp(0.0)
"""For digests that differ while the replay measures nothing beyond the last bits."""


def compare_training(
    evidence: Evidence, conditions: Conditions, question: Question, draws: DrawPairing = "own"
) -> Ledger:
    """A row for each tensor and environment, or the one row that stops a pass.

    Each round of the loop gives the answer, or learns one thing and starts again: that the base is
    noisy, or that an environment can be set aside since it feeds no update.
    """
    digests = replace(evidence.of(Digests(conditions)), runs=Digests(conditions))
    set_aside: dict[object, Row] = {}
    noise_floor = None
    while True:
        ledger = digests.with_rows(row for row in digests.rows if row.subject not in set_aside)
        if (first := ledger.first) is None:
            return ledger.with_rows((*ledger.rows, *set_aside.values()))
        if first.needs and any(digests.coarse) and draws == "own":
            return _in_float32(evidence, conditions, question, ledger, first)

        order = Lockstep(conditions, frozenset(set_aside), noise_floor, draws)
        replayed = evidence.of(order) if first.needs or draws != "own" else None
        is_whole = replayed is not None and not replayed.is_partial
        updates = None if is_whole else first.updates

        # Before the change is blamed, each side must repeat itself.
        if noise_floor is None:
            again = evidence.of(Repeat("base", conditions, updates))
            if unrepeated := _in_an_update(again):
                if unrepeated.needs and digests.coarse[0] and not conditions.in_float32:
                    return _in_float32(evidence, conditions, question, ledger, unrepeated)
                if unrepeated.needs and not digests.coarse[0]:
                    noise_floor = _noise_floor(evidence, conditions)
                if noise_floor is None:
                    return _unseeded_base(replace(again, runs=digests.runs), unrepeated)
                continue
            if unseeded := [row for row in again.open_rows if row.subject not in set_aside]:
                set_aside |= {row.subject: replace(row, status=Status.NOISE) for row in unseeded}
                continue
            if not question.head_repeats and (is_whole or draws == "own"):
                again = evidence.of(Repeat("head", conditions, updates, order.released))
                if unrepeated := _in_an_update(again):
                    return _unseeded_head(replace(again, runs=digests.runs), unrepeated)
        if replayed is None:
            return Ledger((first,), runs=digests.runs)

        judged = replace(_after_jitter(evidence, order), runs=order)
        if (found := judged.first) is None:
            ledger = _as_rounding(ledger, judged, exact_if_zero=draws != "own")
            return ledger.with_rows((*ledger.rows, *set_aside.values()))
        if found.kind != "evaluation" or found.status is Status.UNREAD:
            return judged.with_rows(
                [replace(found, divergence=found.divergence or first.divergence)]
            )
        # Its actions were forced, which would hide it if it does feed training after all.
        set_aside[found.subject] = found


def _in_an_update(again: Ledger) -> Row | None:
    """The first difference between two runs of a side, if it reaches an update."""
    return again.first if any(row.subject is None for row in again.open_rows) else None


def _after_jitter(evidence: Evidence, order: Lockstep) -> Ledger:
    ledger = evidence.of(order)
    has_outliers = any(row.needs is Need.JITTER for row in ledger.rows)
    return evidence.of(Jitter(order)) if has_outliers else ledger


def _noise_floor(evidence: Evidence, conditions: Conditions) -> float | None:
    """The base's largest error against itself, if that is only rounding."""
    itself = _after_jitter(evidence, Lockstep(conditions, noise_floor=0.0, follower="base"))
    return None if itself.open_rows or not itself.replay else itself.replay.largest_error


def _as_rounding(digests: Ledger, judged: Ledger, *, exact_if_zero: bool) -> Ledger:
    assert judged.replay is not None
    error = max(judged.replay.largest_error, 0.0 if exact_if_zero else _LEAST_ERROR)
    rounded = sorted(digests.open_rows, key=lambda row: row.kind != "training")
    rows = [replace(row, status=Status.EQUAL, needs=None, error=error) for row in rounded]
    ledger = replace(
        judged,
        rows=(*rows, *(row for row in digests.rows if not row.is_open)),
        notes=digests.notes,
    )
    if (noise := judged.replay.noise_floor) is None:
        return ledger
    return ledger.with_note(
        "noisy_base",
        f"the base repeats itself only up to rounding, with a noise floor of {scientific(noise)}; "
        f"a bug under {scientific(judged.replay.tolerance)} a step can hide in that",
    )


def _unseeded_base(again: Ledger, row: Row) -> Ledger:
    assert row.divergence is not None
    where = f"{row.divergence.signal} at {row.divergence.where}"
    row = replace(
        row,
        status=Status.UNREAD,
        summary=f"the base does not repeat itself: two runs of it differ in {where}",
        advice="Seed the base and check again, or judge over seeds with `--require no-worse`.",
        seeds_may_settle=True,
        time_ns=math.inf,
    )
    return again.with_rows([row])


def _unseeded_head(again: Ledger, row: Row) -> Ledger:
    row = replace(row, kind="training", status=Status.DIFFERENT, is_indirect=True)
    return replace(
        again, rows=(row,), context="the head does not repeat itself, and the base does: "
    )


def _in_float32(
    evidence: Evidence, conditions: Conditions, question: Question, digests: Ledger, first: Row
) -> Ledger:
    """Rounding in half precision is as large as a small bug, so compare again in float32."""
    formats = " and ".join(sorted(digests.coarse[0] | digests.coarse[1]))

    def undecided(summary: str, advice: str) -> Ledger:
        row = replace(first, summary=summary, advice=advice, seeds_may_settle=True)
        return Ledger((row,), runs=digests.runs)

    insists = undecided(
        f"rounding and a change cannot be told apart: in {formats}, rounding is as large as a bug",
        "Train in float32 on both sides for the check.",
    )
    if conditions.in_float32:
        return insists
    try:
        ledger = compare_training(evidence, replace(conditions, in_float32=True), question)
    except SideError:
        return insists
    if not any(row.kind == "training" for row in ledger.open_rows):
        released = frozenset(row.subject for row in ledger.rows if row.status is not Status.EQUAL)
        gross = evidence.of(Lockstep(conditions, released, only_gross=True))
        if gross.open_rows:
            return replace(gross, runs=digests.runs)
        if digests.coarse[0] != digests.coarse[1]:
            summary = f"the same in float32, but only one side computes in {formats}"
            return undecided(summary, "Judge what that costs with `--require no-worse`.")
        if not any(row.error for row in ledger.rows):
            summary = f"the same bit for bit in float32; only rounding in {formats} differs"
            row = replace(first, status=Status.EQUAL, needs=None, error=_LEAST_ERROR, size=0)
            ledger = ledger.with_rows((replace(row, summary=summary), *ledger.rows))
    message = (
        f"judged by running both sides in float32: a small fault that needs {formats} is not seen"
    )
    return ledger.with_note("replayed_in_float32", message)


def with_shared_draws(evidence: Evidence, ledger: Ledger, question: Question) -> Ledger:
    """If training has changed: is it the same but for rounding, given the base's random draws?"""
    first = ledger.first
    if not question.tries_draws or not ledger.runs or not first or first.kind != "training":
        return ledger
    # Draws that differ only after a resume come from a generator whose state was lost.
    if first.status is not Status.DIFFERENT or first.is_indirect or not first.seeds_may_settle:
        return ledger
    try:
        shared = compare_training(evidence, ledger.runs.conditions, question, "by site")
        if _fails_in_training(shared) and shared.draws and shared.draws.unpaired:
            in_order = compare_training(evidence, ledger.runs.conditions, question, "in order")
            shared = shared if _fails_in_training(in_order) else in_order
    except SideError:  # The verdict stands without it.
        return ledger
    if not shared.draws or not shared.draws.replaced:
        return ledger
    if found := _fails_in_training(shared):
        return shared if found.status is Status.DIFFERENT else ledger
    if family := shared.draws.reused:
        message = f"the head draws {family} values again from a state that it had used before"
        ledger = ledger.with_rows([replace(first, is_indirect=True)])
        return ledger.with_note("draws_reused", message)
    divergence = first.divergence
    if divergence and divergence.signal != "initial_parameters":
        divergence = replace(divergence, signal="draw")
    summary = "only the random draws differ: with the base's, the rest is only rounding"
    row = replace(first, kind="draws", divergence=divergence, summary=summary)
    return shared.with_rows((row, *shared.rows))


def _fails_in_training(ledger: Ledger) -> Row | None:
    return next((row for row in ledger.open_rows if row.kind == "training"), None)
