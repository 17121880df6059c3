"""All the edits between two versions, and the head with some of them undone."""

import ast
import contextlib
import functools
import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from rlharness_core.changes.code_edits import CodeChange
from rlharness_core.changes.edits import Edit, Witnesses
from rlharness_core.changes.harmless import essence
from rlharness_core.changes.text_edits import text_edits, undone_texts, whole_file_edit
from rlharness_core.probe.wire.marks import Mark
from rlharness_core.records.text import listed
from rlharness_core.sources.files import copy_tree
from rlharness_core.sources.versions import CodeVersion

_LARGEST_DIFF_CHARACTERS = 200_000


class Changes:
    """A file that was moved counts with what was edited on the way, if anything."""

    def __init__(self, base: CodeVersion, head: CodeVersion, trees: tuple[Path, Path]) -> None:
        """`trees` are their checkouts."""
        self._trees, files = trees, head.store.changed_files(base, head)
        self.paths = frozenset(p for file in files for p in (file.base_path, file.head_path) if p)
        """Every file that was added, removed or edited."""
        self.diff = _shown_diff(base, head, self.paths)
        self._moved = {old: new for old, new, _ in files if old and new}
        self._sources: tuple[dict[str, bytes], dict[str, bytes]] = ({}, {})
        self._in_texts: list[Edit] = []
        for old_path, new_path, _ in files:
            for paths in _same_kind(old_path, new_path):
                self._add(paths, any(v.is_private(p) for v in (base, head) for p in paths if p))
        self.code = CodeChange(*self._sources, self._moved, self._is_shared)
        self.edits = [*self._in_texts, *self.code.edits]
        """Those that can be undone one by one."""
        self.with_helpers = [*self.edits, *self.code.helpers]
        self.number_edits = [e for e in self._in_texts if e.only_numbers] + self.code.number_edits

    def _add(self, paths: tuple[str | None, str | None], is_private: bool) -> None:
        path = paths[1] or paths[0] or ""
        old, new = (_read(tree, name) for tree, name in zip(self._trees, paths, strict=True))
        if is_private:
            self._in_texts.append(whole_file_edit(path, old, new))
        elif path.endswith(".py") and _tree(old or b"") and _tree(new or b""):
            for side, name, source in zip(self._sources, paths, (old, new), strict=True):
                if name and source is not None:
                    side[name] = source
        elif old != new:  # Also Python for a newer interpreter than ours.
            self._in_texts += text_edits(path, old, new)
        elif paths[0] == paths[1]:  # A link or a mode.
            self._in_texts.append(whole_file_edit(path, old, new))

    @functools.cached_property
    def _all_sources(self) -> list[bytes]:
        return [path.read_bytes() for path in self._trees[1].rglob("*.py") if path.is_file()]

    def _is_shared(self, name: str) -> bool:
        """Whether a name occurs in several Python files."""
        word = re.compile(rb"\b%b\b" % name.encode())
        return sum(name.encode() in s and bool(word.search(s)) for s in self._all_sources) > 1

    def lines_to_trace(self, in_base: bool) -> dict[str, list[Mark]]:
        """Only the base can tell whether removed code ever ran."""
        traced: dict[str, set[Mark]] = {}
        for edit in self.with_helpers:
            marks = edit.marks
            tables: Iterable[dict[int, Witnesses]] = (
                [marks.removals] if in_base else [marks.lines, marks.defaults, marks.conditions]
            )
            for witnesses in (seen for table in tables for seen in table.values()):
                traced.setdefault(marks.base_file if in_base else edit.file, set()).update(
                    witnesses
                )
        return {path: sorted(marks, key=str) for path, marks in traced.items() if marks}

    def undoing_gives_the_base(self, edits: Sequence[Edit]) -> bool:
        """Whether all files then are the base's, comments and layout apart. No guess enters."""
        base, head = self._sources
        head = head | self.code.undone([patch for edit in edits for patch in edit.patches])
        return (
            set(edits).issuperset(self._in_texts)
            and all(old == new for old, new in self._moved.items())
            and base.keys() == head.keys()
            and all(_syntax(base[path]) == _syntax(head[path]) for path in base)
        )

    def files_in_doubt(self, scripts: Collection[str]) -> frozenset[str]:
        """The changed files that syntax does not show to be harmless."""
        base, head = self._sources
        harmless = {
            path
            for path in base.keys() & head.keys()
            if _essence(base[path], path in scripts) == _essence(head[path], path in scripts)
        }
        return self.paths - harmless

    def files_with_numbers(self, least: int) -> frozenset[str]:
        """Those with an edited number, or with a whole one of that size that only one side has."""
        files = {edit.file for edit in self.number_edits}
        for path in self._sources[0].keys() | self._sources[1].keys():
            old, new = (
                sorted(n for n in whole_numbers(side.get(path, b"")) if n >= least)
                for side in self._sources
            )
            files |= {path} if old != new else set()
        return frozenset(files)

    def undo(self, edits: Sequence[Edit], folder: Path) -> None:
        """Make a checkout of the head with these edits undone."""
        copy_tree(self._trees[1], folder)
        contents: dict[str, bytes | None] = {}
        contents |= self.code.undone([patch for edit in edits for patch in edit.patches])
        contents |= undone_texts(folder, [patch for edit in edits for patch in edit.text_patches])
        for name, content in contents.items():
            path = folder / name
            if content is None or path.is_symlink():
                path.unlink(missing_ok=True)
            if content is not None:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)

    def small_sets(self) -> list[list[str]]:
        """The few strings that stand together somewhere in the changed Python, on either side."""
        found = set()
        for source in (source for side in self._sources for source in side.values()):
            for node in ast.walk(_tree(source) or ast.Pass()):
                items = getattr(node, "elts", None) or getattr(node, "keys", ())
                words = [getattr(item, "value", None) for item in items]
                if 1 < len(words) <= 4 and all(isinstance(word, str) for word in words):
                    found.add(tuple(map(str, words)))
        return [list(words) for words in sorted(found)]


def whole_numbers(source: bytes) -> list[int]:
    """Those that are written in some Python, also as 1e6, in their order."""
    nodes = (n for n in ast.walk(_tree(source) or ast.Pass()) if isinstance(n, ast.Constant))
    values = [node.value for node in sorted(nodes, key=lambda n: (n.lineno, n.col_offset))]
    return [int(v) for v in values if type(v) is int or (type(v) is float and v.is_integer())]


def _essence(source: bytes, is_script: bool) -> str | None:
    return essence(tree, is_script=is_script) if (tree := _tree(source)) else None


def _same_kind(old: str | None, new: str | None) -> list[tuple[str | None, str | None]]:
    """A file that gets another suffix is removed, and another is added."""
    is_apart = old and new and Path(old).suffix != Path(new).suffix
    return [(old, None), (None, new)] if is_apart else [(old, new)]


def _read(tree: Path, name: str | None) -> bytes | None:
    path = tree / (name or "")
    return path.read_bytes() if path.is_file() else None


def _tree(source: bytes) -> ast.Module | None:
    with warnings.catch_warnings(), contextlib.suppress(SyntaxError, ValueError):
        warnings.simplefilter("ignore")
        return ast.parse(source)
    return None


def _syntax(source: bytes) -> str | None:
    return ast.dump(tree) if (tree := _tree(source)) else None


def _shown_diff(base: CodeVersion, head: CodeVersion, paths: frozenset[str]) -> str:
    private = sorted(filter(head.is_private, paths))
    diff = head.store.diff(base, head.store.with_files_of(head, base, {*private}))
    if len(diff) > _LARGEST_DIFF_CHARACTERS:
        diff = f"{diff[:_LARGEST_DIFF_CHARACTERS]}\n[the rest of the diff is left out]\n"
    if private:
        diff += f"[changed, and not shown since hidden or untracked: {listed(private, 20)}]\n"
    return diff
