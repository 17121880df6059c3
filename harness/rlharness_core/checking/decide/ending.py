"""A pass has seen the trainer's end, where it saves and evaluates for the last time."""

from dataclasses import replace

from rlharness_core.checking.decide.alterations import shortenings
from rlharness_core.checking.decide.variations import as_far_as_it_runs, compare_or_crash
from rlharness_core.checking.model.evidence import Evidence, Question, SideError
from rlharness_core.checking.model.ledger import TRAINING, Ledger, Row, Status
from rlharness_core.checking.model.orders import UPDATES_PAST_A_CHANGE, Conditions, Digests
from rlharness_core.checking.model.variations import Course

NO_BUDGET = 10**12


def with_the_end(
    evidence: Evidence, conditions: Conditions, question: Question, ledger: Ledger
) -> Ledger:
    """In the plain run, in a variation, in a shortened run, or else by running on."""
    course = evidence.of(Digests(conditions)).course
    if _has_ended(ledger):
        return ledger
    # An edited number that has made no difference so far may make one beyond a short run's end.
    edits_a_number = course.settings_differ or bool(question.files_with_numbers & course.used)
    if not edits_a_number:
        if any(map(_has_ended, ledger.others)):
            return ledger
        for alterations in shortenings(course):
            short = as_far_as_it_runs(evidence, conditions, alterations, question, ledger)
            if short and short.open_rows:
                return short
            if short and _has_ended(short):
                return ledger.beside(short)
    whole = _running_on(evidence, conditions, question, ledger, edits_a_number)
    return whole if whole.open_rows else ledger.beside(whole)


def _has_ended(ledger: Ledger) -> bool:
    return all(ledger.course.has_ended)


def _running_on(
    evidence: Evidence, conditions: Conditions, question: Question, plain: Ledger, for_number: bool
) -> Ledger:
    whole = replace(conditions, budget=NO_BUDGET, seconds=question.max_seconds)
    try:
        course = evidence.of(Digests(whole)).course
    except SideError:
        course = Course()
    for has_ended, own, other in zip(
        course.has_ended, course.updates, course.updates[::-1], strict=True
    ):
        if has_ended and own < other:  # A little past the first end is far enough.
            past = replace(conditions, budget=min(own + UPDATES_PAST_A_CHANGE, other))
            if (ledger := compare_or_crash(evidence, past, question, plain)).differs:
                return ledger
    if all(course.has_ended):
        return compare_or_crash(evidence, whole, question, plain)
    why = "an edited number may act only later" if for_number else "no setting shortens it"
    row = Row(
        "training",
        TRAINING,
        "the run",
        Status.UNREAD,
        size=0,
        summary=f"the sides agree for {min(plain.course.updates):,} updates, but the trainer's end "
        f"was not seen: {why}, and it runs for over {question.max_seconds:g} s",
        advice="Give a command that ends sooner, or raise `--max-seconds`. "
        f"`--optimizer-steps {conditions.budget}` accepts a pass for that many updates.",
        seeds_may_settle=True,
    )
    return plain.with_rows((row, *plain.rows))
