"""Do the sides also agree under conditions that wake what the user's own command leaves asleep?"""

import re
from dataclasses import replace

from rlharness_core.checking.decide.alterations import is_real, variation
from rlharness_core.checking.decide.outputs import is_in_the_last_bits
from rlharness_core.checking.decide.sides import compare_sides
from rlharness_core.checking.model.allowing import Rule
from rlharness_core.checking.model.evidence import Evidence, Question, SideError
from rlharness_core.checking.model.ledger import TRAINING, Ledger, Row, Status
from rlharness_core.checking.model.orders import UPDATES_PAST_A_CHANGE, Alone, Conditions, Digests
from rlharness_core.checking.model.variations import Variation, only_seeds
from rlharness_core.records.text import listed

MOST_TRIES = 12
"""Runs to find what a trainer refuses of one variation. That finds two alterations among thirty."""
_LINES_OF_AN_ERROR = 3


def with_variations(
    evidence: Evidence, conditions: Conditions, question: Question, plain: Ledger
) -> Ledger:
    """The ledger of the first variation that differs, or else `plain` with those that agree."""
    course = evidence.of(Digests(conditions)).course
    wanted = [variation(at, conditions.seed, course, question) for at in range(question.variations)]
    if wanted and plain.of_kind("draws"):  # Whether they follow the seed shows only by itself.
        wanted = [only_seeds(wanted[0]), *(() if plain.open_rows else wanted)]
    ledger = plain
    for alterations in wanted:
        varied = as_far_as_it_runs(evidence, conditions, alterations, question, plain)
        if varied and (not varied.agrees if plain.open_rows else varied.open_rows):
            return varied
        if dropped := [a for a in alterations if not varied or a not in varied.variation]:
            message = f"{listed(map(str, dropped), 4)} (the trainer fails or cannot be judged so)"
            ledger = ledger.with_note("variation_narrowed", message)
        ledger = ledger.beside(varied) if varied else ledger
    return ledger


def as_far_as_it_runs(
    evidence: Evidence, conditions: Conditions, wanted: Variation, question: Question, plain: Ledger
) -> Ledger | None:
    """Under as many of the alterations as give an answer."""
    runs = _runnable(evidence, conditions, wanted)
    fewer = (runs, tuple(each for each in runs if not is_real(each)), only_seeds(runs))
    for alterations in filter(None, dict.fromkeys(fewer)):
        ledger = under(evidence, conditions, conditions.under(alterations), question, plain)
        if ledger and (_is_an_answer(ledger) or alterations == only_seeds(alterations)):
            return ledger
    return None


def _is_an_answer(ledger: Ledger) -> bool:
    """With a small rate, a metric such as a KL divergence is nothing but what rounding leaves."""
    is_magnified = ledger.replay is not None and any(map(is_real, ledger.variation))
    is_faint = is_magnified and all(is_in_the_last_bits(row.gap) for row in ledger.open_rows)
    return not ledger.open_rows or (ledger.differs and not is_faint)


def under(
    evidence: Evidence,
    conditions: Conditions,
    varied: Conditions,
    question: Question,
    plain: Ledger,
) -> Ledger | None:
    """None if the trainer cannot run so."""
    alterations, seeds = varied.variation, only_seeds(varied.variation)
    if _refusal(evidence, conditions, varied):
        return None
    try:
        ledger = compare_or_crash(evidence, varied, question, plain)
    except SideError:  # In a replay or a second run, so it does not run reliably.
        return None
    if alterations == seeds:
        ledger = _under_seeds_alone(plain, ledger, seeds)
    elif seeds and ledger.of_kind("draws") and not plain.of_kind("draws"):
        # They may be allowed, but not if they come from a generator that ignores the seed.
        by_seeds = under(evidence, conditions, conditions.under(seeds), question, plain)
        if by_seeds and by_seeds.differs:
            return by_seeds
    elif seeds and _differs_at_once(ledger):
        start = replace(conditions, budget=min(UPDATES_PAST_A_CHANGE, conditions.budget))
        by_seeds = under(evidence, conditions, start.under(seeds), question, plain)
        if by_seeds and _differs_at_once(by_seeds):
            return by_seeds
    context = f"with {listed(map(str, alterations), 4)}: {ledger.context}"
    return replace(ledger, variation=alterations, context=context)


def _differs_at_once(ledger: Ledger) -> bool:
    first = ledger.first
    return bool(first and ledger.differs and first.kind == "training" and first.updates == 0)


def compare_or_crash(
    evidence: Evidence, conditions: Conditions, question: Question, plain: Ledger
) -> Ledger:
    """A head that fails where the base runs differs from it."""
    try:
        evidence.of(Digests(conditions))
    except SideError as error:
        evidence.of(Alone("base", conditions))
        row = Row("training", TRAINING, "the run", Status.DIFFERENT, summary=str(error))
        advice = error.advice or "The base runs through under the same conditions."
        return Ledger((replace(row, advice=advice),), output=error.output)
    may_be_draws = bool(plain.of_kind("draws")) or Rule("draws") in question.allowed.rules
    question = replace(question, head_repeats=True, tries_draws=may_be_draws)
    return compare_sides(evidence, conditions, question, plain)


def _refusal(evidence: Evidence, plain: Conditions, varied: Conditions) -> SideError | None:
    """Why the base cannot run so, or why the head refuses to before it trains."""
    try:
        updates = evidence.of(Digests(varied)).course.non_finite_after
    except SideError as error:
        if error.side != "head" or not error.had_begun:
            return error
        try:
            evidence.of(Alone("base", varied))
        except SideError as of_the_base:
            return of_the_base
        return None
    if updates is None or evidence.of(Digests(plain)).course.non_finite_after is not None:
        return None
    return SideError("the base diverges", updates=updates)


def _runnable(evidence: Evidence, conditions: Conditions, wanted: Variation) -> Variation:
    """Leave out what the error names, or else the first alteration with which a short run fails."""
    kept, good, tries = list(wanted), 0, 0
    while error := _refusal(evidence, conditions, conditions.under(kept)):
        if error.has_hung:  # Each try would take a whole timeout.
            return only_seeds(kept)
        tries += 1
        words = set(re.findall(r"\w+", " ".join(error.output.splitlines()[-_LINES_OF_AN_ERROR:])))
        settings = (each for each in kept[good:] if each.kind == "setting")
        named = [each for each in settings if each.name.rpartition(".")[2] in words]
        budget = min(2 * error.updates + UPDATES_PAST_A_CHANGE, conditions.budget)
        short, bad = replace(conditions, budget=budget), len(kept)
        while not named and bad - good > 1 and tries < MOST_TRIES:
            middle, tries = (good + bad) // 2, tries + 1
            fails = _refusal(evidence, conditions, short.under(kept[:middle]))
            good, bad = (good, middle) if fails else (middle, bad)
        if good == len(kept):  # It fails only in a whole run.
            return only_seeds(kept)
        if tries >= MOST_TRIES:
            return tuple(kept[:good]) or only_seeds(kept)
        kept = [each for each in kept if each not in (named or [kept[good]])]
    return tuple(kept)


def _under_seeds_alone(plain: Ledger, varied: Ledger, seeds: Variation) -> Ledger:
    """A seed that became a constant, or a list that became a set, can agree once by chance."""
    if _draws_are_at_fault(plain, varied):
        varied = varied.with_rows(
            replace(
                row, kind="training", status=Status.DIFFERENT, summary="the random draws differ"
            )
            if row.kind == "draws" and row.source == TRAINING
            else row
            for row in varied.rows
        )
    elif varied.agrees or not varied.differs or not varied.runs:
        return varied
    elif seeds[0].kind == "seed" and not _differs_at_once(varied):
        return varied  # Another seed leads to other episodes, and so to other code.
    varied = varied.with_rows(replace(row, seeds_may_settle=False) for row in varied.rows)
    if seeds[0].kind == "seed":
        message = "the sides agree for the first seed only; does the head use its seed everywhere?"
        return varied.with_note("seed_ignored", message)
    message = "the head depends on hash order; sort the set that it walks"
    return varied.with_note("head_not_repeatable", message)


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
