"""Record a version of the code as a commit and a diff, which is what a stored run keeps."""

import os
from collections.abc import Collection
from pathlib import Path

from rlharness_core.records.manifest import CodeState
from rlharness_core.sources.git import git, split_names
from rlharness_core.sources.project import STATE_FOLDER
from rlharness_core.sources.versions import VersionStore


def working_tree_state(store: VersionStore) -> CodeState:
    """The working tree, without its hidden files and the untracked ones that are not code."""
    version = store.of_working_tree(lambda _: False)
    committed = store.of_patch(version.commit)
    hidden = set(filter(version.is_private, store.changed_paths(committed, version)))
    diff = store.patch(committed, store.with_files_of(version, committed, hidden))
    return CodeState(version.commit, diff, tuple(sorted(version.untracked_data | hidden)))


def unrecorded_files(repository: Path, *, ignored_only: bool) -> list[str]:
    """What git does not record, such as data and built extensions. A whole folder is one name."""
    options = ("--exclude-standard", "--ignored") if ignored_only else ()
    return split_names(git(repository, "ls-files", "-z", "--others", "--directory", *options))


def link_all_but(
    project: Path, names: Collection[str], target: Path, omitted: Collection[str]
) -> tuple[str, ...]:
    """Link these files and folders of a project into `target`, and return the links' names.

    Nothing that is `omitted` can be reached there, so the folders above it are real ones.
    """
    above_omitted, links = {folder for name in omitted for folder in Path(name).parents}, []

    def link(name: Path) -> None:
        source, place = project / name, target / name
        if name.as_posix() in omitted or name.name in ("__pycache__", STATE_FOLDER):
            return
        is_partly_there = name in above_omitted or (place.is_dir() and not place.is_symlink())
        if source.is_dir() and is_partly_there:
            place.mkdir(parents=True, exist_ok=True)
            for entry in source.iterdir():
                link(name / entry.name)
        elif source.exists() and not os.path.lexists(place):
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(source)
            links.append(name.as_posix())

    for name in sorted(names):
        link(Path(name))
    return tuple(links)
