"""The whole decision for one seed. Read it from the top."""

from dataclasses import replace

from rlharness_core.checking.decide.outputs import compare_outputs
from rlharness_core.checking.decide.training import compare_training, with_shared_draws
from rlharness_core.checking.model.evidence import Evidence, Question, SideError
from rlharness_core.checking.model.ledger import TRAINING, Ledger, Need, Row, Status
from rlharness_core.checking.model.orders import (
    Alone,
    Conditions,
    Control,
    Digests,
    NumbersUndone,
    Unseen,
)

BUDGET_FACTORS = {Need.LONGER_RUN: 2, Need.MUCH_LONGER_RUN: 4}
"""Twice the budget lets a side that is behind catch up. A warm-up may take several budgets."""


def decide(evidence: Evidence, conditions: Conditions, question: Question) -> Ledger:
    """The ledger to judge by. Raises `MissingEvidenceError` until all of it has been gathered."""
    ledger = _compare_sides(evidence, conditions, question)
    first_files = evidence.of(Digests(conditions)).first_files
    if first_files and all(row.seeds_may_settle for row in ledger.open_rows):
        resumed = replace(conditions, from_files=first_files)
        ledger = _with_old_files(evidence, resumed, question, ledger)
    if question.hash_seed is not None and all(row.kind == "draws" for row in ledger.open_rows):
        ledger = _with_variation(evidence, conditions, question, ledger)
    return ledger


def _compare_sides(
    evidence: Evidence, conditions: Conditions, question: Question, plain: Ledger | None = None
) -> Ledger:
    """All that a run of each side produces. `plain` is what the user's own command showed."""
    ledger = _within_the_budget(evidence, conditions, question, plain)
    behind = [row for row in ledger.open_rows if row.needs in BUDGET_FACTORS]
    if behind and not any(row.status is Status.DIFFERENT for row in ledger.rows):
        factor = max(BUDGET_FACTORS[row.needs] for row in behind if row.needs)
        conditions = replace(conditions, budget=conditions.budget * factor)
        ledger = _caught_up(behind, _within_the_budget(evidence, conditions, question, plain))
    if question.edits_numbers and not ledger.open_rows:
        ledger = _unless_a_number_did_it(evidence, conditions, ledger)
    return ledger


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


def _with_old_files(
    evidence: Evidence, resumed: Conditions, question: Question, ledger: Ledger
) -> Ledger:
    """Both sides' second commands must do the same with the files that the base's first wrote."""
    try:
        if ledger.open_rows:  # Their training differs anyway, but it must still get under way.
            base, head = (evidence.of(Alone(side, resumed)) for side in ("base", "head"))
            if head.rows or not base.rows:
                return ledger
        other = _compare_sides(evidence, resumed, question)
    except SideError as error:
        if error.side != "head":
            raise
        row = Row(
            "training",
            TRAINING,
            "the second command",
            Status.DIFFERENT,
            summary=f"the head cannot go on from the files that the base wrote: {error}",
            advice="Keep reading the old format, so that users' checkpoints still load.",
        )
        return replace(ledger, rows=(row, *ledger.rows), output=error.output)
    if not other.open_rows:
        return ledger
    other = other.with_rows(replace(row, seeds_may_settle=False) for row in other.rows)
    return replace(other, context="going on from the files that the base wrote, ")


def _with_variation(
    evidence: Evidence, conditions: Conditions, question: Question, plain: Ledger
) -> Ledger:
    """A seed that became a constant, or a list that became a set, can agree once by chance."""
    next_seed = replace(conditions, seed=conditions.seed + question.takes_seed)
    varied = replace(next_seed, hash_seed=question.hash_seed or 0)
    question = replace(question, head_repeats=True)
    try:
        ledger = _compare_sides(evidence, varied, question, plain)
    except SideError as error:
        if _base_can_run(evidence, varied):
            summary = f"with seed {varied.seed} and PYTHONHASHSEED={varied.hash_seed}, {error}"
            raise SideError(summary, error.advice, error.output, error.side) from None
        return plain.with_note("one_seed", "any other seed (the base fails with the next)")
    if _agrees(plain, ledger):
        is_exact = not any(row.error for row in plain.rows if row.status is Status.EQUAL)
        rounded = (row for row in ledger.rows if row.status is Status.EQUAL and row.error)
        rows = (*plain.rows, *(replace(row, size=0) for row in rounded if is_exact))
        return replace(plain, rows=rows, replay=plain.replay or ledger.replay)
    context, code = f"with PYTHONHASHSEED={varied.hash_seed}, ", "head_not_repeatable"
    message = "the head depends on hash order; sort the set that it walks"
    by_seed = _compare_sides(evidence, next_seed, question, plain) if question.takes_seed else plain
    if by_seed is not plain and not _agrees(plain, by_seed):
        ledger, context, code = by_seed, "with the next seed, ", "seed_ignored"
        message = "the sides agree for the first seed only; does the head use its seed everywhere?"
    # Draws that differ only now, or that do not follow the seed, are no intended ones.
    rows = tuple(
        replace(row, kind="training", status=Status.DIFFERENT, summary="the random draws differ")
        if row.kind == "draws" and row.source == TRAINING and _draws_are_at_fault(plain, ledger)
        else row
        for row in ledger.rows
    )
    ledger = ledger.with_rows(replace(row, seeds_may_settle=False) for row in rows)
    is_change = any(row.status is Status.DIFFERENT for row in rows)
    return replace(ledger.with_note(code, message) if is_change else ledger, context=context)


def _base_can_run(evidence: Evidence, conditions: Conditions) -> bool:
    try:
        evidence.of(Alone("base", conditions))
    except SideError:
        return False
    return True


def _agrees(plain: Ledger, varied: Ledger) -> bool:
    only_draws = all(row.kind == "draws" for row in varied.open_rows)
    return only_draws and not _draws_are_at_fault(plain, varied)


def _draws_are_at_fault(plain: Ledger, varied: Ledger) -> bool:
    """Whether they differ only now, or some generator follows the seed in the base alone."""
    if not varied.of_kind("draws") or not varied.draws:
        return False
    if not plain.of_kind("draws") or not plain.draws:
        return True
    again = varied.draws.states
    return any(
        head == again[key][1] and base != again[key][0]
        for key, (base, head) in plain.draws.states.items()
        if key in again
    )
