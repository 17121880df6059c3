"""What a changed file is for, as far as its path says."""

import re
from pathlib import PurePosixPath

from rlharness_core.changes.edits import Edit

_OTHER_FOLDERS = {"test", "tests", "doc", "docs", "example", "examples", "tutorials"}
_OTHER_FILES = ("test_*.py", "*_test.py", "tests.py", "conftest.py", "*.md", "*.rst")
_COMPILED_SUFFIXES = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".pxd", ".pyx", ".rs")
_PIN_FILES = (
    *("*requirements*.txt", "*requirements*.in", "requirements/*", "constraints*.txt"),
    *("*.lock", "pylock*.toml", "Pipfile", "environment*.y*ml", "conda*.y*ml"),
)
_PROJECT_FILES = ("pyproject.toml", "setup.cfg")
_VERSION_BOUND = re.compile(r"""([=<>~!]=|[<>]|["']\^)\s*\d""")


def is_beside_the_trainer(path: str) -> bool:
    """A test, a page of the docs or an example. That holds only while no run loads it."""
    place = PurePosixPath(path)
    return bool(_OTHER_FOLDERS & {*place.parent.parts}) or any(map(place.match, _OTHER_FILES))


def is_compiled(path: str) -> bool:
    return path.endswith(_COMPILED_SUFFIXES)


def is_pin(edit: Edit) -> bool:
    """Whether it alters which packages are to be installed."""
    place = PurePosixPath(edit.file)
    if any(map(place.match, _PROJECT_FILES)):
        return bool(_VERSION_BOUND.search(edit.cause.text))
    return any(map(place.match, _PIN_FILES)) and edit.suspicion > 0
