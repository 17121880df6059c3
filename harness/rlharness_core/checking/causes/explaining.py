"""The whole search for the causes of one `changed`. Start reading here."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rlharness_core.checking.causes.edits import Edit
from rlharness_core.checking.causes.ranking import Timeline
from rlharness_core.checking.causes.search import OutOfTimeError, Search
from rlharness_core.checking.causes.trials import Oracle, Trials
from rlharness_core.checking.causes.undoing import Change
from rlharness_core.checking.deciding.finding import Finding
from rlharness_core.checking.evidence import Conditions, RunOrder, SideError
from rlharness_core.checking.gathering import Gatherer
from rlharness_core.checking.result import Cause, Explanation
from rlharness_core.checking.setup import CheckSetup
from rlharness_core.checking.trace import Trace

_MOST_UNCONFIRMED = 5
_MOST_LINES_TO_READ = 3
"""A longer cause is searched further, part by part."""


def explain(
    setup: CheckSetup, gatherer: Gatherer, conditions: Conditions, finding: Finding
) -> Explanation:
    """Whatever goes wrong here is only noted, since the verdict stands without a cause."""
    deadline = time.monotonic() + setup.request.cause_seconds
    explanation = Explanation()
    try:
        change = Change(setup, finding.base, finding.head)
        trials = Trials(setup, gatherer, conditions, change, deadline)
        for explanation in _explanations(trials, finding):  # noqa: B007
            pass
    except OutOfTimeError:
        limit = "the search ran out of time; `--cause-seconds` gives it more"
        return replace(explanation, limit=limit)
    except Exception as error:
        return replace(explanation, limit=f"the search failed: {type(error).__name__}: {error}")
    return explanation


def _explanations(trials: Trials, finding: Finding) -> Iterator[Explanation]:
    """Each knows more than the one before. A difference that remains gets a search of its own."""
    first, change = finding, trials.change
    head = trials.check_gatherer.until_decided(lambda e: e.of(RunOrder("head", trials.conditions)))
    undone: list[Edit] = []
    known = Explanation()
    while True:
        oracle = Oracle(trials, finding, head, undone)
        timeline = _timeline(trials.setup, first, finding, oracle.updates)
        likely, unlikely = timeline.ranked(edit for edit in change.edits if edit not in undone)
        search = Search(oracle)
        try:
            found = search.smallest(likely) or search.smallest([*likely, *unlikely])
        except Exception:
            yield _with_suspects(known, search, likely)
            raise
        if not found:
            limit = "undoing edits did not remove the difference" if likely or unlikely else ""
            yield replace(_with_suspects(known, search, likely), limit=limit)
            return
        causes = _causes(search)
        if len(found) == 1 and len(found[0].cause.lines) > _MOST_LINES_TO_READ:
            yield _with_causes(known, causes)
            if parts := Search(oracle).smallest(change.parts_of(found[0])):
                found, causes = parts, [_joined(parts)]
        undone += found
        yield (known := _with_causes(known, causes))
        if set(undone).issuperset(change.edits) and change.is_complete:
            return
        try:
            finding = trials.without(undone).finding()
        except SideError:
            yield replace(known, rest="error")
            return
        yield (known := replace(known, rest=finding.verdict))
        if finding.verdict != "changed":
            return
        head = trials.without(undone).trace(trials.conditions)


def _timeline(setup: CheckSetup, first: Finding, now: Finding, updates: int | None) -> Timeline:
    """Only the head itself had its lines traced, so a later difference is placed in its run."""
    head = first.head
    if updates is None or now.time_ns is None:
        # An output is most likely made by code that runs only once training is under way.
        return Timeline(setup.changes, first.base, head, head.step_times_ns[0], math.inf, math.inf)
    end_ns = next((t for t in head.step_times_ns if head.updates_before(t) >= updates), math.inf)
    time_ns = now.time_ns if now is first else end_ns
    return Timeline(setup.changes, first.base, head, _last_step_ns(head, time_ns), time_ns, end_ns)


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
