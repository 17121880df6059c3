"""The edits of a file that is not Python, line by line."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rlharness_core.changes.diff import differing_spans
from rlharness_core.changes.edits import Cause, Edit, Marks, TextPatch
from rlharness_core.changes.files import is_compiled

_LARGEST_TEXT_BYTES = 1 << 21
_NUMBER = re.compile(rb"(?<![\w.])-?[\d.]+(?:[eE][-+]?\d+)?(?![\w.])")


def whole_file_edit(file: str, old: bytes | None, new: bytes | None) -> Edit:
    """An edit that shows none of the file's content."""
    what = "added" if old is None else "removed" if new is None else "changed"
    cause = Cause(file, (), f"the file was {what}", kind="file")
    patch = TextPatch(file, None if old is None else (old,))
    lines = range(1, len(_lines(new or b"")) + 1)
    return Edit(cause, 1.0, _marks(file, lines), text_patches=(patch,))


def text_edits(file: str, old: bytes | None, new: bytes | None) -> Iterator[Edit]:
    """One edit for each changed line, or for each stretch whose lines do not pair up."""
    if old is None or new is None or b"\0" in old + new or len(old + new) > _LARGEST_TEXT_BYTES:
        yield whole_file_edit(file, old, new)
        return
    olds, news = _lines(old), _lines(new)
    for i, j, k, m in differing_spans(olds, news):
        spans = [(i, j, k, m)]
        if j - i == m - k:
            spans = [(i + at, i + at + 1, k + at, k + at + 1) for at in range(j - i)]
        for a, b, c, d in spans:
            signed = [*(b"- " + line for line in olds[a:b]), *(b"+ " + line for line in news[c:d])]
            text = "\n".join(line.decode(errors="replace").rstrip() for line in signed)
            lines = tuple(range(c + 1, d + 1)) or (max(min(c + 1, len(news)), 1),)
            is_comment = all(line[2:].strip()[:1] in (b"", b"#") for line in signed)
            before, after = (_NUMBER.split(b"".join(side)) for side in (olds[a:b], news[c:d]))
            yield Edit(
                Cause(file, lines, text, kind="file"),
                float(not is_comment),
                _marks(file, lines),
                text_patches=(TextPatch(file, tuple(olds[a:b]), (c, d)),),
                only_numbers=before == after,
            )


def _marks(file: str, lines: Sequence[int]) -> Marks:
    """Nothing is rebuilt, so no line of a compiled source can run."""
    return Marks(lines=dict.fromkeys(lines if is_compiled(file) else (), frozenset()))


def _lines(content: bytes) -> list[bytes]:
    return [line if line.endswith(b"\n") else line + b"\n" for line in content.splitlines(True)]


def undone_texts(tree: Path, patches: Sequence[TextPatch]) -> Mapping[str, bytes | None]:
    """By path, the new content of each patched file, or None if it is to go."""
    contents: dict[str, list[bytes] | None] = {}
    for patch in sorted(set(patches), key=lambda patch: patch.span or (0, 0), reverse=True):
        if patch.span is None or patch.lines is None:
            contents[patch.file] = None if patch.lines is None else list(patch.lines)
            continue
        lines = contents.get(patch.file) or _lines((tree / patch.file).read_bytes())
        lines[slice(*patch.span)] = patch.lines
        contents[patch.file] = lines
    return {file: None if lines is None else b"".join(lines) for file, lines in contents.items()}
