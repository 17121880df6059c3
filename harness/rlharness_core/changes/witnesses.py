"""What has to run for the edited code of a hunk to count as run."""

import ast
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator
from types import CodeType

from rlharness_core.changes.edits import Marks, Witnesses
from rlharness_core.changes.hunks import Hunk
from rlharness_core.changes.syntax import (
    BLOCKS,
    differing_lines,
    header,
    is_inert,
    meaning,
    similarity,
    tokens,
    walk,
)
from rlharness_core.probe.wire.marks import body_skipped

_SIMILARITY_OF_A_KEPT_STATEMENT = 0.8
_Guard = ast.If | ast.For | ast.While


class CodeLines:
    """The lines of one file that Python can report. A file that it cannot compile has none."""

    def __init__(self, source: bytes) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._tree = ast.parse(source)
            try:
                code = compile(self._tree, "", "exec", dont_inherit=True)
            except SyntaxError:  # If the run needs this file, it says what is wrong with it.
                code = compile("", "", "exec")
        self._executable = set(_executable_lines(code))
        self._statements: dict[int, range] = {}
        for node in ast.walk(self._tree):  # Outer statements come first, and are overwritten.
            if isinstance(node, ast.stmt):
                self._statements.update(dict.fromkeys(span := _lines_of(node), span))

    def witnesses(self, *lines: int) -> Witnesses:
        """A line stands for itself, or one such as `)` for those of its statement."""
        spans = ([n] if n in self._executable else self._statements.get(n, ()) for n in lines)
        return frozenset(self._executable.intersection(n for span in spans for n in span))

    @functools.cached_property
    def readers(self) -> dict[str, list[int]]:
        """By name, the lines that read a variable or an attribute."""
        found: dict[str, list[int]] = {}
        for node in ast.walk(self._tree):
            if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
                name = node.id if isinstance(node, ast.Name) else node.attr
                found.setdefault(name, []).append(node.lineno)
        return found


def add_marks(
    marks: Marks, hunk: Hunk, base: CodeLines, head: CodeLines, is_shared: Callable[[str], bool]
) -> None:
    """`is_shared` tells whether other files may use a name too."""
    constant = _edited_constant(hunk)
    if hunk.default:
        marks.defaults[hunk.line] = frozenset([hunk.default])
    elif constant in head.readers and not is_shared(constant):
        marks.defaults[hunk.line] = head.witnesses(*head.readers[constant])
    elif not hunk.new:
        if ran := base.witnesses(*_innermost_lines(hunk.old)):
            marks.removals[hunk.line] = ran
    else:
        lines = _new_lines(hunk)
        marks.lines |= {line: seen for line in lines if (seen := head.witnesses(line))}
        for node in walk(hunk.new):
            if isinstance(node, ast.If) and node.lineno < node.body[0].lineno:
                marks.conditions[node.lineno] = head.witnesses(*_innermost_lines(node.body))
        match hunk.patches and hunk.patches[0].node:
            case ast.If(test, [first, *_]) as owner if (
                hunk.new[0] is test and owner.lineno < first.lineno
            ):
                marks.conditions[min(lines)] = head.witnesses(*_innermost_lines(owner.body))
        marks.removals.update(_removed_guards(hunk, base))


def _new_lines(hunk: Hunk) -> set[int]:
    """Those with new words, and those of statements that are new and have none, as `break`."""
    known = {meaning(header(node)) for node in _statements(hunk.old)}
    new = [node for node in _statements(hunk.new) if meaning(header(node)) not in known]
    if known and not new and len(known) > len(list(_statements(hunk.new))):
        return set()  # Some statements were only taken out of a block.
    lines = differing_lines(tokens(hunk.old), tokens(hunk.new))
    return lines | {node.lineno for node in new if lines.isdisjoint(_lines_of(node))}


def _edited_constant(hunk: Hunk) -> str:
    """The name of a constant of a module or a class."""
    match hunk.old, hunk.new:
        case [ast.Assign() | ast.AnnAssign()], [
            ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name))
        ] if hunk.patches[0].node is hunk.scope.node and not hunk.scope.is_function:
            return "" if any(isinstance(node, ast.Call) for node in walk(hunk.new)) else name
    return ""


def _removed_guards(hunk: Hunk, base: CodeLines) -> Iterator[tuple[int, Witnesses]]:
    """For each `if` or loop that is gone, what shows that the base took the way that is gone.

    Its own line will not do, since that runs whether or not its body does.
    """
    guards, kept = ([n for n in walk(s) if isinstance(n, _Guard)] for s in (hunk.old, hunk.new))
    headers = {meaning(header(node)) for node in kept}
    for guard in guards if len(guards) > len(kept) else ():
        if meaning(header(guard)) in headers or guard.lineno == guard.body[0].lineno:
            continue
        first = tokens([header(guard.body[0])])
        unguarded = [
            node.lineno
            for node in _statements(hunk.new)
            if similarity(first, tokens([header(node)])) >= _SIMILARITY_OF_A_KEPT_STATEMENT
        ]
        if unguarded and isinstance(guard, ast.If):
            yield unguarded[0], frozenset([body_skipped(guard.lineno, _lines_of(*guard.body))])
        elif taken := base.witnesses(*_innermost_lines(guard.body)):
            yield hunk.line, taken


def _statements(nodes: Iterable[ast.AST]) -> Iterator[ast.stmt]:
    inner = (node for node in walk(nodes) if isinstance(node, ast.stmt) and not is_inert(node))
    return (node for node in inner if not isinstance(node, ast.Global | ast.Nonlocal))


def _innermost_lines(nodes: Iterable[ast.AST]) -> Iterator[int]:
    """Those of the statements that hold no others."""
    for node in _statements(nodes):
        if not any(isinstance(getattr(node, name, None), list) for name in BLOCKS):
            yield from _lines_of(node)


def _lines_of(*nodes: ast.stmt) -> range:
    return range(nodes[0].lineno, (nodes[-1].end_lineno or nodes[-1].lineno) + 1)


def _executable_lines(code: CodeType) -> Iterator[int]:
    yield from (line for _, _, line in code.co_lines() if line)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _executable_lines(constant)
