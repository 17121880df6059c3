"""Record a version of the code as a commit and a diff, which is what a stored run keeps."""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path

from rlharness_core.records.manifest import CodeState
from rlharness_core.sources.git import git, split_names
from rlharness_core.sources.versions import CodeVersion, VersionStore

MAX_UNTRACKED_DATA_BYTES = 1_000_000
"""For all untracked files together, Python files aside: every seed's run stores the diff."""


def working_tree_state(store: VersionStore) -> CodeState:
    """The working tree, without the untracked files that are hidden or too large to store."""
    left_out: list[str] = []

    def choose(repository: Path, names: list[str]) -> list[str]:
        included = _worth_storing(repository, names)
        inside = repository.relative_to(store.repository)
        left_out.extend((inside / name).as_posix() for name in set(names) - set(included))
        return included

    return state_of(store.of_working_tree(choose), left_out)


def state_of(version: CodeVersion, left_out: Collection[str] = ()) -> CodeState:
    diff = version.store.patch(version.store.of_patch(version.commit), version)
    return CodeState(version.commit, diff, tuple(sorted(left_out)))


def link_unrecorded(
    repository: Path, state: CodeState, target: Path, outputs: Collection[str] = ()
) -> None:
    """Link what git does not record, such as data and built extensions, into `target`."""
    options = ("-z", "--others", "--exclude-standard", "--ignored", "--directory")
    ignored = sorted(split_names(git(repository, "ls-files", *options)))
    link_all_but(repository, (*ignored, *state.left_out), target, outputs)


def link_all_but(
    project: Path, names: Collection[str], target: Path, outputs: Collection[str]
) -> None:
    """Link these files and folders of a project into `target`.

    `outputs` are files that a run writes. Neither they nor a folder above them is linked, so that
    running it again overwrites nothing of the user's.
    """
    above_outputs = {folder for name in outputs for folder in Path(name).parents}

    def link(name: Path) -> None:
        source = project / name
        if name.as_posix() in outputs or name.name == "__pycache__" or not source.exists():
            return
        if name in above_outputs:
            for entry in source.iterdir():
                link(name / entry.name)
        elif not os.path.lexists(target / name):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).symlink_to(source)

    for name in names:
        link(Path(name))


def _worth_storing(repository: Path, names: list[str]) -> list[str]:
    """The smallest files go first. A hidden one, such as `.env`, may hold secrets."""
    sizes = {}
    for name in names:
        with contextlib.suppress(FileNotFoundError):  # It was another program's temporary file.
            sizes[name] = 0 if name.endswith(".py") else (repository / name).lstat().st_size
    included, data_bytes = [], 0
    for name in sorted(sizes, key=sizes.__getitem__):
        hidden = any(part.startswith(".") for part in Path(name).parts)
        if not (
            hidden or name.endswith("/") or data_bytes + sizes[name] > MAX_UNTRACKED_DATA_BYTES
        ):
            included.append(name)
            data_bytes += sizes[name]
    return included
