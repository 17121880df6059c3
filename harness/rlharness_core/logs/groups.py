"""Groups of runs from a path or a stored name: the way into this package."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from rlharness_core.logs import files, layout, naming
from rlharness_core.logs.configs import config_of_run, identity_in
from rlharness_core.logs.layout import RunFiles
from rlharness_core.logs.log import ReadOptions, unpacked
from rlharness_core.logs.runs import merge_logs
from rlharness_core.records import progress
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import RunGroup, RunHistory
from rlharness_core.records.text import first_lines

MAX_NOTES_SHOWN = 10


class NoLogsError(UsageError):
    """A folder that has no log in it."""


class _GroupStore(Protocol):
    def load_group(self, name: str, where: Mapping[str, Any] | None, /) -> RunGroup: ...


@dataclass(frozen=True)
class FoundRun:
    """A run, with the file or folder that it was read from and its name inside that."""

    history: RunHistory
    source: Path
    part: str


def load_group(
    name_or_path: str | Path,
    open_store: Callable[[], _GroupStore],
    layout: str | None = None,
    where: Mapping[str, Any] | None = None,
) -> RunGroup:
    """The logs at a path, or else the stored group or run of that name.

    Of a stored name that was trained with several configs, `where` picks the one with these values.
    """
    if isinstance(name_or_path, Path):
        return read_group(name_or_path, layout)
    if os.path.exists(os.path.expanduser(name_or_path)):  # noqa: PTH110, PTH111 - any name is safe
        try:
            return read_group(name_or_path, layout)
        except NoLogsError as no_logs:
            # A group may be named like a folder of code.
            try:
                return open_store().load_group(name_or_path, where)
            except UsageError:
                raise no_logs from None
    if name_or_path.startswith(("/", "./", "../", "~/")):
        return read_group(name_or_path, layout)
    return open_store().load_group(name_or_path, where)


def read_group(path: str | Path, layout: str | None = None) -> RunGroup:
    """The runs in a file or a folder, named as the path was written. Notes go to stderr."""
    reading = ReadOptions(layout=layout)
    found = find_runs([Path(path).expanduser()], reading)
    show_notes(reading.notes)
    return RunGroup(str(Path(path)), tuple(run.history for run in found))


def read_run(folder: Path) -> RunHistory | None:
    """All logs under a folder as one run, or None if they hold no point."""
    reading = ReadOptions(is_one_run=True)
    paths = _small_enough(files.find_logs(folder) if folder.is_dir() else [], reading)
    runs = layout.folder_runs(folder, layout.read_found(folder.parent, paths, reading), reading)
    if len(runs) > 1:
        raise UsageError(f"{folder}: the logs hold {len(runs)} runs; write only this seed's there")
    history = merge_logs(folder.name, folder, runs[0].logs, reading)
    show_notes(reading.notes)
    return history if history.curves else None


def _small_enough(paths: Sequence[Path], reading: ReadOptions) -> list[Path]:
    """A run may write what it likes, such as samples, so a file past the limits is passed over."""
    kept, total_bytes = set(), 0
    for path in sorted(paths, key=lambda path: path.stat().st_size):
        size = path.stat().st_size
        if size <= min(files.size_limit(path), files.MAX_GROUP_BYTES - total_bytes):
            kept.add(path)
            total_bytes += size
        else:
            reading.notes.append(f"{path.name} is too large to read as a log, and is passed over")
    return [path for path in paths if path in kept]


def find_runs(paths: Sequence[Path], reading: ReadOptions) -> list[FoundRun]:
    """The runs of one group, from files and folders, each with its task, variant and seed."""
    if reading.layout is not None:
        naming.layout_pattern(reading.layout)  # A mistake in it shows before the slow part.
    for path in paths:
        if not path.is_file() and not path.is_dir():
            raise UsageError(f"{path}: no such file or folder")
    paths = _without_repeats(paths)
    named = [path for path in paths if path.is_file()]
    folders = {path: files.find_logs(path) for path in paths if path.is_dir()}
    files.refuse_oversized([*named, *(file for found in folders.values() for file in found)])
    runs = layout.loose_runs([item for path in named for item in files.read_file(path, reading)])
    for folder, found in folders.items():
        runs += _runs_of_folder(folder, found, reading)
    runs.sort(key=lambda run: files.natural_order(run.source / run.part))
    # The deepest folder that holds them all: labels are paths from there.
    top = Path(os.path.commonpath([run.source.absolute().parent for run in runs]))
    root = paths[0].absolute()
    if len(paths) > 1:
        root = Path(os.path.commonpath([path.absolute().parent for path in paths]))
    sources = dict.fromkeys(run.source for run in runs)
    configs = {source: config_of_run(source, reading) for source in sources}
    histories = [_history(run, top, len(runs), configs[run.source], reading) for run in runs]
    run_paths = [_run_path(run, root) for run in runs]
    named_runs = naming.name_runs(
        histories, run_paths, paths[0] if len(paths) == 1 else root, reading
    )
    return [FoundRun(new, run.source, run.part) for new, run in zip(named_runs, runs, strict=True)]


def show_notes(notes: Sequence[str]) -> None:
    """Print how the files were understood, up to a limit."""
    for note in first_lines(notes, MAX_NOTES_SHOWN):
        progress.note(f"note: {note}")


def _without_repeats(paths: Sequence[Path]) -> list[Path]:
    """A path that is named twice, or that lies in another, would count its runs twice."""
    targets = {path.resolve(): path for path in paths}
    return [path for target, path in targets.items() if targets.keys().isdisjoint(target.parents)]


def _runs_of_folder(folder: Path, paths: Sequence[Path], reading: ReadOptions) -> list[RunFiles]:
    known_notes = len(reading.notes)
    contents = layout.read_found(folder, paths, reading)
    if not contents:
        reason = "".join(f"; {note}" for note in reading.notes[known_notes:][:1])
        raise NoLogsError(f"{folder}: no logs ({files.FORMATS}) in it or below it{reason}")
    if layout.is_one_loggers_folder(folder, contents):
        return layout.folder_runs(folder, contents, reading)
    return layout.group_runs(folder, contents, reading)


def _run_path(run: RunFiles, root: Path) -> naming.RunPath:
    """The names that lead from the folder that the user gave to the run, or the given file's."""
    depth = len(root.parts) - root.is_file()
    names = list(run.source.absolute().parts[depth:])
    log = run.logs[0].path.absolute().parts[depth:]
    if run.source == run.logs[0].path:
        is_fixed = run.logs[0].kind in ("tensorboard", "evaluations")
        names[-1] = "" if is_fixed else unpacked(run.source).stem
    elif run.part and len({log.path for log in run.logs}) == 1:
        names = [*log[:-1], unpacked(run.logs[0].path).stem]
    else:  # A task's folder with a single seed in it stands for that run.
        names += [name for name in log[len(names) : -1] if "seed" in name.lower()]
    names += filter(None, [run.logs[0].run_name])
    return naming.RunPath(tuple(names), "/".join(log))


def _history(
    run: RunFiles, top: Path, run_count: int, config: dict[str, Any], reading: ReadOptions
) -> RunHistory:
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
    config = {**config, **history.config}
    configured = identity_in(config)
    return replace(
        history,
        env=history.env or configured.env,
        variant=history.variant or configured.variant,
        seed=configured.seed if history.seed is None else history.seed,
        config=config,
        source=str(run.source),
    )
