"""Which lines of a Python file are code, and what has to run for each to count as run."""

import ast
import io
import tokenize
import warnings
from collections.abc import Iterator
from types import CodeType

_NO_CODE = (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE, tokenize.INDENT, tokenize.DEDENT)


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
        inert: set[int] = set()
        for node in ast.walk(tree):  # Outer statements come first, so inner ones overwrite them.
            if isinstance(node, ast.stmt):
                span = range(node.lineno, (node.end_lineno or node.lineno) + 1)
                (inert.update if _is_inert(node) else inert.difference_update)(span)
                self._statements.update(dict.fromkeys(span, span))
            if isinstance(node, ast.If) and node.body[0].lineno > node.lineno:
                body = range(node.body[0].lineno, (node.body[-1].end_lineno or 0) + 1)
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
