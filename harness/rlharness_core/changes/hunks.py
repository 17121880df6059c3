"""The statements in which two versions of a scope differ, each with the patch that undoes it."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rlharness_core.changes.diff import differing_spans
from rlharness_core.changes.scopes import MOST_CANDIDATES, Scope
from rlharness_core.changes.syntax import (
    BLOCKS,
    IGNORED_FIELDS,
    Function,
    Import,
    Patch,
    bound_by,
    header,
    is_inert,
    meaning,
    similarity,
    tokens,
)
from rlharness_core.probe.wire.marks import Mark, default_used

_SIMILARITY_OF_AN_EDIT = 0.45
_Span = tuple[int, int]


@dataclass(eq=False)
class Hunk:
    """Code of the base, in the head's names, and the code that the head has in its place."""

    scope: Scope
    """In the head."""
    base_file: str
    old: list[ast.AST]
    new: list[ast.AST]
    line: int
    """Where it is in the head."""
    patches: list[Patch] = field(default_factory=list)
    stretch: object = None
    """Hunks with no unchanged statement between them share this."""
    default: Mark | None = None
    """If it is the default of a parameter, the mark of a call that uses it."""


def hunks_of(old: Scope, new: Scope) -> list[Hunk]:
    differ = _Differ(new, old.file)
    found = list(differ.header(old.node, new.node))
    found += differ.block(new.node, "body", old.statements(), new.statements())
    if new.parent is None:
        before = imports(old)
        for name, (statement, at) in imports(new).items():
            if name in before and _source(before[name][0]) != _source(statement):
                restored = before[name][0]
                patch = Patch(new.file, new.node, "body", [restored], (at + 1, at + 1))
                found.append(differ.hunk([restored], [statement], statement.lineno, patch))
    return found


def expression_hunks(hunk: Hunk) -> Iterator[Hunk]:
    """The smallest parts in which a hunk's two statements differ, each with a patch of its own."""
    if len(hunk.old) == len(hunk.new) == 1 and _have_parts(hunk.old[0], hunk.new[0]):
        yield from _parts(hunk, hunk.old[0], hunk.new[0])


def _have_parts(old: object, new: object) -> bool:
    is_leaf = isinstance(new, ast.Name | ast.Constant) or not hasattr(new, "lineno")
    return type(old) is type(new) and not is_leaf


def _parts(whole: Hunk, old: ast.AST, new: ast.AST) -> Iterator[Hunk]:
    for name in (name for name in new._fields if name not in IGNORED_FIELDS):
        before, after = getattr(old, name, None), getattr(new, name, None)
        pairs: list[tuple[Any, Any, _Span | None]] = [(before, after, None)]
        if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
            pairs = [(before[at], after[at], (at, at + 1)) for at in range(len(after))]
        for a, b, span in pairs:
            if meaning(a) == meaning(b):
                continue
            if _have_parts(a, b):
                yield from _parts(whole, a, b)
                continue
            patch = Patch(whole.scope.file, new, name, [a] if span else a, span)
            shown = (a, b) if hasattr(a, "lineno") and hasattr(b, "lineno") else (old, new)
            yield replace(whole, old=[shown[0]], new=[shown[1]], patches=[patch])


def imports(module: Scope) -> dict[str, tuple[Import, int]]:
    """By the name that it binds, an import of that name alone, and its position in the module."""
    found: dict[str, tuple[Import, int]] = {}
    for at, node in enumerate(module.node.body):
        for alias in node.names if isinstance(node, Import) else ():
            alone: Import = ast.Import([alias])
            if isinstance(node, ast.ImportFrom):
                alone = ast.ImportFrom(node.module, [alias], node.level)
            found[bound_by(alias)] = (ast.copy_location(alone, alias), at)
    return found


def _source(statement: Import) -> tuple[str | None, str]:
    (alias,) = statement.names
    if isinstance(statement, ast.ImportFrom):
        return statement.module, alias.name
    return None, alias.name if alias.asname else bound_by(alias)


@dataclass(frozen=True)
class _Differ:
    scope: Scope
    base_file: str

    def hunk(
        self, old: Sequence[ast.AST], new: Sequence[ast.AST], line: int, *patches: Patch
    ) -> Hunk:
        return Hunk(self.scope, self.base_file, list(old), list(new), line, list(patches))

    def header(self, old: ast.AST, new: ast.AST) -> Iterator[Hunk]:
        """What differs outside of the blocks of a compound statement."""
        file, line = self.scope.file, getattr(new, "lineno", 1)
        names = [n for n in new._fields if n not in (*BLOCKS, "name", "returns", "type_ignores")]
        if isinstance(old, Function) and isinstance(new, Function):
            yield from self._parameters(old.args, new, line)
            names = ["decorator_list"]
        before, after = ([_as_node(getattr(node, n)) for n in names] for node in (old, new))
        if meaning(*before) != meaning(*after):
            patches = (Patch(file, new, name, getattr(old, name)) for name in names)
            yield self.hunk(before, after, line, *patches)

    def _parameters(self, old: ast.arguments, function: Function, line: int) -> Iterator[Hunk]:
        """A parameter that the head adds stays where it can, since its callers may pass it."""
        file, new = self.scope.file, function.args
        before, after = _defaults(old), _defaults(new)
        positional = [[p.arg for p in (*a.posonlyargs, *a.args)] for a in (old, new)]
        in_order = positional[1][: len(positional[0])] == positional[0]
        if not in_order or not before.keys() <= after.keys() | set(positional[1]):
            yield self.hunk([old], [new], line, Patch(file, function, "args", old))
            return
        for name in (name for name in after if name in before):
            (value, _, _), (current, holder, at) = before[name], after[name]
            if value and current and meaning(value) != meaning(current):
                patch = Patch(file, new, holder, [value], (at, at + 1))
                first_line = min([line, *(each.lineno for each in function.decorator_list)])
                hunk = self.hunk([value], [current], current.lineno, patch)
                yield replace(hunk, default=default_used(first_line, name))

    def block(
        self, owner: ast.AST, name: str, old: Sequence[ast.stmt], new: Sequence[ast.stmt]
    ) -> Iterator[Hunk]:
        """`new` holds the statements that count among those of the owner's field `name`."""
        whole = getattr(owner, name)
        positions = {node: at for at, node in enumerate(whole)}
        ends = [*(positions[node] for node in new), len(whole)]
        olds, news = ([meaning(node) for node in side] for side in (old, new))
        for i, j, k, m in differing_spans(olds, news):
            stretch = object()
            for (a, b), (c, d), is_pair in _aligned(old, new, (i, j), (k, m)):
                if is_pair and _blocks(new[c]) and type(old[a]) is type(new[c]):
                    yield from self._compound(old[a], new[c])
                    continue
                at = ends[c]
                spans = [(position, position + 1) for position in ends[c:d]] or [(at, at)]
                patches = [Patch(self.scope.file, owner, name, [], span) for span in spans[1:]]
                patches.append(Patch(self.scope.file, owner, name, list(old[a:b]), spans[0]))
                if c == d and at and isinstance(whole[at - 1], ast.Pass):
                    line = whole[at - 1].lineno
                elif at < len(whole):
                    line = whole[at].lineno
                else:
                    line = whole[-1].end_lineno if whole else getattr(owner, "end_lineno", 1)
                hunk = self.hunk(old[a:b], new[c:d], line, *patches)
                hunk.stretch = stretch
                yield hunk

    def _compound(self, old: ast.AST, new: ast.AST) -> Iterator[Hunk]:
        yield from self.header(old, new)
        for name in _blocks(new):
            before, after = ([n for n in getattr(s, name) if not is_inert(n)] for s in (old, new))
            yield from self.block(new, name, before, after)


def _as_node(value: object) -> ast.AST:
    if isinstance(value, ast.AST):
        return value
    return ast.Tuple(value if isinstance(value, list) else [], ast.Load())


def _blocks(node: ast.AST) -> list[str]:
    return [name for name in BLOCKS if isinstance(getattr(node, name, None), list)]


def _defaults(arguments: ast.arguments) -> dict[str, tuple[ast.expr | None, str, int]]:
    """By parameter, its default, and the field and position that hold it."""
    positional = [*arguments.posonlyargs, *arguments.args]
    positional = positional[len(positional) - len(arguments.defaults) :]
    return {
        parameter.arg: (getattr(arguments, holder)[at], holder, at)
        for holder, parameters in (("defaults", positional), ("kw_defaults", arguments.kwonlyargs))
        for at, parameter in enumerate(parameters)
    }


def _aligned(
    old: Sequence[ast.stmt], new: Sequence[ast.stmt], before: _Span, after: _Span
) -> Iterator[tuple[_Span, _Span, bool]]:
    """Split a stretch into pairs of similar statements, and what is left between the pairs."""
    olds = {a: tokens([old[a]]) for a in range(*before)}
    news = {c: tokens([new[c]]) for c in range(*after)}
    scores = {}
    is_long = len(olds) * len(news) > MOST_CANDIDATES
    for a in olds:
        for c in news.keys() & {a - before[0] + after[0]} if is_long else news:
            if not _blocks(old[a]) and not _blocks(new[c]):
                scores[a, c] = similarity(olds[a], news[c])
            elif type(old[a]) is type(new[c]):
                same_header = meaning(header(old[a])) == meaning(header(new[c]))
                scores[a, c] = similarity(olds[a], news[c]) + 0.5 * same_header
    pairs: list[_Span] = []
    for a, c in sorted(scores, key=lambda pair: -scores[pair]):
        in_order = is_long or all((a - x) * (c - y) > 0 for x, y in pairs)
        if scores[a, c] >= _SIMILARITY_OF_AN_EDIT and in_order:
            pairs.append((a, c))
    i, k = before[0], after[0]
    for a, c in [*sorted(pairs), (before[1], after[1])]:
        if i < a and k < c:
            yield (i, a), (k, c), False
        else:
            yield from (((x, x + 1), (k, k), False) for x in range(i, a))
            yield from (((i, i), (y, y + 1), False) for y in range(k, c))
        if a < before[1]:
            yield (a, a + 1), (c, c + 1), True
        i, k = a + 1, c + 1
