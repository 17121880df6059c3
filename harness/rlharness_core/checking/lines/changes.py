"""What differs between the two sides, line by line."""

import difflib
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rlharness_core.checking.lines.code_lines import CodeLines
from rlharness_core.checking.sides import Side

COMPILED_SUFFIXES = {".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".pxd", ".pyx", ".rs"}
_LARGEST_TEXT_BYTES = 1 << 20
_LARGEST_DIFF_CHARACTERS = 200_000

Witnesses = frozenset[int]
"""Lines of which one has to run."""


@dataclass
class FileChange:
    """Lines are numbered as in the head."""

    path: str
    base_path: str | None
    lines: dict[int, Witnesses] = field(default_factory=dict)
    removals: dict[int, Witnesses] = field(default_factory=dict)
    """Where code was removed and nothing put in its place: the base's lines that witness it."""
    conditions: dict[int, Witnesses] = field(default_factory=dict)
    """For a changed `if`, the lines of its body."""


@dataclass(frozen=True)
class Changes:
    paths: frozenset[str]
    """Every file that was added, removed or edited."""
    code: tuple[FileChange, ...]
    diff: str

    def head_lines(self) -> dict[str, list[int]]:
        """The lines to trace in the head."""
        traced = {
            change.path: sorted(set().union(*change.lines.values(), *change.conditions.values()))
            for change in self.code
        }
        return {path: lines for path, lines in traced.items() if lines}

    def base_lines(self) -> dict[str, list[int]]:
        """The lines to trace in the base: only it can tell whether removed code ever ran."""
        return {
            change.base_path: sorted(set().union(*change.removals.values()))
            for change in self.code
            if change.base_path and change.removals
        }


def find_changes(base: Side, head: Side) -> Changes:
    """A file that was moved counts with the lines that were edited on the way, if any."""
    versions = head.version.store
    changed = versions.changed_files(base.version, head.version)
    diff = versions.diff(base.version, head.version)
    if len(diff) > _LARGEST_DIFF_CHARACTERS:
        diff = f"{diff[:_LARGEST_DIFF_CHARACTERS]}\n[the rest of the diff is left out]\n"
    code = []
    for base_path, head_path, same_content in changed:
        if head_path is None:
            continue
        if base_path and Path(base_path).suffix != Path(head_path).suffix:
            code.append(_file_change(base.tree, head.tree, None, head_path))
        elif not same_content:
            code.append(_file_change(base.tree, head.tree, base_path, head_path))
    paths = {path for file in changed for path in (file.base_path, file.head_path) if path}
    return Changes(frozenset(paths), tuple(filter(None, code)), diff)


def _text_lines(path: Path) -> list[str]:
    if not path.is_file() or path.stat().st_size > _LARGEST_TEXT_BYTES:
        return []
    content = path.read_bytes()
    return [] if b"\0" in content else content.decode(errors="replace").splitlines()


def _parse(path: Path) -> CodeLines:
    try:
        return CodeLines(path.read_bytes())
    except (OSError, SyntaxError, ValueError, tokenize.TokenError):
        return CodeLines(b"")  # If the run needs this file, it says what is wrong with it.


def _hunks(old: dict[int, str], new: dict[int, str]) -> Iterator[tuple[list[int], list[int], int]]:
    """The removed lines, the added lines, and the head's line at which that happens."""
    olds, news = sorted(old), sorted(new)
    texts = [old[number] for number in olds], [new[number] for number in news]
    for tag, i, j, k, m in difflib.SequenceMatcher(None, *texts, autojunk=False).get_opcodes():
        if tag != "equal":
            gap = olds[i] - (olds[i - 1] if i else 0) if i < j else 1
            place = min([(news[k - 1] if k else 0) + gap, *news[k : k + 1]])
            yield olds[i:j], news[k:m], place


def _file_change(base: Path, head: Path, old_path: str | None, path: str) -> FileChange | None:
    change = FileChange(path, old_path)
    if Path(path).suffix in COMPILED_SUFFIXES:  # Nothing is rebuilt, so none of it can run.
        texts = (_text_lines(base / old_path) if old_path else [], _text_lines(head / path))
        for _, added, place in _hunks(*(dict(enumerate(text, 1)) for text in texts)):
            change.lines |= dict.fromkeys(added or [place], frozenset())
    elif path.endswith(".py"):
        old, new = _parse(base / old_path) if old_path else CodeLines(b""), _parse(head / path)
        for removed, added, place in _hunks(old.text, new.text):
            change.lines |= {line: new.witnesses(line) for line in added}
            change.conditions |= {
                line: new.executable_among(new.guarded[line])
                for line in added
                if line in new.guarded
            }
            # A removed `if` ran whether or not it was ever true: what counts is its body.
            bodies = [line for line in removed if line not in old.guarded] or removed
            if bodies and not added:
                change.removals[place] = frozenset().union(*map(old.witnesses, bodies))
    return change if change.lines or change.removals else None
