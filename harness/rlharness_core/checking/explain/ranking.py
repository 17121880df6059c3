"""Order edits by how likely each is to be the cause. A poor order costs runs, never truth."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from rlharness_core.changes.edits import Edit
from rlharness_core.checking.model.trace import Trace


@dataclass(frozen=True)
class Timeline:
    """When each edit first ran, against the moment of a difference in the head's run."""

    base: Trace
    head: Trace
    agreed_ns: float
    """The last step of an environment or an optimizer before the difference."""
    difference_ns: float
    end_ns: float
    """Where a trial stops."""

    def ranked(self, edits: Iterable[Edit]) -> tuple[list[Edit], list[Edit]]:
        """The edits that may have run in time, and those that did not seem to, likeliest first."""
        weights = {edit: self._weight(edit) for edit in edits}
        alike = Counter(edit.pattern or edit for edit in weights)
        order = sorted(
            weights, key=lambda e: -e.suspicion * (weights[e] or 1) / alike[e.pattern or e]
        )
        return [edit for edit in order if weights[edit]], [e for e in order if not weights[e]]

    def _weight(self, edit: Edit) -> float:
        marks = edit.marks
        if not edit.patches:
            return 1.0 if edit.suspicion else 0.0
        if edit.file not in self.head.ran:
            return 0.0
        removed_ns = self.base.first_ran(marks.base_file, set().union(*marks.removals.values()))
        if witnesses := set().union(*marks.lines.values(), *marks.defaults.values()):
            if (first_ns := self.head.first_ran(edit.file, witnesses)) >= self.end_ns:
                return 0.1 if removed_ns < math.inf else 0.0
            if first_ns > self.difference_ns:
                return 0.1
            return 4.0 if first_ns > self.agreed_ns else 1.0
        return 2.0 * (removed_ns < math.inf) if marks.removals else 0.5
