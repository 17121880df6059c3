"""The whole decision for one seed. Read it from the top."""

from dataclasses import replace

from rlharness_core.checking.decide.ending import with_the_end
from rlharness_core.checking.decide.sides import compare_sides
from rlharness_core.checking.decide.variations import under, with_variations
from rlharness_core.checking.model.evidence import Evidence, Question, SideError
from rlharness_core.checking.model.ledger import TRAINING, Ledger, Row, Status
from rlharness_core.checking.model.orders import Alone, Conditions, Digests


def decide(evidence: Evidence, conditions: Conditions, question: Question) -> Ledger:
    """The ledger to judge by. Raises `MissingEvidenceError` until all of it has been gathered."""
    ledger = compare_sides(evidence, conditions, question)
    first_runs = evidence.of(Digests(conditions))
    if first_runs.first_files and all(row.seeds_may_settle for row in ledger.open_rows):
        resumed = replace(conditions, from_files=first_runs.first_files)
        ledger = _with_old_files(evidence, resumed, question, ledger)
    if question.is_harmless(first_runs.course) or not ledger.agrees:
        return ledger
    if question.only is not None:
        return under(evidence, conditions, question.only, question, ledger) or ledger
    ledger = with_variations(evidence, conditions, question, ledger)
    if question.max_seconds and not ledger.open_rows:
        ledger = with_the_end(evidence, conditions, question, ledger)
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
        other = compare_sides(evidence, resumed, question)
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
