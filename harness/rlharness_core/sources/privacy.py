"""Which files of a project may hold secrets, so that their content is never stored or sent."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

_CODE_SUFFIXES = (
    *(".py", ".pyi", ".pyx", ".pxd", ".sh", ".bash"),
    *(".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".rs"),
)
_OF_GIT = (".gitignore", ".gitattributes", ".gitmodules")
_MOST_FILES_SEARCHED, _LARGEST_SEARCHED_BYTES = 200, 1 << 14


def is_code(name: str) -> bool:
    """Whether an untracked file is code. Any other may be a credential, or an earlier output."""
    return name.endswith(_CODE_SUFFIXES) and not is_hidden(name)


def is_hidden(name: str) -> bool:
    """Whether it, or a folder above it, starts with a dot. Git's own rules are public anyway."""
    *folders, last = name.split("/")
    return any(part.startswith(".") for part in (*folders, "" if last in _OF_GIT else last))


def private_texts(project: Path, names: Iterable[str]) -> Iterator[str]:
    """The small ones of these files, and `.env`, whose secrets a trainer might print or save."""
    nearest_first = sorted({".env", *names}, key=lambda name: (name.count("/"), name))
    for name in itertools.islice(nearest_first, _MOST_FILES_SEARCHED):
        path = project / name
        with contextlib.suppress(OSError):
            if path.is_file() and path.stat().st_size <= _LARGEST_SEARCHED_BYTES:
                yield path.read_text("utf-8", "replace")
