"""Where a worker finds the user's code: in the project itself, or in a copy that is sent to it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rlharness_core.experiments.experiment import Experiment
from rlharness_core.running.worker import WorkerSpec
from rlharness_core.sources.bundle import CodeBundle, walk
from rlharness_core.sources.git import repository_root, working_tree_files
from rlharness_core.sources.project import STATE_FOLDER
from rlharness_core.sources.roots import source_roots

MAX_UNTRACKED_FILE_BYTES = 1_000_000
"""Outside git nothing says what is data, so of other files than Python's only small ones go."""
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


class Place(NamedTuple):
    """Paths are relative to the project, where they lie inside it."""

    folder: str
    """Where the user stands."""
    import_folders: tuple[str, ...]


def place_of(project: Path, start: Path, experiment: Experiment | None) -> Place:
    """The user's modules may be where they stand, beside the experiment, or in a source root."""
    beside = [experiment.folder] if experiment and experiment.folder else []
    folders = [start, *beside, *(project / root for root in source_roots(project))]
    named = [f.relative_to(project) if f.is_relative_to(project) else f for f in folders]
    return Place(named[0].as_posix(), tuple(dict.fromkeys(f.as_posix() for f in named)))


def spec_in_place(project: Path, place: Place, python: str | None = None) -> WorkerSpec:
    """For a worker that runs the working tree itself."""
    folders = tuple(str(project / folder) for folder in place.import_folders)
    start = project / place.folder
    return WorkerSpec(
        python, None, str(project), folders, str(start if start.is_dir() else project)
    )


def named_files(settings: Any, project: Path, place: Place) -> tuple[str, ...]:
    """The project's files that settings name by a relative path, such as a checkpoint."""
    if isinstance(settings, Mapping | list | tuple):
        values = settings.values() if isinstance(settings, Mapping) else settings
        return tuple(name for value in values for name in named_files(value, project, place))
    if not isinstance(settings, str) or Path(settings).is_absolute():
        return ()
    path = Path(os.path.normpath(project / place.folder / settings))
    inside = os.path.isfile(path) and path.is_relative_to(project)  # noqa: PTH113 (never raises)
    return (path.relative_to(project).as_posix(),) if inside else ()


def project_bundle(project: Path, place: Place, named: Sequence[str]) -> CodeBundle:
    """The project as git sees it, with the `named` files even if they are ignored."""
    if repository_root(project) == project:
        files = {name: project / name for name in working_tree_files(project)}
    else:
        files = dict(_plain_files(project, ""))
    roots = list(place.import_folders)
    for index, folder in enumerate(place.import_folders):
        if Path(folder).is_absolute():
            roots[index] = f"{STATE_FOLDER}/outside-{index}"
            files |= _plain_files(Path(folder), f"{roots[index]}/")
    files |= {name: project / name for name in named}
    # A link to a file elsewhere on this machine would dangle on another.
    files = {name: path.resolve() if path.is_file() else path for name, path in files.items()}
    return CodeBundle.of_files(files.items(), roots, place.folder)


def _plain_files(folder: Path, prefix: str) -> Iterator[tuple[str, Path]]:
    for path in walk(folder, _ENVIRONMENT_MARKS, hidden=False):
        if path.suffix == ".py" or path.lstat().st_size <= MAX_UNTRACKED_FILE_BYTES:
            yield prefix + path.relative_to(folder).as_posix(), path
