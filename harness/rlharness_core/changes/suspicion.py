"""How much an edit looks like a change of behaviour. A poor guess costs runs, never truth."""

import ast
import copy
from collections.abc import Sequence

from rlharness_core.changes.syntax import (
    Definition,
    Import,
    bound_names,
    differing,
    meaning,
    tokens,
    walk,
)

_MESSAGES = {"print", "warn", "warning", "info", "debug"}


def suspicion_of(old: Sequence[ast.AST], new: Sequence[ast.AST]) -> float:
    """A small edit of numbers or operators ranks first, and a regrouping or a message last."""
    if all(map(_only_reports, (*old, *new))):
        return 0.02
    if meaning(*old) == meaning(*new):  # The statements were moved.
        return 0.4 if any(isinstance(node, ast.Call) for node in walk(new)) else 0.1
    before, after = tokens(_inlined(old, new)), tokens(_inlined(new, old))
    if [token.text for token in before] == [token.text for token in after]:
        return 0.03
    if all(isinstance(node, Import | Definition) for node in (*old, *new)):
        return 0.1
    removed, added = differing(before, after)
    kinds = {token.kind for token in (*removed, *added)}
    weight = 2.0 if kinds & {"number", "operator"} else 0.3 if kinds == {"text"} else 1.0
    # What a refactor spells differently has words on both sides; a slip mostly drops some.
    return weight / (1 + len(added) / 2 + len(removed) / 8)


def _only_reports(node: ast.AST) -> bool:
    if isinstance(node, ast.If):
        return all(map(_only_reports, (*node.body, *node.orelse)))
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return meaning(node.value.func)[-1] in _MESSAGES
    return isinstance(node, ast.Raise | ast.Assert)


def _inlined(own: Sequence[ast.AST], other: Sequence[ast.AST]) -> list[ast.AST]:
    """The statements, with each variable that only they assign replaced by its value."""
    temporary = bound_names(own) - bound_names(other)
    values: dict[str, ast.AST] = {}

    class Inliner(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            return values.get(node.id, node) if isinstance(node.ctx, ast.Load) else node

    kept = []
    for node in own:
        match statement := Inliner().visit(copy.deepcopy(node)):
            case ast.Assign(targets=[ast.Name(name)]) if name in temporary and node is not own[-1]:
                values[name] = statement.value
            case _:
                kept.append(statement)
    return kept
