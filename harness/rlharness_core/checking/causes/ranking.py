"""Order edits by how likely each is to be the cause. A poor order costs runs, never truth."""

import ast
import copy
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from rlharness_core.checking.causes.edits import Edit
from rlharness_core.checking.causes.syntax import (
    Definition,
    Import,
    bound_names,
    differing,
    meaning,
    tokens,
    walk,
)
from rlharness_core.checking.lines.changes import Changes
from rlharness_core.checking.trace import Trace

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


@dataclass(frozen=True)
class Timeline:
    """When each edit first ran, against the moment of a difference in the head's run."""

    changes: Changes
    base: Trace
    head: Trace
    agreed_ns: float
    """The last step of an environment or an optimizer before the difference."""
    difference_ns: float
    end_ns: float
    """Where a trial stops."""

    def ranked(self, edits: Iterable[Edit]) -> tuple[list[Edit], list[Edit]]:
        """The edits that may have run in time, and those that did not seem to, likeliest first."""
        weights = {edit: self._weight(edit) for edit in edits}
        alike = Counter(edit.pattern or edit for edit in weights)
        order = sorted(
            weights, key=lambda e: -e.suspicion * (weights[e] or 1) / alike[e.pattern or e]
        )
        return [edit for edit in order if weights[edit]], [e for e in order if not weights[e]]

    def _weight(self, edit: Edit) -> float:
        file = edit.cause.file
        if not edit.patches or file is None:
            return 1.0 if edit.suspicion else 0.0
        if file not in self.head.ran:
            return 0.0
        if (first_ns := self._first_ran(file, edit.lines)) is not None:
            if first_ns >= self.end_ns:
                return 0.0
            if first_ns > self.difference_ns:
                return 0.1
            return 4.0 if first_ns > self.agreed_ns else 1.0
        if traced := edit.base_lines & self._traced_in_base:
            return 2.0 * any(line in self.base.lines for line in traced)
        around_ns = self._first_ran(file, edit.scope_lines)
        return 0.5 if around_ns is None else float(around_ns < self.end_ns)

    @cached_property
    def _traced_in_base(self) -> set[tuple[str, object]]:
        return {(file, mark) for file, marks in self.changes.base_lines().items() for mark in marks}

    def _first_ran(self, file: str, lines: Iterable[int]) -> float | None:
        """None if none of these lines was traced."""
        traced = next((change.lines for change in self.changes.code if change.path == file), {})
        marks = [mark for line in lines for mark in traced.get(line, ())]
        return min((self.head.lines.get((file, mark), math.inf) for mark in marks), default=None)
