"""Which edits took part in a run."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from rlharness_core.changes.edits import Edit, FileLines, Witnesses
from rlharness_core.checking.model.trace import Trace

_OTHER_FOLDERS = {"test", "tests", "doc", "docs", "example", "examples", "tutorials"}
_TEST_FILES = ("test_*.py", "*_test.py", "tests.py", "conftest.py")
_BASE, _HEAD = 0, 1


@dataclass(frozen=True)
class Coverage:
    """A removal stands for the head's line that took its place."""

    edits: Sequence[Edit]
    runs: Sequence[tuple[Trace, Trace]]
    """The traced run of the base and of the head, for each seed."""

    def _never(self, side: int, path: str, lines: Mapping[int, Witnesses]) -> Iterator[int]:
        for line, seen in lines.items():
            if all(run[side].first_ran(path, seen) == math.inf for run in self.runs):
                yield line

    def _of_the_trainer(self) -> Iterator[Edit]:
        """Without those of a test, a page of the docs or an example that no run loaded."""
        for edit in self.edits:
            path, files = PurePosixPath(edit.file), (edit.marks.base_file, edit.file)
            is_beside = _OTHER_FOLDERS & {*path.parent.parts} or any(map(path.match, _TEST_FILES))
            if not is_beside or any(
                f in run[n].ran for run in self.runs for n, f in enumerate(files)
            ):
                yield edit

    def never_ran(self) -> tuple[FileLines, ...]:
        edits = self._of_the_trainer()
        return _file_lines((e.file, self._never(_HEAD, e.file, e.marks.lines)) for e in edits)

    def never_took_effect(self) -> tuple[FileLines, ...]:
        found: list[tuple[str, Iterable[int]]] = []
        for edit in self._of_the_trainer():
            found.append((edit.file, self._never(_BASE, edit.marks.base_file, edit.marks.removals)))
            found.append((edit.file, self._never(_HEAD, edit.file, edit.marks.defaults)))
        return _file_lines(found)

    def unexercised(self) -> tuple[FileLines, ...]:
        return _file_lines(
            (p.file, p.lines) for p in (*self.never_ran(), *self.never_took_effect())
        )

    def never_true(self) -> tuple[FileLines, ...]:
        """Changed conditions that ran, while their body never did."""
        return _file_lines(
            (
                e.file,
                {*self._never(_HEAD, e.file, e.marks.conditions)}
                - {*self._never(_HEAD, e.file, e.marks.lines)},
            )
            for e in self.edits
        )


def ran_before(
    edits: Iterable[Edit], base: Trace, head: Trace, time_ns: float
) -> tuple[FileLines, ...]:
    """The changed lines that had run by a moment of the head's run."""
    steps = head.optimizer_steps_before(time_ns)
    base_time_ns = base.step_times_ns[steps] if steps < len(base.step_times_ns) else math.inf
    found = []
    for edit in edits:
        marks = edit.marks
        own = (marks.lines | marks.defaults).items()
        lines = [n for n, seen in own if head.first_ran(edit.file, seen) < time_ns]
        for line, seen in marks.removals.items():
            lines += [line] * (base.first_ran(marks.base_file, seen) < base_time_ns)
        found.append((edit.file, lines))
    return _file_lines(found)


def _file_lines(found: Iterable[tuple[str, Iterable[int]]]) -> tuple[FileLines, ...]:
    by_file = defaultdict[str, set[int]](set)
    for path, lines in found:
        by_file[path].update(lines)
    return tuple(FileLines(p, tuple(sorted(by_file[p]))) for p in sorted(by_file) if by_file[p])
