"""Which changed lines ran."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from rlharness_core.checking.lines.changes import Changes, FileChange, Witnesses
from rlharness_core.checking.result import FileLines
from rlharness_core.checking.trace import Trace

_OTHER_FOLDERS = {"test", "tests", "doc", "docs", "example", "examples", "tutorials"}
_TEST_FILES = ("test_*.py", "*_test.py", "tests.py", "conftest.py")


@dataclass(frozen=True)
class Coverage:
    """A removal stands for the head's line that took its place."""

    changes: Changes
    runs: Sequence[tuple[Trace, Trace]]
    """The traced run of the base and of the head, for each seed."""

    def _first_ran(self, side: int, path: str | None, witnesses: Witnesses) -> list[float]:
        """For each seed, the moment at which one of the lines first ran."""
        return [
            min(
                (run[side].lines.get((path or "", n), math.inf) for n in witnesses),
                default=math.inf,
            )
            for run in self.runs
        ]

    def _never(self, side: int, path: str | None, lines: dict[int, Witnesses]) -> list[int]:
        return [
            n for n, seen in lines.items() if min(self._first_ran(side, path, seen)) == math.inf
        ]

    def _is_beside_the_run(self, change: FileChange) -> bool:
        """Whether this is a test, a page of the docs or an example that no run loaded."""
        path = PurePosixPath(change.path)
        named = _OTHER_FOLDERS.intersection(path.parent.parts) or any(map(path.match, _TEST_FILES))
        ran = any(
            change.base_path in base.ran or change.path in head.ran for base, head in self.runs
        )
        return bool(named) and not ran

    def unexercised(self) -> tuple[FileLines, ...]:
        return _file_lines(
            (c.path, self._never(1, c.path, c.lines) + self._never(0, c.base_path, c.removals))
            for c in self.changes.code
            if not self._is_beside_the_run(c)
        )

    def never_true(self) -> tuple[FileLines, ...]:
        """Changed conditions that ran, while their body never did."""
        return _file_lines(
            (
                c.path,
                set(self._never(1, c.path, c.conditions)) - set(self._never(1, c.path, c.lines)),
            )
            for c in self.changes.code
        )

    def ran_before(self, time_ns: float, run: int) -> tuple[FileLines, ...]:
        """The changed lines that had run by a moment of one run of the head."""
        base, head = self.runs[run]
        steps = head.optimizer_steps_before(time_ns)
        base_time_ns = base.step_times_ns[steps] if steps < len(base.step_times_ns) else math.inf
        return _file_lines(
            (
                c.path,
                [
                    n
                    for n, seen in c.lines.items()
                    if self._first_ran(1, c.path, seen)[run] < time_ns
                ]
                + [
                    n
                    for n, seen in c.removals.items()
                    if self._first_ran(0, c.base_path, seen)[run] < base_time_ns
                ],
            )
            for c in self.changes.code
        )


def _file_lines(found: Iterable[tuple[str, Iterable[int]]]) -> tuple[FileLines, ...]:
    listed = (FileLines(path, tuple(sorted(set(lines)))) for path, lines in found)
    return tuple(entry for entry in listed if entry.lines)
