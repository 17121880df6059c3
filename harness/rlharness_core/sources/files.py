"""Which files of a folder belong to the project, as opposed to its tools and by-products."""

import functools
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from rlharness_core.sources.git import ask, git, repository_root, split_names
from rlharness_core.sources.privacy import is_code

_INSTALLED = {"site-packages", "dist-packages", "__pycache__", ".git", ".rlharness"}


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


def belongs_to(tree: Path, file: Path | str) -> bool:
    """Whether a file is the project's own, and not part of an interpreter that is kept there."""
    name = str(file).removeprefix(f"{tree}/")
    is_inside = name != str(file) and _INSTALLED.isdisjoint(name.split("/"))
    return is_inside and not str(file).startswith(f"{sys.base_prefix}/lib/")


def code_files(project: Path) -> list[str]:
    """The tracked files and the untracked code. Outside of git there are none."""
    if repository_root(project) is None or ask(project, "rev-parse", "--git-dir") is None:
        return []
    tracked = split_names(git(project, "ls-files", "-z", "--recurse-submodules"))
    return [*tracked, *filter(is_code, untracked_files(project))]


def copy_tree(source: Path, target: Path) -> None:
    """With links, modes and times. This is several times as fast as `shutil.copytree`."""
    copying = subprocess.run(["cp", "-RPp", source, target], capture_output=True)
    if copying.returncode:
        raise OSError(copying.stderr.decode(errors="replace").partition("\n")[0])


def walk(tree: Path, *, hidden: bool = True) -> Iterator[Path]:
    """The files and links under a folder, apart from those in generated folders."""
    for entry in os.scandir(tree):
        if entry.name.startswith(".") and not hidden:
            continue
        if entry.is_symlink() or entry.is_file():
            yield Path(entry)
        elif entry.is_dir() and not is_generated(Path(entry)):
            yield from walk(Path(entry), hidden=hidden)
