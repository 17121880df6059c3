"""Compare all that a run of each side produces, under one set of conditions."""

from dataclasses import replace

from rlharness_core.checking.decide.outputs import compare_outputs
from rlharness_core.checking.decide.training import compare_training, with_shared_draws
from rlharness_core.checking.model.evidence import Evidence, Question
from rlharness_core.checking.model.ledger import TRAINING, Ledger, Need, Row, Status
from rlharness_core.checking.model.orders import Conditions, Control, Digests, NumbersUndone, Unseen

BUDGET_FACTORS = {Need.LONGER_RUN: 2, Need.MUCH_LONGER_RUN: 4}
"""Twice the budget lets a side that is behind catch up. A warm-up may take several budgets."""


def compare_sides(
    evidence: Evidence, conditions: Conditions, question: Question, plain: Ledger | None = None
) -> Ledger:
    """`plain` is what the user's own command showed, if these conditions are others."""
    ledger = _within_the_budget(evidence, conditions, question, plain)
    behind = [row for row in ledger.open_rows if row.needs in BUDGET_FACTORS]
    if behind and not ledger.differs:
        factor = max(BUDGET_FACTORS[row.needs] for row in behind if row.needs)
        conditions = replace(conditions, budget=conditions.budget * factor)
        ledger = _caught_up(behind, _within_the_budget(evidence, conditions, question, plain))
    if question.edits_numbers and not ledger.open_rows:
        ledger = _unless_a_number_did_it(evidence, conditions, ledger)
    return replace(ledger, course=evidence.of(Digests(conditions)).course)


def _within_the_budget(
    evidence: Evidence, conditions: Conditions, question: Question, plain: Ledger | None
) -> Ledger:
    ledger = compare_training(evidence, conditions, question)
    ledger = with_shared_draws(evidence, ledger, question)
    if any(row.kind == "training" for row in ledger.open_rows):
        return ledger
    assert ledger.runs is not None
    ledger += evidence.of(Unseen(ledger.runs.conditions))
    return compare_outputs(evidence, ledger, question.allowed, plain)


def _caught_up(behind: list[Row], longer: Ledger) -> Ledger:
    """A side may be behind at any budget. What it lacked at the first, it must have by now."""
    rows = [
        replace(row, status=Status.EQUAL, needs=None) if row.needs in BUDGET_FACTORS else row
        for row in longer.rows
    ]
    if any(row.is_open for row in rows):
        return longer.with_rows(rows)
    for row in behind:
        reached = max((other.size for other in rows if row.stands_for(other)), default=0)
        if row.lacks and reached < row.size + row.lacks:
            status = Status.UNREAD if row.source == TRAINING else Status.DIFFERENT
            rows.append(replace(row, status=status, needs=None))
    return longer.with_rows(rows)


def _unless_a_number_did_it(evidence: Evidence, conditions: Conditions, ledger: Ledger) -> Ledger:
    """The same statement with another number is never rounding, however little it moves."""
    rounded = [row for row in ledger.rows if row.status is Status.EQUAL and row.error]
    if not rounded:
        return ledger
    trains_otherwise = any(row.source == TRAINING for row in rounded)
    names = {row.name for row in rounded}
    all_moved = evidence.of(NumbersUndone(conditions)).open_rows
    if ledger.runs and any(row.gap and row.name in names for row in all_moved):
        noise = {row.name for row in evidence.of(Control(ledger.runs)).rows}
        all_moved = [row for row in all_moved if not row.gap or row.name not in noise]
    for moved in all_moved:
        if trains_otherwise if moved.source == TRAINING else moved.name in names:
            row = next(r for r in rounded if moved.source == TRAINING or r.name == moved.name)
            status = moved.status if moved.summary else Status.DIFFERENT
            summary = "an edited number moves the result, though by no more than rounding would"
            if ledger.replay and ledger.replay.noise_floor is not None:
                status = Status.UNREAD
                summary = "the base is noisy, so what an edited number does cannot be told"
            found = replace(row, status=status, summary=moved.summary or summary, is_indirect=True)
            found = replace(found, seeds_may_settle=row.source == TRAINING)
            return ledger.with_rows(found if other is row else other for other in ledger.rows)
    return ledger
