"""What differs between the two sides, line by line."""

import ast
import difflib
import functools
import re
import tokenize
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rlharness_core.checking.lines.code_lines import CodeLines, lines_of
from rlharness_core.checking.sides import Side
from rlharness_core.probe.wire.marks import Mark, body_skipped
from rlharness_core.records.text import listed

COMPILED_SUFFIXES = {".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".pxd", ".pyx", ".rs"}
_LARGEST_TEXT_BYTES = 1 << 20
_LARGEST_DIFF_CHARACTERS = 200_000

Witnesses = frozenset[Mark]
"""Lines of which one has to run, or events of which one has to happen."""


@dataclass
class FileChange:
    """Lines are numbered as in the head."""

    path: str
    base_path: str | None
    lines: dict[int, Witnesses] = field(default_factory=dict)
    removals: dict[int, Witnesses] = field(default_factory=dict)
    """Where a guard was removed, or code with nothing put in its place: the base's witnesses."""
    conditions: dict[int, Witnesses] = field(default_factory=dict)
    """For a changed `if`, the lines of its body."""


@dataclass(frozen=True)
class Changes:
    paths: frozenset[str]
    """Every file that was added, removed or edited."""
    code: tuple[FileChange, ...]
    diff: str

    def head_lines(self) -> dict[str, list[Mark]]:
        """The lines to trace in the head."""
        traced = {
            change.path: _in_order(*change.lines.values(), *change.conditions.values())
            for change in self.code
        }
        return {path: lines for path, lines in traced.items() if lines}

    def base_lines(self) -> dict[str, list[Mark]]:
        """The lines to trace in the base: only it can tell whether removed code ever ran."""
        return {
            change.base_path: _in_order(*change.removals.values())
            for change in self.code
            if change.base_path and change.removals
        }


def _in_order(*witnesses: Witnesses) -> list[Mark]:
    return sorted(frozenset().union(*witnesses), key=str)


def find_changes(base: Side, head: Side) -> Changes:
    """A file that was moved counts with the lines that were edited on the way, if any."""
    versions = head.version.store
    changed = versions.changed_files(base.version, head.version)
    paths = {path for file in changed for path in (file.base_path, file.head_path) if path}
    private = sorted(filter(head.version.is_private, paths))
    diff = versions.diff(
        base.version, versions.with_files_of(head.version, base.version, {*private})
    )
    if len(diff) > _LARGEST_DIFF_CHARACTERS:
        diff = f"{diff[:_LARGEST_DIFF_CHARACTERS]}\n[the rest of the diff is left out]\n"
    if private:
        diff += f"[changed, and not shown since hidden or untracked: {listed(private, 20)}]\n"
    code = []
    is_shared = _shared_names(head.tree)
    for base_path, head_path, same_content in changed:
        if head_path is None:
            continue
        if base_path and Path(base_path).suffix != Path(head_path).suffix:
            code.append(_file_change(base.tree, head.tree, None, head_path, is_shared))
        elif not same_content:
            code.append(_file_change(base.tree, head.tree, base_path, head_path, is_shared))
    return Changes(frozenset(paths), tuple(filter(None, code)), diff)


def _shared_names(tree: Path) -> Callable[[str], bool]:
    """Tells whether a name occurs in several Python files. They are read when first asked."""

    @functools.cache
    def sources() -> list[bytes]:
        return [path.read_bytes() for path in tree.rglob("*.py") if path.is_file()]

    def is_shared(name: str) -> bool:
        word = re.compile(rb"\b%b\b" % name.encode())
        return sum(name.encode() in text and bool(word.search(text)) for text in sources()) > 1

    return is_shared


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


def _file_change(
    base: Path, head: Path, old_path: str | None, path: str, is_shared: Callable[[str], bool]
) -> FileChange | None:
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
            for line, witnesses in _removed_guards(old, new, removed, added):
                change.removals[place if line is None else line] = witnesses
        change.lines |= _changed_defaults(old, new, is_shared)
    return change if change.lines or change.removals else None


def _removed_guards(
    old: CodeLines, new: CodeLines, removed: list[int], added: list[int]
) -> Iterator[tuple[int | None, Witnesses]]:
    """For each `if` that is gone, what shows that the base took the way which the head lacks.

    It comes with the head's line that now runs unguarded, or None if the guarded code is gone too.
    """
    guards = [old.ifs[line] for line in removed if line in old.ifs and line in old.guarded]
    conditions = [ast.dump(new.ifs[line].test) for line in added if line in new.ifs]
    if len(guards) <= len(conditions):
        return  # The conditions were only edited.
    kept = {new.text[line].strip(): line for line in reversed(added) if line not in new.ifs}
    for guard in guards:
        if ast.dump(guard.test) in conditions:
            continue
        body = lines_of(*guard.body)
        alike = difflib.get_close_matches(old.text.get(body.start, "").strip(), kept, 1, 0.8)
        if alike:
            yield kept[alike[0]], frozenset([body_skipped(guard.lineno, body)])
        elif taken := old.executable_among(body):
            yield None, taken


def _changed_defaults(
    old: CodeLines, new: CodeLines, is_shared: Callable[[str], bool]
) -> dict[int, Witnesses]:
    """The line of a default runs on import, so what counts is whether its value was used."""
    before = old.defaults()
    uses: dict[int, Witnesses] = {}
    for key, default in new.defaults().items():
        is_edited = key in before and before[key].value != default.value
        if is_edited and not (key[-1] == "=" and is_shared(key[-2])):
            line = default.lines.start
            uses[line] = uses.get(line, frozenset()) | default.uses
    return uses
