"""Find the fewest alterations of a variation that show a difference."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from rlharness_core.checking.decide.decision import decide
from rlharness_core.checking.decide.verdict import Finding, judge
from rlharness_core.checking.explain.search import Outcome, Search
from rlharness_core.checking.gather.gatherer import Gatherer
from rlharness_core.checking.gather.runs import OutOfTimeError
from rlharness_core.checking.model.evidence import Question, SideError
from rlharness_core.checking.model.orders import UPDATES_PAST_A_CHANGE, Conditions
from rlharness_core.checking.model.variations import Variation
from rlharness_core.records.progress import note


def narrowed(
    check: Gatherer, conditions: Conditions, question: Question, finding: Finding
) -> Finding:
    """Another `changed`, under no more alterations. Out of time, it has the fewest so far."""
    whole, row = finding.ledger.variation, finding.row
    if len(whole) < 2 or row is None:
        return finding
    note("looking for the fewest alterations that show the difference")
    # Fewer alterations can bring it later, but a run of twice the length has to do.
    in_training = row.kind == "training" and row.updates is not None and not row.is_indirect
    updates = 2 * (row.updates or 0) + UPDATES_PAST_A_CHANGE if in_training else math.inf
    short = replace(conditions, budget=int(min(updates, conditions.budget)))
    by_digests = in_training and not check.pair(conditions).agreement.differences

    def under(subset: Variation) -> Finding | None:
        asked = replace(question, only=short.under(subset))
        found = judge(check.until_decided(partial(decide, conditions=conditions, question=asked)))
        return found if found.verdict == "changed" and found.ledger.variation else None

    def digests_differ(subset: Variation) -> bool:
        with contextlib.suppress(SideError):
            return bool(check.pair(short.under(subset)).agreement.in_training)
        return False

    def shows(subsets: Sequence[Variation]) -> Iterator[Outcome]:
        for subset in subsets:
            is_shown = digests_differ(subset) if by_digests else under(subset)
            yield Outcome.REMOVED if is_shown else Outcome.UNTOUCHED

    search = Search(shows, sufficient=whole)
    check.runs.deadline = time.monotonic() + check.runs.setup.request.cause_seconds
    with contextlib.suppress(OutOfTimeError):
        search.drop_the_needless()
    check.runs.deadline = math.inf
    return (search.sufficient != whole and under(search.sufficient)) or finding
