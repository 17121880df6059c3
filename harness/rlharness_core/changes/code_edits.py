"""Prune a change of Python files to the edits that can matter, each of which runs when undone."""

import ast
import copy
import functools
import textwrap
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from rlharness_core.changes.edits import Cause, Edit, Marks
from rlharness_core.changes.hunks import Hunk, expression_hunks, hunks_of, imports
from rlharness_core.changes.scopes import (
    MOST_CANDIDATES,
    Scope,
    elected,
    pair_scopes,
    rename_base,
    rename_variables,
    scopes_of,
    variables,
    votes,
)
from rlharness_core.changes.suspicion import suspicion_of
from rlharness_core.changes.syntax import (
    Definition,
    Import,
    Patch,
    assigned_attributes,
    bound_names,
    differ_in_numbers_alone,
    differing,
    differing_lines,
    identifiers,
    is_inert,
    meaning,
    patched,
    similarity,
    texts,
    tokens,
    walk,
)
from rlharness_core.changes.witnesses import CodeLines, add_marks

_SIMILARITY_OF_AN_EXTRACTED_STATEMENT = 0.6
_SIMPLE = ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr | ast.Return


class CodeChange:
    """Both sides' versions of some Python files, by path. `moved` maps a base's path to the head's.

    Comments, annotations, formatting, consistent renames and moved definitions are no edits. New
    helpers and removed ones are edits that cannot be undone by themselves.
    """

    def __init__(
        self,
        base: Mapping[str, bytes],
        head: Mapping[str, bytes],
        moved: Mapping[str, str],
        is_shared: Callable[[str], bool] = lambda name: False,
    ) -> None:
        self._sources, self._is_shared = (base, head), is_shared
        self._text = functools.cache(lambda side, file: self._sources[side][file].splitlines())
        self._lines = functools.cache(lambda side, file: CodeLines(self._sources[side][file]))
        self._imports = functools.cache(imports)
        self._base, self._head = (
            [scope for file, source in side.items() for scope in scopes_of(file, source)]
            for side in (base, head)
        )
        pair_scopes(self._base, self._head, moved)
        rename_base(self._base, self._head)
        before, after = (
            identifiers(tokens(scope.node for scope in side if scope.parent is None))
            for side in (self._base, self._head)
        )
        self._gone, self._come = before - after, after - before
        self._removed: dict[str, list[Hunk]] = {}
        """By name, the definitions that a restored statement may need again."""
        self._added: dict[str, list[Hunk]] = {}
        """By name, the new code that an undone statement no longer reaches."""
        self._extracted: set[ast.AST] = set()
        hunks = [h for old in self._base if old.partner for h in hunks_of(old, old.partner)]
        hunks = [hunk for hunk in hunks if not self._follows_a_move(hunk)]
        self._helpers: list[Hunk] = []
        hunks = self._set_helpers_aside([*hunks, *self._unpaired_definitions()])
        hunks += self._edits_of_extracted_statements(hunks)
        self._hunks = {self._edit(group): group for group in _groups(hunks)}
        self.edits = list(self._hunks)
        self.helpers = [
            Edit(Cause(h.scope.file, (), ""), marks=self._marks([h])) for h in self._helpers
        ]
        self.number_edits = [
            self._edit([hunk])
            for hunk in hunks
            if differ_in_numbers_alone(tokens(hunk.old), tokens(hunk.new))
        ]

    def parts_of(self, edit: Edit) -> list[Edit]:
        """Smaller edits inside a large one, which touch no variable that only one side has."""
        group = self._hunks.get(edit, [])
        one_sided = _one_sided_variables(group[0].scope) if group else set()
        parts = (part for hunk in group for part in [*expression_hunks(hunk)] or [hunk])
        return [
            self._edit([part])
            for part in parts
            if [part] != group and not variables(tokens([*part.old, *part.new])) & one_sided
        ]

    def undone(self, patches: Sequence[Patch]) -> dict[str, bytes]:
        """By path, the files that these patches alter, and deleted ones that they import."""
        files = {}
        for scope in self._head:
            own = [patch for patch in patches if patch.file == scope.file]
            if own and isinstance(scope.node, ast.Module):
                first = self._sources[1][scope.file].partition(b"\n")[0]
                shebang = first + b"\n" if first.startswith(b"#!") else b""
                files[scope.file] = shebang + patched(scope.node, own).encode()
        for scope in self._base:
            if not scope.parent and not scope.partner and _imports_file(patches, scope.file):
                files.setdefault(scope.file, self._sources[0][scope.file])
        return files

    def _follows_a_move(self, hunk: Hunk) -> bool:
        """Whether it only imports a definition from the file that now holds it."""
        match hunk.old, hunk.new:
            case [ast.ImportFrom(names=[old])], [ast.ImportFrom(names=[new])]:
                moved = (s.name for s in self._head if s.partner and s.partner.file != s.file)
                return old.name == new.name and new.name in moved
        return False

    def _unpaired_definitions(self) -> Iterator[Hunk]:
        for old in self._base:
            if old.parent and not old.partner and (owner := old.parent.partner):
                at = len(owner.node.body) if owner.parent else _after_imports(owner)
                patch = Patch(owner.file, owner.node, "body", [old.node], (at, at))
                line = getattr(owner.node, "lineno", 1)
                yield Hunk(owner, old.file, [old.node], [], line, [patch])
        for new in self._head:
            if new.parent and not new.partner and isinstance(new.node, Definition):
                at = new.parent.node.body.index(new.node)
                patch = Patch(new.file, new.parent.node, "body", [], (at, at + 1))
                hunk = Hunk(new.parent, new.file, [], [new.node], new.node.lineno, [patch])
                if new.parent.partner and new.parent.parent:  # It may override a method.
                    yield hunk
                elif new.parent.parent is None:
                    self._added.setdefault(new.name, []).append(hunk)
                    self._helpers.append(hunk)
            elif not new.partner:
                self._helpers.append(Hunk(new, new.file, [], [*new.statements()], 1))

    def _set_helpers_aside(self, hunks: Sequence[Hunk]) -> list[Hunk]:
        """Leave out what only defines a name that one side has and that other code uses."""
        used = {hunk: identifiers(tokens([*hunk.old, *hunk.new])) for hunk in hunks}
        uses = Counter(name for names in used.values() for name in names)
        kept: list[Hunk] = []
        for hunk in hunks:
            one_sided, aside = (
                (self._come, self._added) if hunk.new else (self._gone, self._removed)
            )
            names = set() if hunk.old and hunk.new else _shared_definitions(hunk) & one_sided
            names = {n for n in names if uses[n] > (n in used[hunk])}
            for name in names:
                aside.setdefault(name, []).append(hunk)
            (self._helpers if names else kept).append(hunk)
        return kept

    def _edits_of_extracted_statements(self, hunks: Sequence[Hunk]) -> list[Hunk]:
        """Statements that moved into a new function, and were edited on the way."""
        removed = [(n, h.base_file) for h in hunks for n in walk(h.old) if isinstance(n, _SIMPLE)]
        removed_tokens = {node: tokens([node]) for node, _ in removed}
        helpers = [s for s in self._head if s.is_function and not s.partner] if removed else []
        helpers = [scope for scope in helpers if scope.name in self._added]
        found: list[Hunk] = []
        if len(removed) * sum(len(scope.node.body) for scope in helpers) > MOST_CANDIDATES:
            return found
        for scope in helpers:
            known = bound_names([scope.node])
            for owner, name, at, node in _simple_statements(scope.node):
                own = tokens([node])
                old, file = max(removed, key=lambda r: similarity(removed_tokens[r[0]], own))
                restored = _in_place_of(node, old, known)
                if meaning(restored) == meaning(node):
                    self._extracted.add(node)
                elif similarity(tokens([restored]), own) >= _SIMILARITY_OF_AN_EXTRACTED_STATEMENT:
                    patch = Patch(scope.file, owner, name, [restored], (at, at + 1))
                    found.append(Hunk(scope, file, [restored], [node], node.lineno, [patch]))
        return found

    def _edit(self, group: Sequence[Hunk]) -> Edit:
        scope, file = group[0].scope, group[0].scope.file
        old, new = ([n for h in group for n in getattr(h, side)] for side in ("old", "new"))
        lines: set[int] = set()
        removed: set[int] = set()
        for hunk in group:
            before, after = tokens(hunk.old), tokens(hunk.new)
            lines |= differing_lines(before, after)
            removed |= differing_lines(after, before)
        elsewhere = []
        for helper in _reached(self._added, new, but=old):
            inner = (n for n in walk(helper.new) if isinstance(n, _SIMPLE) and not is_inert(n))
            novel = {n.lineno for n in inner if n not in self._extracted}
            if helper.scope.file == file:
                lines |= novel
            elif novel:
                text = self._diff("+", 1, helper.scope.file, novel)
                elsewhere.append(Cause(helper.scope.file, tuple(sorted(novel)), "\n".join(text)))
        diff = self._diff("-", 0, group[0].base_file, removed) + self._diff("+", 1, file, lines)
        return Edit(
            Cause(file, tuple(sorted(lines or {group[0].line})), "\n".join(diff)),
            suspicion_of(old, new),
            self._marks(group),
            (*(patch for hunk in group for patch in hunk.patches), *self._needed(scope, old)),
            pattern=tuple(map(texts, differing(tokens(old), tokens(new)))),
            bypasses=tuple(elsewhere),
        )

    def _marks(self, group: Sequence[Hunk]) -> Marks:
        marks = Marks(group[0].base_file)
        for hunk in (hunk for hunk in group if hunk.old or hunk.new):
            head = self._lines(1, hunk.scope.file)
            base = self._lines(0, hunk.base_file) if hunk.old else head
            add_marks(marks, hunk, base, head, self._is_shared)
        return marks

    def _needed(self, scope: Scope, old: Sequence[ast.AST]) -> Iterator[Patch]:
        """Bring back the definitions and imports that restored code uses and the head lacks."""
        helpers = list(_reached(self._removed, old))
        yield from (patch for helper in helpers for patch in helper.patches)
        for user, code in ((scope, old), *((helper.scope, helper.old) for helper in helpers)):
            module, base = user.module, user.partner and user.partner.module
            lacking = variables(tokens(code)) - self._imports(module).keys()
            for name, (statement, _) in self._imports(base).items() if base else ():
                definitions = (n.name for n in module.node.body if isinstance(n, Definition))
                if name in lacking and name not in definitions:
                    at = _after_imports(module)
                    yield Patch(module.file, module.node, "body", [statement], (at, at))

    def _diff(self, sign: str, side: int, file: str, numbers: Iterable[int]) -> list[str]:
        if not (numbers := sorted(numbers)):
            return []
        source = self._text(side, file)
        text = b"\n".join(source[number - 1] for number in numbers).decode(errors="replace")
        return [f"{sign} {line}" for line in textwrap.dedent(text).split("\n")]


def _imports_file(patches: Sequence[Patch], file: str) -> bool:
    restored = (node for patch in patches if patch.span for node in patch.value)
    words = identifiers(tokens(node for node in restored if isinstance(node, Import)))
    return any(PurePosixPath(file).stem in word.split(".") for word in words)


def _after_imports(module: Scope) -> int:
    body = module.node.body
    others = (at for at, n in enumerate(body) if not isinstance(n, Import) and not is_inert(n))
    return next(others, len(body))


def _shared_definitions(hunk: Hunk) -> set[str]:
    """The names that a hunk defines for other scopes."""
    nodes = [*hunk.old, *hunk.new]
    if definitions := {node.name for node in nodes if isinstance(node, Definition)}:
        return set() if hunk.scope.is_function else definitions
    if not all(isinstance(node, ast.Assign | ast.AnnAssign) for node in nodes):
        return set()
    return assigned_attributes(nodes) | (set() if hunk.scope.is_function else bound_names(nodes))


def _reached(
    helpers: Mapping[str, list[Hunk]], code: Sequence[ast.AST], but: Sequence[ast.AST] = ()
) -> list[Hunk]:
    """The helpers that this code uses, directly or through each other."""
    names = sorted(identifiers(tokens(code)) - identifiers(tokens(but)))
    found: list[Hunk] = []
    for name in names:
        for hunk in helpers.get(name, ()):
            if hunk not in found:
                found.append(hunk)
                names += sorted(identifiers(tokens([*hunk.old, *hunk.new])))
    return found


def _simple_statements(function: ast.AST) -> Iterator[tuple[ast.AST, str, int, ast.stmt]]:
    """Each with the node, the field and the position that hold it."""
    for owner in ast.walk(function):
        for name, value in ast.iter_fields(owner):
            for at, node in enumerate(value if isinstance(value, list) else ()):
                if isinstance(node, _SIMPLE) and not is_inert(node):
                    yield owner, name, at, node


def _in_place_of(new: ast.stmt, old: ast.AST, known: set[str]) -> ast.AST:
    """A statement of the base as it would read in the function that holds `new`."""
    restored = copy.deepcopy(old)
    if isinstance(new, ast.Return) and isinstance(restored, ast.Assign):
        restored = ast.copy_location(ast.Return(restored.value), restored)
    unknown = variables(tokens([restored])) - known
    rename_variables([restored], elected(votes([restored], [new]), unknown, known))
    return restored


def _one_sided_variables(scope: Scope) -> set[str]:
    before, after = (bound_names(side.statements()) for side in (scope.partner or scope, scope))
    return (before ^ after) - bound_names(scope.code()[:1])


def _groups(hunks: Sequence[Hunk]) -> list[list[Hunk]]:
    """Join the hunks of a scope that make no sense apart."""
    one_sided = {scope: _one_sided_variables(scope) for scope in {hunk.scope for hunk in hunks}}
    regrouped = {key for h in hunks if not (h.old and h.new) for key in _targets(h)}
    on_both_sides = _meanings(hunks, "old") & _meanings(hunks, "new")
    group_of: dict[Hashable, list[Hashable]] = {}
    for hunk in hunks:
        nodes, scope = [*hunk.old, *hunk.new], hunk.scope
        keys: set[Hashable] = {(scope, n) for n in variables(tokens(nodes)) & one_sided[scope]}
        keys |= _targets(hunk) & regrouped
        # A statement that was moved is removed in one place and added in another.
        keys |= {(scope, meaning(node)) for node in nodes if hunk.stretch} & on_both_sides
        joined = {id(group): group for group in (group_of.get(k, [k]) for k in (hunk, *keys))}
        largest, *others = sorted(joined.values(), key=len, reverse=True)
        group_of[largest[0]] = largest
        for group in others:
            largest += group
            group_of.update(dict.fromkeys(group, largest))
    groups: dict[int, list[Hunk]] = {}
    for hunk in hunks:
        groups.setdefault(id(group_of[hunk]), []).append(hunk)
    return [sorted(members, key=lambda hunk: hunk.line) for members in groups.values()]


def _meanings(hunks: Sequence[Hunk], side: str) -> set[Hashable]:
    return {(hunk.scope, meaning(node)) for hunk in hunks for node in getattr(hunk, side)}


def _targets(hunk: Hunk) -> set[Hashable]:
    """What a hunk assigns to. `x = a + b` may have become `x = a` and `x += b`."""
    nodes = [node for node in (*hunk.old, *hunk.new) if isinstance(node, _SIMPLE)]
    return {(hunk.stretch, name) for name in bound_names(nodes) | assigned_attributes(nodes)}
