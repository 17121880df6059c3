"""Where a worker finds the user's code: in the project itself, or in a copy that is sent to it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from rlharness_core.execution.watchdog import scratch_folder
from rlharness_core.experiments.command import Job
from rlharness_core.experiments.experiment import Experiment
from rlharness_core.records.errors import UsageError
from rlharness_core.records.manifest import CodeState
from rlharness_core.records.progress import note
from rlharness_core.running.bundle import CodeBundle
from rlharness_core.sources.checkouts import check_out, git_files_without_history
from rlharness_core.sources.code import Code
from rlharness_core.sources.files import code_files, walk
from rlharness_core.sources.git import repository_root
from rlharness_core.sources.privacy import is_code, is_hidden
from rlharness_core.sources.project import STATE_FOLDER
from rlharness_core.sources.provenance import working_tree_state
from rlharness_core.sources.roots import source_roots
from rlharness_core.sources.versions import VersionStore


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


def working_tree(project: Path, paths: ImportPaths, recorded_ns: int) -> Code:
    """The project itself, to be run where it is."""
    folder = paths.folder if (project / paths.folder).is_dir() else "."
    return Code(project, paths.import_folders, folder, recorded_ns, in_place=True)


def named_files(settings: Any, project: Path, paths: ImportPaths) -> tuple[str, ...]:
    """The project's files that settings name by a relative path, such as a checkpoint."""
    if isinstance(settings, Mapping | list | tuple):
        values = settings.values() if isinstance(settings, Mapping) else settings
        return tuple(name for value in values for name in named_files(value, project, paths))
    if not isinstance(settings, str) or Path(settings).is_absolute():
        return ()
    path = Path(os.path.normpath(project / paths.folder / settings.rpartition("=")[2]))
    inside = os.path.isfile(path) and path.is_relative_to(project)  # noqa: PTH113 (never raises)
    return (path.relative_to(project).as_posix(),) if inside else ()


def bundle_of(code: Code, named: Sequence[str]) -> CodeBundle:
    """What another machine gets: tracked files, untracked code and the `named` files.

    Hidden files, and untracked ones that are not code, go only if they are named.
    """
    project = code.origin or code.tree
    with scratch_folder("code-") as scratch:
        code = code if code.origin else _checked_out(code, scratch)
        files = {path.relative_to(code.tree).as_posix(): path for path in walk(code.tree)}
        files = {n: p for n, p in files.items() if ".git" not in n.split("/") and not is_hidden(n)}
        files = {name: path for name, path in files.items() if name not in code.private}
        roots = list(code.source_roots)
        for index, folder in enumerate(roots):
            if Path(folder).is_absolute():
                roots[index] = f"{STATE_FOLDER}/outside-{index}"
                files |= {f"{roots[index]}/{n}": Path(folder, n) for n in _code_in(Path(folder))}
        # A link to a file elsewhere on this machine would dangle on another.
        links = [
            name for name, path in files.items() if path.is_symlink() and name not in code.lent
        ]
        for name in (*named, *links):
            own = code.tree / name
            source = own if own.is_file() or name in code.differing else project / name
            files |= {name: source.resolve()} if source.is_file() else {}
        files = {name: path for name, path in files.items() if not _is_above_any(name, named)}
        history = git_files_without_history(code.tree) if (code.tree / ".git").is_dir() else {}
        withheld = frozenset(name for name in code.private - files.keys() if not is_hidden(name))
        sent = replace(code, source_roots=tuple(roots), in_place=False)
        sent = replace(sent, private=frozenset(), withheld=withheld)
        return CodeBundle.of(sent, files, history)


def _checked_out(code: Code, scratch: Path) -> Code:
    project = code.tree
    code = replace(code, origin=project, recorded_ns=None)
    if repository_root(project) != project:
        names = {path.relative_to(project).as_posix() for path in walk(project, hidden=False)}
        return replace(code, private=frozenset(names.difference(_code_in(project))))
    version = VersionStore(project, scratch / "objects").of_working_tree(lambda _: False)
    for missing in check_out(version, scratch / "tree"):
        note(f"note: {missing.message}")
    return replace(code, tree=scratch / "tree", private=version.untracked_data)


def _code_in(folder: Path) -> Iterator[str]:
    return filter(is_code, (p.relative_to(folder).as_posix() for p in walk(folder, hidden=False)))


def _is_above_any(link: str, names: Sequence[str]) -> bool:
    """Whether a file that is sent would be unpacked through this link to a folder."""
    return any(name.startswith(f"{link}/") for name in names)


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
    """The tree id of the tracked files and the untracked code. Outside of git it is empty."""
    if not code_files(project):
        return ""
    with scratch_folder("code-") as scratch:
        versions = VersionStore(project, scratch)
        return versions.of_working_tree(lambda _: False).tree_id
