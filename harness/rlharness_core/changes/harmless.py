"""Whether syntax alone shows that two versions of a Python file do the same.

Comments, layout, docstrings, the annotations of functions, the names of variables and the
order of plain functions make no difference. In doubt there is one: the name of an attribute, a
method or a parameter can be a checkpoint's key, an override or a caller's keyword.
"""

import ast
import itertools
from collections.abc import Iterator

from rlharness_core.changes.syntax import BLOCKS

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_SEE_NAMES = {"locals", "globals", "vars", "dir"}
_RUN_TEXT = {"eval", "exec"}


def essence(tree: ast.Module, *, is_script: bool) -> str:
    """The same for two harmless versions. It alters `tree`. Nothing imports a script's names."""
    for node in ast.walk(tree):
        _strip(node)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef):
            node.body = list(_in_order(node.body))
    for function in _own(tree, into_classes=True):
        if isinstance(function, _Function):
            _number_variables(function, "local")
    if is_script:
        _number_variables(tree, "global")
    return ast.dump(tree)


def _strip(node: ast.AST) -> None:
    for name in BLOCKS:
        if isinstance(block := getattr(node, name, None), list):
            block[:] = [each for each in block if not _is_text(each)]
    if isinstance(node, _Function) and not node.decorator_list:  # One may read annotations.
        node.returns = None
        for argument in ast.walk(node.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _in_order(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Neighbouring functions whose definition runs no code are sorted, and namesakes stay."""

    def is_plain(node: ast.stmt) -> bool:
        if not isinstance(node, _Function) or node.decorator_list:
            return False
        defaults = filter(None, (*node.args.defaults, *node.args.kw_defaults))
        return all(isinstance(default, ast.Constant) for default in defaults)

    for plain, group in itertools.groupby(body, is_plain):
        yield from sorted(group, key=lambda node: getattr(node, "name", "") if plain else "")


def _own(scope: ast.AST, *, into_classes: bool = False) -> Iterator[ast.AST]:
    """The nodes of a scope, without the insides of the scopes in it."""
    for node in ast.iter_child_nodes(scope):
        yield node
        is_scope = isinstance(node, _Function | ast.Lambda | _Comprehension)
        if not is_scope and (into_classes or not isinstance(node, ast.ClassDef)):
            yield from _own(node, into_classes=into_classes)


def _number_variables(scope: ast.AST, prefix: str) -> None:
    """Name a scope's variables by the order in which it assigns them."""
    # A function's defaults and decorators belong to the scope around it.
    body = ast.Module(getattr(scope, "body", []), [])
    if any(map(_reads_names, ast.walk(body))):
        return
    fixed = {name for node in ast.walk(scope) for name in _names_that_matter(node)}
    assigned = dict.fromkeys(name for name in _assigned(body) if name not in fixed)
    numbers = {name: f"{prefix} {at}" for at, name in enumerate(assigned)}
    for node in ast.walk(body):
        if isinstance(node, ast.Name):
            node.id = numbers.get(node.id, node.id)


def _assigned(scope: ast.AST) -> Iterator[str]:
    names = (node for node in _own(scope) if isinstance(node, ast.Name))
    return (node.id for node in names if isinstance(node.ctx, ast.Store))


def _reads_names(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name(name), arguments):
            return name in _RUN_TEXT or (name in _SEE_NAMES and not arguments)
    return False


def _names_that_matter(node: ast.AST) -> Iterator[str]:
    """Those that are bound in any other way than by assigning to a variable."""
    if isinstance(node, ast.ClassDef):
        yield from _assigned(node)
    if isinstance(node, ast.Global | ast.Nonlocal):
        yield from node.names
    for field in ("name", "asname", "rest", *["arg"] * isinstance(node, ast.arg)):
        if isinstance(name := getattr(node, field, None), str):
            yield name.partition(".")[0]
