"""Pair the modules, classes and functions of the two sides, and give the base the head's names."""

import ast
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from rlharness_core.changes.diff import common_places, differing_spans
from rlharness_core.changes.syntax import (
    Definition,
    Function,
    Import,
    Token,
    bound_by,
    bound_names,
    header,
    is_inert,
    similarity,
    texts,
    tokens,
    walk,
)

_SIMILARITY_OF_A_MOVE = 0.7
MOST_CANDIDATES = 20_000
"""Code is paired by its likeness only among so many pairs, which take about a second."""
_NAME_FIELDS: dict[type, str] = {
    ast.Name: "id",
    ast.Attribute: "attr",
    **dict.fromkeys((ast.arg, ast.keyword), "arg"),
    **dict.fromkeys((ast.alias, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef), "name"),
}


@dataclass(eq=False)
class Scope:
    """A module, a class, or a function with all that is nested in it."""

    file: str
    node: ast.Module | Definition
    parent: "Scope | None" = None
    partner: "Scope | None" = None
    """The same scope on the other side."""

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "")

    @property
    def module(self) -> "Scope":
        return self.parent.module if self.parent else self

    @property
    def is_function(self) -> bool:
        return isinstance(self.node, Function)

    def statements(self) -> list[ast.stmt]:
        """Its own: neither the scopes inside it nor the imports of a module."""
        body = [node for node in self.node.body if not is_inert(node)]
        return [n for n in body if self.is_function or not isinstance(n, Definition | Import)]

    def code(self) -> list[ast.AST]:
        return [header(self.node), *self.statements()]


def scopes_of(file: str, source: bytes) -> list[Scope]:
    """Outer scopes come first. Raises `SyntaxError` or `ValueError` if it is not Python."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        scopes = [Scope(file, ast.parse(source))]
    for scope in scopes:
        if not scope.is_function:
            scopes += [Scope(file, n, scope) for n in scope.node.body if isinstance(n, Definition)]
    return scopes


def pair_scopes(base: Sequence[Scope], head: Sequence[Scope], moved: Mapping[str, str]) -> None:
    """Set partners by name, and then by content. `moved` has the head's path of a base's file."""
    modules = {scope.file: scope for scope in head if scope.parent is None}
    namesakes: dict[object, list[Scope]] = {}
    for scope in head:
        namesakes.setdefault((scope.parent, scope.is_function, scope.name), []).append(scope)

    def pair_by_name() -> None:
        for old in (scope for scope in base if not scope.partner):
            if old.parent is None:
                _pair(old, modules.get(moved.get(old.file, "")))
            elif old.parent.partner:
                alike = namesakes.get((old.parent.partner, old.is_function, old.name), ())
                _pair(old, next((new for new in alike if not new.partner), None))

    pair_by_name()
    for kind in (ast.ClassDef, Function):
        olds, news = (
            {s: tokens([s.node]) for s in side if not s.partner and isinstance(s.node, kind)}
            for side in (base, head)
        )
        scores = {
            (old, new): similarity(olds[old], news[new]) + 0.3 * (old.name == new.name)
            for old in (olds if len(olds) * len(news) <= MOST_CANDIDATES else ())
            for new in news
        }
        for old, new in sorted(scores, key=lambda pair: -scores[pair]):
            if scores[old, new] >= _SIMILARITY_OF_A_MOVE and not old.partner and not new.partner:
                _pair(old, new)
        pair_by_name()


def _pair(old: Scope, new: Scope | None) -> None:
    if new is not None:
        old.partner, new.partner = new, old


def variables(found: Iterable[Token]) -> set[str]:
    return {token.text for token in found if token.kind == "variable"}


def _one_sided(old: Sequence[Token], new: Sequence[Token]) -> Collection[tuple[str, str]]:
    named = ("variable", "attribute")
    before, after = ({(t.kind, t.text) for t in side if t.kind in named} for side in (old, new))
    return before ^ after


def votes(old: Sequence[ast.AST], new: Sequence[ast.AST]) -> Counter[tuple[str, str]]:
    """How often a name that only `old` has stands where one that only `new` has does."""
    olds, news = ([tokens([n]) for n in _flat(side)] for side in (old, new))
    one_sided = _one_sided(*([t for each in side for t in each] for side in (olds, news)))
    counted: Counter[tuple[str, str]] = Counter()
    if not one_sided:
        return counted

    def shape(found: Iterable[Token]) -> tuple[str, ...]:
        return tuple(f"?{t.kind}" if (t.kind, t.text) in one_sided else t.text for t in found)

    shapes = [*map(shape, olds)], [*map(shape, news)]
    for a, b in common_places(*shapes):
        for pair in zip(texts(olds[a]), texts(news[b]), strict=True):
            counted[pair] += 3 * (pair[0] != pair[1])
    for i, j, k, m in differing_spans(*shapes):
        before, after = ([t for each in side for t in each] for side in (olds[i:j], news[k:m]))
        for a, b in common_places(shape(before), shape(after)):
            counted[before[a].text, after[b].text] += before[a].text != after[b].text
    return +counted


def _flat(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Simple statements and the headers of compound ones, in the order of the source."""
    for node in nodes:
        yield header(node)
        inner = ast.iter_child_nodes(node)
        yield from _flat(n for n in inner if isinstance(n, ast.stmt | ast.ExceptHandler))


def elected(
    counted: Counter[tuple[str, str]], gone: Collection[str], come: Collection[str]
) -> dict[str, str]:
    """The renames with the most votes, one to one."""
    names: dict[str, str] = {}
    for (old, new), _ in counted.most_common():
        if old in gone and new in come and old not in names and new not in names.values():
            names[old] = new
    return names


def rename_base(base: Sequence[Scope], head: Sequence[Scope]) -> None:
    """Apply the consistent renames to the base's trees.

    A rename replaces a name that the base defines and the head never mentions by one that the head
    defines and the base never mentions. So using another variable or function is no rename.
    """
    everywhere: Counter[tuple[str, str]] = Counter()
    by_module: dict[Scope, Counter[tuple[str, str]]] = {}
    keywords: dict[tuple[str, str], str] = {}
    for old in base:
        if (new := old.partner) is None:
            continue
        counted = votes(old.code(), new.code())
        if counted and old.is_function:
            names = elected(counted, *_own_variables(old, new))
            rename_variables([old.node], names)
            callee = old.parent.name if old.parent and old.name == "__init__" else old.name
            keywords |= {(callee, before): after for before, after in names.items()}
            counted = Counter({p: n for p, n in counted.items() if names.get(p[0]) != p[1]})
        everywhere.update(counted)
        by_module.setdefault(old.module, Counter()).update(counted)
    olds, news = (list(walk(s.node for s in side if s.parent is None)) for side in (base, head))
    for call in (node for node in olds if isinstance(node, ast.Call)):
        callee = getattr(call.func, "id", None) or getattr(call.func, "attr", "")
        for keyword in call.keywords:
            keyword.arg = keywords.get((callee, keyword.arg or ""), keyword.arg)
    if everywhere:
        gone, come = _defined(olds) - _mentioned(news), _defined(news) - _mentioned(olds)
        _rename_everywhere(olds, elected(everywhere, gone, come))
        _rename_attributes(olds, news, everywhere)
    for module, counted in by_module.items():
        if counted and module.partner:
            names = elected(counted, *_own_variables(module, module.partner))
            rename_variables([module.node], names)


def _rename_attributes(
    old: Sequence[ast.AST], new: Sequence[ast.AST], counted: Counter[tuple[str, str]]
) -> None:
    """An attribute can be renamed while a variable keeps the name, as in `self.lr = lr`."""
    olds, news = ([n for n in side if isinstance(n, ast.Attribute)] for side in (old, new))
    gone, come = _defined(olds) - _mentioned(news), _defined(news) - _mentioned(olds)
    names = elected(counted, gone, come)
    for node in olds:
        node.attr = names.get(node.attr, node.attr)


def _own_variables(old: Scope, new: Scope) -> tuple[set[str], set[str]]:
    before, after = bound_names([old.node]), bound_names([new.node])
    gone = before - after - variables(tokens([new.node]))
    come = after - before - variables(tokens([old.node]))
    return gone - {old.name}, come - {new.name}


def _mentioned(nodes: Iterable[ast.AST]) -> set[str]:
    """The names of these nodes themselves, and not of those inside them."""
    return {
        name
        for node in nodes
        if (field := _NAME_FIELDS.get(type(node))) and (name := getattr(node, field))
    }


def _defined(nodes: Iterable[ast.AST]) -> set[str]:
    """As `_mentioned`, for those that define or assign a name. An import does neither."""
    defining = Definition | ast.arg
    return _mentioned(
        n
        for n in nodes
        if isinstance(n, defining) or isinstance(getattr(n, "ctx", None), ast.Store)
    )


def rename_variables(nodes: Iterable[ast.AST], names: Mapping[str, str]) -> None:
    for node in walk(nodes) if names else ():
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
        elif isinstance(node, ast.arg):
            node.arg = names.get(node.arg, node.arg)
        elif isinstance(node, Definition | ast.ExceptHandler) and node.name:
            node.name = names.get(node.name, node.name)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            node.names = [names.get(name, name) for name in node.names]
        elif isinstance(node, ast.alias) and bound_by(node) in names:
            node.asname = names[bound_by(node)]


def _rename_everywhere(nodes: Iterable[ast.AST], names: Mapping[str, str]) -> None:
    for node in nodes if names else ():
        if (field := _NAME_FIELDS.get(type(node))) and getattr(node, field) in names:
            setattr(node, field, names[getattr(node, field)])
        elif isinstance(node, ast.Global):
            node.names = [names.get(name, name) for name in node.names]
