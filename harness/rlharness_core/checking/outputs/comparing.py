"""Compare all that two runs logged and saved."""

import filecmp
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from rlharness_core.checking.evidence import Order
from rlharness_core.checking.outputs.entries import Entry
from rlharness_core.checking.outputs.files import Content, is_event_file, read_content
from rlharness_core.checking.outputs.incidentals import is_incidental, without_incidentals
from rlharness_core.checking.outputs.measuring import Gap, entry_gap, series_gap
from rlharness_core.checking.trace import OUTPUTS, Trace
from rlharness_core.execution.run_folders import ELSEWHERE
from rlharness_core.probe.wire.signals import Kind

FILE_NAME = "<name>"
"""Stands for an entry where the file itself has another name, or is missing."""
_LOG_SUFFIXES = (".csv", ".tsv", ".jsonl")


@dataclass(frozen=True)
class OutputDifference:
    kind: Kind
    source: str
    """A file, or a library's logger."""
    name: str
    """Of the metric or the entry."""
    gap: Gap
    points: int = 0
    """How many the metric has in the base."""
    time_ns: int | None = None
    """When the head handed it to a logger."""

    @property
    def key(self) -> tuple[str, str]:
        return self.source, self.name

    def __str__(self) -> str:
        if self.name == FILE_NAME:
            return f"{self.source} {self.gap.text}"
        if self.kind == "saved" or not self.points:
            return f"{self.name}{self.name and ' in '}{self.source} {self.gap.text}"
        return f"the metric {self.name} in {self.source} {self.gap.text}"


@dataclass(eq=False)
class OutputComparison:
    differences: list[OutputDifference] = field(default_factory=list)
    """Also those within the tolerance."""
    metrics: set[str] = field(default_factory=set)
    saved_files: list[str] = field(default_factory=list)
    added_metrics: set[str] = field(default_factory=set)
    added_saved: list[str] = field(default_factory=list)
    unjudged: list[str] = field(default_factory=list)
    """Files that differ, and that hold prose or cannot be read."""
    most_points: int = 0


@dataclass(frozen=True)
class OutputsOrder(Order[OutputComparison]):
    base: Trace
    head: Trace
    tolerance: float
    after_rounding: bool
    """Whether the two runs' training differs by rounding."""


def compare_outputs(order: OutputsOrder, repository: Path, commits: list[str]) -> OutputComparison:
    return _Comparer(order, repository, commits).compare()


class _Comparer:
    def __init__(self, order: OutputsOrder, repository: Path, commits: list[str]) -> None:
        self._order, self._repository, self._commits = order, repository, commits
        self._folders = [*order.base.own_folders, *order.head.own_folders]
        self._found = OutputComparison()

    def compare(self) -> OutputComparison:
        base, head = self._order.base, self._order.head
        loggers = _logger_contents(base), _logger_contents(head)
        for source in {**loggers[0], **loggers[1]}:
            self._compare_metrics(source, loggers[0][source], loggers[1][source])
        before, after = self._files(base), self._files(head)
        for name, head_name in _pair_files(list(before), list(after)):
            self._compare_file(name, head_name, before[name], after.pop(head_name or "", []))
        for name, paths in after.items():
            if _is_log(paths):
                self._found.added_metrics.update(read_content(paths).metrics)
            else:
                self._found.added_saved.append(name)
        return self._found

    def _clean(self, value: Entry) -> Entry:
        is_text = isinstance(value, str)
        return without_incidentals(str(value), self._folders, self._commits) if is_text else value

    def _files(self, trace: Trace) -> dict[str, list[Path]]:
        """By name, oldest first. The event files of one folder are one log."""
        kept = trace.folder / OUTPUTS
        paths = sorted((p.stat().st_mtime_ns, p) for p in kept.rglob("*") if p.is_file())
        files: dict[str, list[Path]] = {}
        for _, path in paths:
            relative = path.relative_to(kept)
            relative = relative.with_name("TensorBoard") if is_event_file(path) else relative
            name = str(self._clean(display_name(relative, self._repository)))
            while name in files and not is_event_file(path):
                name += "'"
            files.setdefault(name, []).append(path)
        return files

    def _compare_file(
        self, name: str, head_name: str | None, base: list[Path], head: list[Path]
    ) -> None:
        same = len(base) == len(head) == 1 and filecmp.cmp(base[0], head[0], shallow=False)
        if same and name == head_name and not _is_log(base):
            self._found.saved_files.append(name)
            return
        old, new = read_content(base), read_content(head)
        if head_name != name and (old.entries or old.metrics):
            text = (
                f"is called {head_name} in the head" if head_name else "is written only by the base"
            )
            self._add("saved" if old.entries else "metrics", name, FILE_NAME, Gap(math.inf, text))
        if head_name is None:
            self._found.unjudged += [name] * bool(old.texts)
            return
        self._compare_metrics(name, old, new)
        if {k: self._clean(t) for k, t in old.texts.items()} != {
            k: self._clean(t) for k, t in new.texts.items()
        }:
            self._found.unjudged.append(name if not old.entries else f"the text in {name}")
        if old.is_opaque and self._order.after_rounding:
            self._found.unjudged.append(name)
        elif old.entries:
            self._found.saved_files.append(name)
            self._compare_entries(name, old.entries, new.entries)

    def _compare_entries(self, file: str, base: dict[str, Entry], head: dict[str, Entry]) -> None:
        for name, old in base.items():
            if is_incidental(name, old):
                continue
            if name not in head:
                # What was empty and now holds something is an addition.
                if old is not None or not any(key.startswith(f"{name}/") for key in head):
                    self._add("saved", file, name, Gap(math.inf, "is saved only by the base"))
            elif gap := entry_gap(self._clean(old), self._clean(head[name]), self._order.tolerance):
                self._add("saved", file, name, gap)
        if added := [name for name in head if name not in base]:
            self._found.added_saved.append(f"{added[0]} in {file}")

    def _compare_metrics(self, source: str, base: Content, head: Content) -> None:
        order, found = self._order, self._found
        found.added_metrics.update(head.metrics.keys() - base.metrics.keys())
        reached = [_last_step(content) for content in (base, head)]
        was_stopped = order.base.cut_short or order.head.cut_short
        for name, points in base.metrics.items():
            if is_incidental(name, points[0][1]):
                continue
            own = head.metrics.get(name, [])
            last_step = math.inf
            if was_stopped:  # A side may have been stopped half way through its last step's points.
                last_step = max(min(reached) - 0.5, min(points[-1][0], own[-1][0] if own else -1))
            old, new = (
                [(step, self._clean(value)) for step, value in side] for side in (points, own)
            )
            gap = series_gap(
                name,
                old,
                new,
                last_step,
                order.tolerance,
                after_rounding=order.after_rounding,
            )
            found.metrics.add(name)
            found.most_points = max(found.most_points, len(points))
            if gap:
                logged = (
                    at for at, r in order.head.logged if (r.source, r.step) == (source, gap.step)
                )
                difference = OutputDifference(
                    "metrics", source, name, gap, len(points), next(logged, None)
                )
                found.differences.append(difference)

    def _add(self, kind: Kind, source: str, name: str, gap: Gap) -> None:
        self._found.differences.append(OutputDifference(kind, source, name, gap))


def display_name(relative: Path, repository: Path) -> str:
    """How the user knows a file among a run's kept outputs."""
    place, *parts = relative.parts
    if place != ELSEWHERE:
        return str(PurePosixPath({"out": "{out}", "tree": ""}.get(place, f"../{place}"), *parts))
    real = Path("/", *parts)
    for folder, short in ((repository, ""), (Path.home().resolve(), "~")):
        if real.is_relative_to(folder):
            return str(short / real.relative_to(folder))
    return f"file:{real}"


def _is_log(paths: list[Path]) -> bool:
    return is_event_file(paths[0]) or paths[0].suffix in _LOG_SUFFIXES


def _last_step(content: Content) -> float:
    return max((points[-1][0] for points in content.metrics.values() if points), default=-1)


def _logger_contents(trace: Trace) -> dict[str, Content]:
    contents: dict[str, Content] = defaultdict(Content)
    for _, record in trace.logged:
        for name, value in record.values.items():
            points = contents[record.source].metrics[name]
            points.append((len(points) if record.step is None else record.step, value))
    return contents


def _pair_files(base: list[str], head: list[str]) -> Iterator[tuple[str, str | None]]:
    """By name. One that is left over is paired with a like one, as a run's name may be random."""
    free = [name for name in head if name not in base]
    for name in base:
        path = PurePosixPath(name)
        alike = [other for other in free if PurePosixPath(other).suffix == path.suffix]
        partner = (
            name
            if name in head
            else min(alike, key=lambda other: PurePosixPath(other).name != path.name, default=None)
        )
        if partner in free:
            free.remove(str(partner))
        yield name, partner
