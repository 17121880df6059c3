"""Which edits took part in a run."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rlharness_core.changes.edits import Edit, FileLines, Witnesses
from rlharness_core.changes.files import is_beside_the_trainer, is_compiled, is_pin
from rlharness_core.checking.model.trace import Trace

_BASE, _HEAD = 0, 1


@dataclass(frozen=True)
class Coverage:
    """A removal stands for the head's line that took its place."""

    edits: Sequence[Edit]
    runs: Sequence[tuple[Trace, Trace]]
    """The traced run of the base and of the head, for each seed and variation."""

    def _never(self, side: int, path: str, lines: Mapping[int, Witnesses]) -> Iterator[int]:
        for line, seen in lines.items():
            if all(run[side].first_ran(path, seen) == math.inf for run in self.runs):
                yield line

    def _of_the_trainer(self) -> Iterator[Edit]:
        """Without those of a test, a page of the docs or an example that no run loaded."""
        for edit in self.edits:
            if not is_beside_the_trainer(edit.file) or self._was_loaded(edit):
                yield edit

    @cached_property
    def _loaded(self) -> set[str]:
        return {path for run in self.runs for trace in run for path in trace.ran | trace.read}

    def _was_loaded(self, edit: Edit) -> bool:
        ran = (trace.ran for run in self.runs for trace in run)
        if edit.file.endswith(".py"):  # A library that reads a source file runs none of it.
            return any(edit.file in own or edit.marks.base_file in own for own in ran)
        return edit.file in self._loaded

    def _took_part(self, edit: Edit) -> bool:
        marks = edit.marks
        if not edit.file.endswith(".py") or not (marks.lines or marks.defaults or marks.removals):
            return self._was_loaded(edit) and not is_pin(edit)
        tables = (
            (_HEAD, edit.file, marks.lines | marks.defaults),
            (_BASE, marks.base_file, marks.removals),
        )
        return any(len([*self._never(*table)]) < len(table[2]) for table in tables)

    def idle_change(self) -> tuple[str, ...]:
        """The files with edits of code or of pins, if no edit at all took part in a run."""
        edits = list(self._of_the_trainer())
        if any(map(self._took_part, edits)):
            return ()
        must_run = (e for e in edits if e.file.endswith(".py") or is_compiled(e.file) or is_pin(e))
        return tuple(sorted({edit.file for edit in must_run}))

    def stale_sources(self, repository: Path) -> tuple[str, ...]:
        """The changed sources that no run compiled, if one loaded a library of the project."""
        files = (repository / path for path in self._loaded if "-packages/" not in path)
        if not any(".so" in file.suffixes and file.is_relative_to(repository) for file in files):
            return ()
        sources = (e for e in self._of_the_trainer() if is_compiled(e.file))
        return tuple(sorted({edit.file for edit in sources if not self._was_loaded(edit)}))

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
