"""Rename the locals of a module and regroup its statements, without changing what it computes."""

import ast
import random

MARKER = "  # planted"
"""Ends each line that holds the bug, until the restyling is done."""
_SHARE = 0.5
_Function = ast.FunctionDef | ast.AsyncFunctionDef


def restyled(source: str, generator: random.Random) -> str:
    return _regrouped(_renamed(source, generator), generator)


def _outermost_functions(node: ast.Module | ast.ClassDef) -> list[_Function]:
    classes = (child for child in node.body if isinstance(child, ast.ClassDef))
    own = [child for child in node.body if isinstance(child, _Function)]
    return own + [function for child in classes for function in _outermost_functions(child)]


def _renamable(function: _Function) -> list[str]:
    """The variables that only plain names assign and that no f-string mentions."""
    assigned, fixed = set(), set()
    for node in ast.walk(function):
        if isinstance(node, ast.Global | ast.ClassDef):
            return []
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            assigned.add(node.id)
        elif isinstance(node, ast.JoinedStr):
            fixed |= {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}
        fixed |= {getattr(node, field, None) for field in ("arg", "name", "asname")}
        fixed |= set(node.names) if isinstance(node, ast.Nonlocal) else set()
    return sorted(assigned - fixed - {"_"})


def _renamed(source: str, generator: random.Random) -> str:
    lines = source.encode().split(b"\n")
    places = []
    for function in _outermost_functions(ast.parse(source)):
        chosen = {name for name in _renamable(function) if generator.random() < _SHARE}
        nodes = (node for statement in function.body for node in ast.walk(statement))
        places += [(n.lineno, n.col_offset) for n in nodes if getattr(n, "id", None) in chosen]
    for line, column in sorted(places, reverse=True):
        lines[line - 1] = lines[line - 1][:column] + b"the_" + lines[line - 1][column:]
    return b"\n".join(lines).decode()


def _first_operand(value: ast.expr) -> ast.expr | None:
    """What is evaluated first in `a + b` or `a.method()`, if it is itself a computation."""
    match value:
        case ast.BinOp(left=first) | ast.Call(func=ast.Attribute(value=first)):
            return first if isinstance(first, ast.BinOp | ast.Call) else None
    return None


def _regrouped(source: str, generator: random.Random) -> str:
    """Give the first operand of some one-line assignments a statement of its own."""
    lines = source.encode().split(b"\n")
    for function in _outermost_functions(ast.parse(source)):
        for node in ast.walk(function):
            if not isinstance(node, ast.Assign) or node.lineno != node.end_lineno:
                continue
            line, first = lines[node.lineno - 1], _first_operand(node.value)
            if first and not line[: node.col_offset].strip() and generator.random() < _SHARE:
                name = b"part_%d" % node.lineno
                before, after = line[: first.col_offset], line[first.end_col_offset :]
                own = (
                    line[: node.col_offset]
                    + name
                    + b" = "
                    + line[len(before) : first.end_col_offset]
                )
                own += MARKER.encode() if line.endswith(MARKER.encode()) else b""
                lines[node.lineno - 1] = own + b"\n" + before + name + after
    return b"\n".join(lines).decode()
