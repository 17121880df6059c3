"""Compare and patch syntax trees, regardless of comments, annotations and formatting."""

import ast
import copy
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from rlharness_core.changes.diff import differing_spans

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
Import = ast.Import | ast.ImportFrom
BLOCKS = ("body", "orelse", "finalbody", "handlers")

IGNORED_FIELDS = {"annotation", "returns", "type_comment", "ctx", "kind", "simple", "type_params"}
_OPERATOR = ast.operator | ast.unaryop | ast.boolop | ast.cmpop


class Token(NamedTuple):
    """One word of a tree in prefix order. An attribute is also a keyword or a definition's name."""

    text: str
    kind: Literal["variable", "attribute", "number", "text", "operator", "structure"]
    line: int


def is_inert(node: ast.AST) -> bool:
    """Whether a statement does nothing, as a docstring or a bare annotation."""
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    return isinstance(node, ast.Pass) or (isinstance(node, ast.AnnAssign) and node.value is None)


def tokens(nodes: Iterable[ast.AST]) -> list[Token]:
    """Two pieces of code mean the same if their tokens have the same texts."""
    found: list[Token] = []
    for node in nodes:
        _add_tokens(node, 0, found)
    return found


def _add_tokens(node: Any, line: int, found: list[Token]) -> None:
    line = getattr(node, "lineno", line)
    if node is None:
        found.append(Token("<None>", "structure", line))
    elif isinstance(node, list):
        for item in node:
            _add_tokens(item, line, found)
        found.append(Token(")", "structure", line))
    elif isinstance(node, ast.Name):
        found.append(Token(node.id, "variable", line))
    elif isinstance(node, ast.arg):
        found.append(Token(node.arg, "variable", line))
    elif isinstance(node, ast.Constant):
        is_number = isinstance(node.value, int | float)
        found.append(Token(repr(node.value), "number" if is_number else "text", line))
    elif isinstance(node, _OPERATOR):
        found.append(Token(f"<{type(node).__name__}>", "operator", line))
    elif isinstance(node, str):
        found.append(Token(node, "attribute", line))
    elif not isinstance(node, ast.AST):
        found.append(Token(f"<{node}>", "structure", line))
    elif isinstance(node, ast.AnnAssign) and node.value:
        _add_tokens(ast.Assign([node.target], node.value, lineno=line), line, found)
    elif not is_inert(node):
        found.append(Token(f"<{type(node).__name__}>", "structure", line))
        for name, value in ast.iter_fields(node):
            if name == "attr":
                line = getattr(node, "end_lineno", line)
            elif name == "op" and isinstance(node, ast.BinOp):
                line = node.right.lineno
            if name not in IGNORED_FIELDS:
                _add_tokens(value, line, found)


def texts(found: Iterable[Token]) -> tuple[str, ...]:
    return tuple(token.text for token in found)


def meaning(*nodes: ast.AST) -> tuple[str, ...]:
    return texts(tokens(nodes))


def words(found: Iterable[Token]) -> list[Token]:
    """The tokens that a reader sees."""
    return [token for token in found if token.kind != "structure"]


def similarity(old: Iterable[Token], new: Iterable[Token]) -> float:
    """The share of words that both have, from 0 to 1, in any order."""
    before, after = Counter(texts(words(old))), Counter(texts(words(new)))
    return 2 * (before & after).total() / total if (total := (before + after).total()) else 1.0


def differing(old: Sequence[Token], new: Sequence[Token]) -> tuple[list[Token], list[Token]]:
    """The words that only one side has."""
    old, new = words(old), words(new)
    spans = differing_spans(texts(old), texts(new))
    return (
        [token for i, j, _, _ in spans for token in old[i:j]],
        [token for _, _, k, m in spans for token in new[k:m]],
    )


def differing_lines(other: Sequence[Token], own: Sequence[Token]) -> set[int]:
    """The lines of `own` that differ. Where it only lacks words, the lines around the gap."""
    other_words, own_words = words(other), words(own)
    lines: set[int] = set()
    for _, _, k, m in differing_spans(texts(other_words), texts(own_words)):
        lines |= {token.line for token in own_words[k:m] or own_words[max(k - 1, 0) : k + 1]}
    return (lines or {token.line for token in own}) - {0}


def differ_in_numbers_alone(old: Sequence[Token], new: Sequence[Token]) -> bool:
    """A switch is no number: it may only choose a kernel, as `fused=True` does."""
    pairs = [(a, b) for a, b in zip(old, new, strict=False) if a.text != b.text]
    if len(old) != len(new) or any({a.kind, b.kind} != {"number"} for a, b in pairs):
        return False
    pairs = [(a, b) for a, b in pairs if {a.text, b.text} != {"True", "False"}]
    return any(a.text.removesuffix(".0") != b.text.removesuffix(".0") for a, b in pairs)


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    """The variables that are assigned, defined, imported or taken as parameters."""
    names: set[str] = set()
    for node in walk(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.alias):
            names.add(bound_by(node))
        elif isinstance(node, Definition | ast.ExceptHandler) and node.name:
            names.add(node.name)
    return names


def bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def assigned_attributes(nodes: Iterable[ast.AST]) -> set[str]:
    attributes = (node for node in walk(nodes) if isinstance(node, ast.Attribute))
    return {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}


def identifiers(found: Iterable[Token]) -> set[str]:
    return {token.text for token in found if token.kind in ("variable", "attribute")}


def walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield from ast.walk(node)


def header(node: ast.AST) -> ast.AST:
    """A copy of a compound statement without its blocks."""
    alone = copy.copy(node)
    for name in BLOCKS:
        if isinstance(getattr(node, name, None), list):
            setattr(alone, name, [])
    return alone


@dataclass(frozen=True, eq=False)
class Patch:
    """A new value for a field of a node of the head, or for a span of it if it is a list."""

    file: str
    node: ast.AST
    field: str
    value: Any
    span: tuple[int, int] | None = None


def patched(tree: ast.Module, patches: Iterable[Patch]) -> str:
    """The source of a tree with some patches, which must not overlap."""
    by_field: dict[tuple[int, str], list[Patch]] = {}
    for patch in dict.fromkeys(patches):
        by_field.setdefault((id(patch.node), patch.field), []).append(patch)

    def rebuilt(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(rebuilt, node))
        if not isinstance(node, ast.AST):
            return node
        result = copy.copy(node)
        for name, original in ast.iter_fields(node):
            value = rebuilt(original)
            own = by_field.get((id(node), name), [])
            for patch in sorted(own, key=_position, reverse=True):
                if patch.span is None:
                    value = patch.value
                else:
                    value[slice(*patch.span)] = patch.value
            setattr(result, name, [ast.Pass()] if own and name == "body" and not value else value)
        return result

    return ast.unparse(rebuilt(tree)) + "\n"


def _position(patch: Patch) -> tuple[int, ...]:
    """Statements that are put back at one place keep the order that they had in the base."""
    if patch.span is None:
        return ()
    return (*patch.span, getattr(patch.value[0], "lineno", 0) if patch.value else 0)
