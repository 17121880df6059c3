"""Which lines of a Python file are code, and what has to run for each to count as run."""

import ast
import io
import tokenize
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

from rlharness_core.probe.wire.marks import Mark, default_used

_NO_CODE = (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE, tokenize.INDENT, tokenize.DEDENT)


class Default(NamedTuple):
    """The default of a parameter, or a constant of a module or a class."""

    value: str
    lines: range
    uses: frozenset[Mark]
    """What shows that it was used. For a constant, the lines of this file that read it."""


class CodeLines:
    """Raises `SyntaxError` or `ValueError` for a file that Python would refuse."""

    def __init__(self, source: bytes) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
            self._executable = set(_executable_lines(compile(tree, "", "exec", dont_inherit=True)))
        self._statements: dict[int, range] = {}
        self.guarded: dict[int, range] = {}
        """For each line of an `if`'s condition, the lines of its body."""
        self.ifs = {node.lineno: node for node in ast.walk(tree) if isinstance(node, ast.If)}
        self._tree = tree
        inert: set[int] = set()
        for node in ast.walk(tree):  # Outer statements come first, so inner ones overwrite them.
            if isinstance(node, ast.stmt):
                span = lines_of(node)
                (inert.update if _is_inert(node) else inert.difference_update)(span)
                self._statements.update(dict.fromkeys(span, span))
            if isinstance(node, ast.If) and node.body[0].lineno > node.lineno:
                body = lines_of(*node.body)
                self.guarded.update(dict.fromkeys(range(node.lineno, body.start), body))
        self.text = {number: text for number, text in _texts(source) if number not in inert}
        """Each line of code, as its indentation and tokens. Comments and docstrings are not."""

    def witnesses(self, line: int) -> frozenset[int]:
        """The lines of which one must run: itself, or its statement's for a line such as `)`."""
        if line in self._executable:
            return frozenset([line])
        return self.executable_among(self._statements.get(line, range(0)))

    def executable_among(self, lines: range) -> frozenset[int]:
        return frozenset(self._executable.intersection(lines))

    def defaults(self) -> dict[tuple[str, ...], Default]:
        """By the names of the scopes, and then its own. A constant's key ends with `=`."""
        readers: dict[str, set[int]] = {}
        for node in ast.walk(self._tree):
            if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
                name = node.id if isinstance(node, ast.Name) else node.attr
                readers.setdefault(name, set()).update(self.witnesses(node.lineno))
        return dict(_defaults(self._tree.body, (), readers))


def lines_of(*nodes: ast.stmt | ast.expr) -> range:
    return range(nodes[0].lineno, (nodes[-1].end_lineno or nodes[-1].lineno) + 1)


def _defaults(
    body: list[ast.stmt], scope: tuple[str, ...], readers: dict[str, set[int]]
) -> Iterator[tuple[tuple[str, ...], Default]]:
    for node in body:
        match node:
            case ast.ClassDef():
                yield from _defaults(node.body, (*scope, node.name), readers)
            case ast.FunctionDef(args=args) | ast.AsyncFunctionDef(args=args):
                first_line = min([node.lineno, *(each.lineno for each in node.decorator_list)])
                positional = reversed([*args.posonlyargs, *args.args])
                for parameter, value in (
                    *zip(positional, reversed(args.defaults), strict=False),
                    *zip(args.kwonlyargs, args.kw_defaults, strict=True),
                ):
                    if value is not None:
                        uses = frozenset([default_used(first_line, parameter.arg)])
                        default = Default(ast.dump(value), lines_of(value), uses)
                        yield (*scope, node.name, parameter.arg), default
                inner = _defaults(node.body, (*scope, node.name), {})
                yield from ((key, default) for key, default in inner if key[-1] != "=")
            case (
                ast.Assign(targets=[ast.Name(name)], value=ast.expr() as value)
                | ast.AnnAssign(target=ast.Name(name), value=ast.expr() as value)
            ) if name in readers and not any(isinstance(n, ast.Call) for n in ast.walk(value)):
                default = Default(ast.dump(value), lines_of(value), frozenset(readers[name]))
                yield (*scope, name, "="), default


def _executable_lines(code: CodeType) -> Iterator[int]:
    yield from (line for _, _, line in code.co_lines() if line)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _executable_lines(constant)


def _is_inert(node: ast.stmt) -> bool:
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    if isinstance(node, ast.AnnAssign):
        return node.value is None
    return isinstance(node, ast.Global | ast.Nonlocal | ast.Pass)


def _texts(source: bytes) -> Iterator[tuple[int, str]]:
    words: dict[int, list[str]] = {}
    for token in tokenize.tokenize(io.BytesIO(source).readline):
        if token.type not in (*_NO_CODE, tokenize.ENCODING, tokenize.ENDMARKER):
            words.setdefault(token.start[0], [" " * token.start[1]]).append(token.string)
    return ((number, " ".join(line)) for number, line in words.items())
