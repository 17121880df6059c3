"""All that one run wrote, and which of another run's files stands for which of its own."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from rlharness_core.checking.compare.outputs.content import Content, unused
from rlharness_core.checking.compare.outputs.formats import read_content
from rlharness_core.checking.model.trace import OUTPUTS, Trace
from rlharness_core.execution.run_folders import ELSEWHERE
from rlharness_core.probe.wire.records import PRINTED_FILE

_FOLDER_MARKS = ("{out}", "<checkout>", "<run>")
"""What stands for each of a trace's own folders."""


@dataclass(frozen=True)
class Written:
    trace: Trace
    repository: Path
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    """What to put for further texts that the check itself made differ, such as an interpreter."""
    copies: Mapping[bytes, str] = field(default_factory=dict)
    """The side's changed source files by their content. A trainer may save its own code."""
    links_are_files: bool = False

    def plain(self, text: str) -> str:
        """The text with a mark in place of each of the run's own folders."""
        marks = zip(self.trace.own_folders, _FOLDER_MARKS, strict=False)
        for own, mark in (*marks, *self.stand_ins.items()):
            text = text.replace(own, mark)
        return text

    @cached_property
    def files(self) -> dict[str, Path]:
        """By name, oldest first."""
        kept = self.trace.folder / OUTPUTS
        paths = (path for path in kept.rglob("*") if path.is_symlink() or path.is_file())
        files: dict[str, Path] = {}
        for path in sorted(paths, key=lambda path: (self._written_ns(path), path)):
            name = self.plain(display_name(path.relative_to(kept), self.repository))
            files[unused(name, files)] = path
        return files

    def _written_ns(self, path: Path) -> int:
        return path.stat(follow_symlinks=self.links_are_files).st_mtime_ns

    def is_link(self, path: Path) -> bool:
        return path.is_symlink() and not self.links_are_files

    def read(self, path: Path) -> Content:
        if self.is_link(path):
            return Content({"": f"a link to {path.readlink()}"})
        return read_content(path, was_cut=self.trace.cut_short, copies=self.copies)

    def logged(self) -> dict[str, Content]:
        """What it handed to each library's logger."""
        contents = defaultdict[str, Content](Content)
        for _, record in self.trace.logged:
            for name, value in record.values.items():
                contents[record.source].add_point(name, record.step, value)
        return contents

    @cached_property
    def printed(self) -> list[list[str]]:
        """The lines of each process that printed any."""
        paths = sorted(self.trace.folder.glob(f"{PRINTED_FILE}-*"))
        texts = (self.plain(path.read_text("utf-8", "backslashreplace")) for path in paths)
        return [text.splitlines() for text in texts if text]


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


def _without_numbers(name: str) -> str:
    return re.sub(r"\d+", "", name)


_LIKENESSES: tuple[Callable[[PurePosixPath], Hashable], ...] = (
    lambda path: path,
    lambda path: (path.parent.name, path.name),
    lambda path: path.name,
    lambda path: (path.parent.name, _without_numbers(path.name)),
    lambda path: _without_numbers(path.name),
    lambda path: _without_numbers(path.suffix),
)


def pair_files(base: Sequence[str], head: Sequence[str]) -> dict[str, str]:
    """The most alike first, and those in the order of writing: a name may hold a time or an id."""
    pairs: dict[str, str] = {}
    for likeness in _LIKENESSES:
        free, taken = defaultdict[Hashable, deque[str]](deque), set(pairs.values())
        for name in (name for name in head if name not in taken):
            free[likeness(PurePosixPath(name))].append(name)
        for name in [name for name in base if name not in pairs]:
            if alike := free[likeness(PurePosixPath(name))]:
                pairs[name] = alike.popleft()
    return pairs
