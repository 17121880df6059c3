"""A copy of the base that differs from it only in what any change brings along."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from rlharness_core.checking.gather.sides import Side
from rlharness_core.sources.files import copy_tree
from rlharness_core.sources.git import git

_FIRST_COMMENTS = re.compile(rb"(\xef\xbb\xbf)?(#.*\n)*")
"""A shebang and an encoding must stay where they are."""
_GIT_SETTINGS = {
    **{"user.name": "control", "user.email": "control@example.invalid"},
    **{"commit.gpgSign": False, "core.hooksPath": os.devnull, "core.fsmonitor": False},
}


def control_side(base: Side, changed: Iterable[str], folder: Path) -> Side:
    """It has another commit, uncommitted edits, and other line numbers in the changed Python."""
    copy_tree(base.tree, folder)
    if base.version.commit:
        words = ("commit-tree", "HEAD^{tree}", "-p", "HEAD", "-m", "A control run")
        commit = git(folder, *words, config=_GIT_SETTINGS).decode().strip()
        git(folder, "update-ref", "HEAD", commit, config=_GIT_SETTINGS)
    scripts = [word for word in base.command if word.endswith(".py")]
    paths = {*(folder / name for name in changed), *(folder / base.folder / s for s in scripts)}
    for path in (path for path in paths if path.suffix == ".py" and path.is_file()):
        if path.resolve().is_relative_to(folder.resolve()):  # A link may lead to the user's own.
            source = path.read_bytes()
            path.write_bytes(_FIRST_COMMENTS.sub(rb"\g<0># A control run.\n", source, count=1))
    return replace(base, tree=folder)
