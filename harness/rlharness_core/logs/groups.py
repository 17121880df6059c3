"""Groups of runs from a path or a stored name: the way into this package."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from rlharness_core.logs import files, layout
from rlharness_core.logs.layout import RunFiles
from rlharness_core.logs.log import Reading
from rlharness_core.logs.runs import merge_logs
from rlharness_core.records import progress
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import RunGroup, RunHistory
from rlharness_core.records.text import first_lines

MAX_NOTES_SHOWN = 10


class NoLogsError(UsageError):
    """A folder that has no log in it."""


class _GroupStore(Protocol):
    def load_group(self, name: str, /) -> RunGroup: ...


@dataclass(frozen=True)
class FoundRun:
    """A run, with the file or folder that it was read from and its name inside that."""

    history: RunHistory
    source: Path
    part: str


def load_group(name_or_path: str | Path, open_store: Callable[[], _GroupStore]) -> RunGroup:
    """The logs at a path, or else the stored group or run of that name."""
    if isinstance(name_or_path, Path):
        return read_group(name_or_path)
    if os.path.exists(os.path.expanduser(name_or_path)):  # noqa: PTH110, PTH111 - any name is safe
        try:
            return read_group(name_or_path)
        except NoLogsError as no_logs:
            # A group may be named like a folder of code.
            try:
                return open_store().load_group(name_or_path)
            except UsageError:
                raise no_logs from None
    if name_or_path.startswith(("/", "./", "../", "~/")):
        return read_group(name_or_path)
    return open_store().load_group(name_or_path)


def read_group(path: str | Path) -> RunGroup:
    """The runs in a file or a folder, named as the path was written. Notes go to stderr."""
    reading = Reading()
    found = find_runs([Path(path).expanduser()], reading)
    show_notes(reading.notes)
    return RunGroup(str(Path(path)), tuple(run.history for run in found))


def read_run(folder: Path) -> RunHistory | None:
    """All logs under a folder as one run, or None if they hold no point."""
    reading = Reading()
    paths = files.find_logs(folder) if folder.is_dir() else []
    files.refuse_oversized(paths)
    runs = layout.folder_runs(folder, layout.read_found(folder.parent, paths, reading), reading)
    if len(runs) > 1:
        raise UsageError(f"{folder}: the logs hold {len(runs)} runs; write only this seed's there")
    history = merge_logs(folder.name, folder, runs[0].logs, reading)
    show_notes(reading.notes)
    return history if history.curves else None


def find_runs(
    paths: Sequence[Path], reading: Reading, *, run_folders: bool = False
) -> list[FoundRun]:
    """The runs of one group, from files and folders.

    With `run_folders`, a folder that one logger filled is one run, and not a group of its files.
    """
    for path in paths:
        if not path.is_file() and not path.is_dir():
            raise UsageError(f"{path}: no such file or folder")
    paths = _without_repeats(paths)
    named = [path for path in paths if path.is_file()]
    folders = {path: files.find_logs(path) for path in paths if path.is_dir()}
    files.refuse_oversized([*named, *(file for found in folders.values() for file in found)])
    runs = layout.loose_runs([item for path in named for item in files.read_file(path, reading)])
    for folder, found in folders.items():
        runs += _runs_of_folder(folder, found, reading, run_folders)
    runs.sort(key=lambda run: files.natural_order(run.source / run.part))
    # The deepest folder that holds them all: labels are paths from there.
    top = Path(os.path.commonpath([run.source.absolute().parent for run in runs]))
    return [_history(run, top, len(runs), reading) for run in runs]


def show_notes(notes: Sequence[str]) -> None:
    """Print how the files were understood, without drowning the answer."""
    for note in first_lines(notes, MAX_NOTES_SHOWN):
        progress.note(f"note: {note}")


def _without_repeats(paths: Sequence[Path]) -> list[Path]:
    """A path that is named twice, or that lies in another, would count its runs twice."""
    targets = {path.resolve(): path for path in paths}
    return [path for target, path in targets.items() if targets.keys().isdisjoint(target.parents)]


def _runs_of_folder(
    folder: Path, paths: Sequence[Path], reading: Reading, run_folders: bool
) -> list[RunFiles]:
    known_notes = len(reading.notes)
    contents = layout.read_found(folder, paths, reading)
    if not contents:
        reason = "".join(f"; {note}" for note in reading.notes[known_notes:][:1])
        raise NoLogsError(f"{folder}: no logs ({files.FORMATS}) in it or below it{reason}")
    if layout.is_one_loggers_folder(folder, contents):
        if run_folders:
            reading.note(folder, "read as one run, because one logger writes these files together")
            return layout.folder_runs(folder, contents, reading)
        reading.note(
            folder,
            "these files look like one run's, but loose files count as a run each;"
            " name the folder above it, or import it",
        )
    loose = layout.loose_runs([item for item in contents if item.path.parent == folder])
    return loose + layout.subfolder_runs(folder, contents, reading)


def _history(run: RunFiles, top: Path, run_count: int, reading: Reading) -> FoundRun:
    label = Path(os.path.relpath(run.source.absolute(), top)).as_posix()
    if run.part and run_count > 1:
        label = f"{label}: {run.part}"
    history = merge_logs(label, run.source, run.logs, reading)
    if not history.curves:
        # A seed that crashed at once must not just go missing from its group.
        which = f"{run.source}, run {run.part!r}" if run.part else run.source
        raise UsageError(
            f"{which}: the log is empty, with no data points; run it again or remove it"
        )
    return FoundRun(history, run.source, run.part)
