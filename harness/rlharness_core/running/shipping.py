"""Where a worker finds the user's code: in the project itself, or in a copy that is sent to it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rlharness_core.experiments.command import Job
from rlharness_core.experiments.experiment import Experiment
from rlharness_core.launching.watchdog import scratch_folder
from rlharness_core.records.errors import UsageError
from rlharness_core.records.manifest import CodeState
from rlharness_core.records.progress import note
from rlharness_core.running.worker import WorkerSpec
from rlharness_core.sources.bundle import CodeBundle
from rlharness_core.sources.checkouts import check_out, git_files_without_history
from rlharness_core.sources.files import code_files, is_script, walk
from rlharness_core.sources.git import repository_root
from rlharness_core.sources.project import STATE_FOLDER
from rlharness_core.sources.provenance import working_tree_state
from rlharness_core.sources.roots import source_roots
from rlharness_core.sources.versions import VersionStore

MAX_UNTRACKED_FILE_BYTES = 1_000_000
"""Outside git nothing says what is data, so of other files than Python's only small ones go."""


class ImportPaths(NamedTuple):
    """Paths are relative to the project, where they lie inside it."""

    folder: str
    """Where the user stands."""
    import_folders: tuple[str, ...]


def import_paths(project: Path, start: Path, job: Job | None) -> ImportPaths:
    """The user's modules may be where they stand, beside the experiment, or in a source root."""
    beside = [job.folder] if isinstance(job, Experiment) and job.folder else []
    folders = [start, *beside, *(project / root for root in source_roots(project))]
    named = [f.relative_to(project) if f.is_relative_to(project) else f for f in folders]
    return ImportPaths(named[0].as_posix(), tuple(dict.fromkeys(f.as_posix() for f in named)))


def spec_in_place(project: Path, paths: ImportPaths, python: str | None = None) -> WorkerSpec:
    """For a worker that runs the working tree itself."""
    folders = tuple(str(project / folder) for folder in paths.import_folders)
    start = project / paths.folder
    return WorkerSpec(
        python, None, str(project), folders, str(start if start.is_dir() else project)
    )


def named_files(settings: Any, project: Path, paths: ImportPaths) -> tuple[str, ...]:
    """The project's files that settings name by a relative path, such as a checkpoint."""
    if isinstance(settings, Mapping | list | tuple):
        values = settings.values() if isinstance(settings, Mapping) else settings
        return tuple(name for value in values for name in named_files(value, project, paths))
    if not isinstance(settings, str) or Path(settings).is_absolute():
        return ()
    path = Path(os.path.normpath(project / paths.folder / settings))
    inside = os.path.isfile(path) and path.is_relative_to(project)  # noqa: PTH113 (never raises)
    return (path.relative_to(project).as_posix(),) if inside else ()


def project_bundle(project: Path, paths: ImportPaths, named: Sequence[str]) -> CodeBundle:
    """The project as git sees it, with the `named` files even if they are ignored."""
    with scratch_folder("code-") as scratch:
        history: dict[str, bytes] = {}
        if repository_root(project) == project:
            tree = scratch / "tree"
            version = VersionStore(project, scratch / "objects").of_working_tree()
            for missing in check_out(version, tree):
                note(f"note: {missing.message}")
            history = git_files_without_history(tree)
            names = [path.relative_to(tree) for path in walk(tree)]
            files = {name.as_posix(): tree / name for name in names if ".git" not in name.parts}
        else:
            files = dict(_plain_files(project, ""))
        roots = list(paths.import_folders)
        for index, folder in enumerate(paths.import_folders):
            if Path(folder).is_absolute():
                roots[index] = f"{STATE_FOLDER}/outside-{index}"
                files |= _plain_files(Path(folder), f"{roots[index]}/")
        # A link to a file elsewhere on this machine would dangle on another.
        links = [name for name, path in files.items() if path.is_symlink()]
        files |= {n: (project / n).resolve() for n in (*named, *links) if (project / n).is_file()}
        files = {name: path.resolve() if path.is_file() else path for name, path in files.items()}
        return CodeBundle.of_files(files, roots, paths.folder, history)


def recorded_state(project: Path) -> CodeState:
    """The working tree as a run records it. It is empty where there is no repository to read."""
    if repository_root(project) is None:
        return CodeState()
    with scratch_folder("code-") as scratch:
        try:
            return working_tree_state(VersionStore(project, scratch))
        except UsageError as error:
            note(f"note: the code is not recorded, because {error}")
            return CodeState()


def working_code_id(project: Path) -> str:
    """The tree id of the tracked files and the untracked scripts. Outside of git it is empty."""
    if not code_files(project):
        return ""
    with scratch_folder("code-") as scratch:
        versions = VersionStore(project, scratch)
        return versions.of_working_tree(lambda _, names: filter(is_script, names)).tree_id


def _plain_files(folder: Path, prefix: str) -> Iterator[tuple[str, Path]]:
    for path in walk(folder, hidden=False):
        if path.suffix == ".py" or path.lstat().st_size <= MAX_UNTRACKED_FILE_BYTES:
            yield prefix + path.relative_to(folder).as_posix(), path
