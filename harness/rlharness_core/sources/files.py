"""Which files of a folder belong to the project, as opposed to its tools and by-products."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

from rlharness_core.sources.git import ask, git, repository_root, split_names


def is_generated(folder: Path) -> bool:
    """Whether a folder holds bytecode or installed packages, which are never the project's own."""
    marks = ("pyvenv.cfg", "conda-meta")
    by_name = folder.name in ("__pycache__", "site-packages")
    return by_name or any((folder / mark).exists() for mark in marks)


def untracked_files(repository: Path) -> list[str]:
    """The files that git neither tracks nor ignores. A nested repository ends with a slash."""

    @functools.cache
    def is_own(folder: Path) -> bool:
        return not folder.parts or (is_own(folder.parent) and not is_generated(repository / folder))

    listed = split_names(git(repository, "ls-files", "-z", "--others", "--exclude-standard"))
    return [name for name in listed if is_own(Path(name).parent)]


def is_script(name: str) -> bool:
    """Whether an untracked file is code. Any other may well be what an earlier run wrote."""
    return name.endswith((".py", ".sh"))


def code_files(project: Path) -> list[str]:
    """The tracked files and the untracked scripts. Outside of git there are none."""
    if repository_root(project) is None or ask(project, "rev-parse", "--git-dir") is None:
        return []
    tracked = split_names(git(project, "ls-files", "-z", "--recurse-submodules"))
    return [*tracked, *filter(is_script, untracked_files(project))]


def walk(tree: Path, *, hidden: bool = True) -> Iterator[Path]:
    """The files and links under a folder, apart from those in generated folders."""
    for entry in os.scandir(tree):
        if entry.name.startswith(".") and not hidden:
            continue
        if entry.is_symlink() or entry.is_file():
            yield Path(entry)
        elif entry.is_dir() and not is_generated(Path(entry)):
            yield from walk(Path(entry), hidden=hidden)
