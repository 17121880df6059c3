"""The whole search for the causes of one `changed`. Start reading here."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rlharness_core.changes.edits import Cause, Edit
from rlharness_core.checking.decide.verdict import Finding
from rlharness_core.checking.explain.ranking import Timeline
from rlharness_core.checking.explain.search import Search
from rlharness_core.checking.explain.setting_edits import setting_edits
from rlharness_core.checking.explain.trials import Oracle, Trials
from rlharness_core.checking.gather.gatherer import Gatherer
from rlharness_core.checking.gather.runs import OutOfTimeError
from rlharness_core.checking.model.evidence import Question, SideError
from rlharness_core.checking.model.orders import Conditions
from rlharness_core.checking.model.result import Explanation
from rlharness_core.checking.model.trace import Trace

_MOST_UNCONFIRMED = 5
_MOST_LINES_TO_READ = 3
"""A longer cause is searched further, part by part."""


def explain(
    check: Gatherer, conditions: Conditions, question: Question, finding: Finding
) -> Explanation:
    """Whatever goes wrong here is only noted, since the verdict stands without a cause."""
    check.runs.deadline = time.monotonic() + check.runs.setup.request.cause_seconds
    conditions, question = _what_shows_it(check, conditions, question, finding)
    explanation = Explanation()
    try:
        for explanation in _explanations(Trials(check, conditions, question), finding):  # noqa: B007
            pass
    except OutOfTimeError:
        limit = "the search ran out of time; `--cause-seconds` gives it more"
        return replace(explanation, limit=limit)
    except Exception as error:
        return replace(explanation, limit=f"the search failed: {type(error).__name__}: {error}")
    finally:
        check.runs.deadline = math.inf
    return explanation


def _what_shows_it(
    check: Gatherer, conditions: Conditions, question: Question, finding: Finding
) -> tuple[Conditions, Question]:
    """The least that a trial has to run. Only a difference in training needs no plain run."""
    ledger, row = finding.ledger, finding.row
    conditions = replace(
        conditions, orders_threads=check.pair(conditions).conditions.orders_threads
    )
    plain = replace(question, variations=0, max_seconds=None)
    if ledger.runs and row and row.kind == "training" and row.seeds_may_settle:
        shown = ledger.runs.conditions
        longer = replace(conditions, budget=shown.budget, seconds=shown.seconds)
        is_plain = not ledger.variation and not shown.seconds
        return conditions if is_plain else longer.under(ledger.variation), plain
    if ledger.variation:
        budget = ledger.runs.conditions.budget if ledger.runs else conditions.budget
        varied = replace(conditions, budget=budget).under(ledger.variation)
        return conditions, replace(question, only=varied)
    is_late = not ledger.runs or ledger.runs.conditions.seconds
    return conditions, replace(question, variations=0) if is_late else plain


def _explanations(trials: Trials, finding: Finding) -> Iterator[Explanation]:
    """Each knows more than the one before. A difference that remains gets a search of its own."""
    setup, first = trials.check.runs.setup, finding
    changes, pair = setup.changes, trials.check.pair(trials.conditions)
    settings = list(setting_edits(setup, pair.base, pair.head))
    edits = [*settings, *changes.edits]

    def gives_the_base(undone: Sequence[Edit]) -> bool:
        # A resumed run against one in a piece differs by something that is no edit.
        is_alike = bool(setup.base.then) == bool(setup.head.then)
        return is_alike and {*undone} >= {*edits} and changes.undoing_gives_the_base(undone)

    if len(edits) == 1 and gives_the_base(edits):
        yield Explanation((replace(edits[0].cause, confirmed=True),), is_only_edit=True)
        is_long = len(edits[0].cause.lines) > _MOST_LINES_TO_READ
        pieces = changes.code.parts_of(edits[0]) if is_long else []
        if pieces and (parts := Search(Oracle(trials, finding, [])).smallest(pieces)):
            yield Explanation((_joined(parts),))
        return
    undone: list[Edit] = []
    known = Explanation()
    while True:
        oracle = Oracle(trials, finding, undone)
        timeline = _timeline(trials, first, finding, oracle.updates)
        likely, unlikely = timeline.ranked(edit for edit in edits if edit not in undone)
        search = Search(oracle)
        try:
            found = search.smallest(likely) or search.smallest([*likely, *unlikely])
        except Exception:
            yield _with_suspects(known, search, likely)
            raise
        if not found:
            limit = "no run with edits undone was free of the difference" * bool(likely or unlikely)
            yield replace(_with_suspects(known, search, likely), limit=limit)
            return
        causes = _causes(search)
        if len(found) == 1 and len(found[0].cause.lines) > _MOST_LINES_TO_READ:
            yield _with_causes(known, causes)
            if parts := Search(oracle).smallest(changes.code.parts_of(found[0])):
                found, causes = parts, [_joined(parts)]
        undone += found
        yield (known := _with_causes(known, causes))
        if gives_the_base(undone):
            return
        try:
            finding = trials.finding(trials.without(undone))
        except SideError:
            yield replace(known, rest="error")
            return
        yield (known := replace(known, rest=finding.verdict))
        if finding.verdict != "changed":
            return


def _timeline(trials: Trials, first: Finding, now: Finding, updates: int | None) -> Timeline:
    """Only the head itself had its lines traced, so a later difference is placed in its run."""
    pair = trials.check.pair(
        first.ledger.runs.conditions if first.ledger.runs else trials.conditions
    )
    base, head = pair.base, pair.head
    if updates is None or now.row is None:
        # An output is most likely made by code that runs only once training is under way.
        return Timeline(base, head, min(head.step_times_ns, default=0), math.inf, math.inf)
    end_ns = head.time_after(updates)
    time_ns = now.row.time_ns if now is first else end_ns
    return Timeline(base, head, _last_step_ns(head, time_ns), time_ns, end_ns)


def _last_step_ns(trace: Trace, before_ns: float) -> float:
    columns = (trace.step_times_ns, *(s.times_ns for s in trace.training_environments))
    return max((t for column in columns for t in column if t < before_ns), default=0)


def _causes(search: Search[Edit]) -> list[Cause]:
    """An edit that is in the set only because the others crash without it is not confirmed."""
    found = search.sufficient
    proven = search.proven()
    if not proven and len({edit.cause.file for edit in found}) == 1 and found[0].cause.file:
        causes = [_joined(found)]
    else:
        causes = [replace(e.cause, confirmed=e in proven or not proven) for e in found]
    return [*causes, *(cause for edit in found for cause in edit.bypasses)]


def _joined(edits: Sequence[Edit]) -> Cause:
    """One confirmed cause, of edits in one file that were undone together."""
    causes = sorted((edit.cause for edit in edits), key=lambda cause: cause.lines)
    lines = tuple(sorted({line for cause in causes for line in cause.lines}))
    text = "\n".join(dict.fromkeys(cause.text for cause in causes))
    return replace(causes[0], lines=lines, text=text, confirmed=True)


def _with_causes(known: Explanation, causes: Sequence[Cause]) -> Explanation:
    return Explanation(tuple(sorted((*known.causes, *causes), key=lambda c: not c.confirmed)))


def _with_suspects(known: Explanation, search: Search[Edit], ranked: Sequence[Edit]) -> Explanation:
    suspects = search.sufficient or [edit for edit in ranked if edit not in search.cleared]
    listed = (edit.cause for edit in suspects[:_MOST_UNCONFIRMED])
    return replace(known, causes=(*known.causes, *listed))
