"""Which files make up which run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

from rlharness_core.logs.files import read_file
from rlharness_core.logs.log import Log, NoStepsError, NotALogError, Reading
from rlharness_core.logs.monitor import Episodes, merge_monitors, split_into_runs
from rlharness_core.logs.runs import start_over
from rlharness_core.records.errors import UsageError

Contents = Sequence[Log | Episodes]
_FIXED_NAMES = ("tensorboard", "monitor")
_EVALUATION = re.compile(r"(?<![a-z])(eval|evaluation|test|val|valid|validation)(?![a-z])")


@dataclass(frozen=True)
class RunFiles:
    """The logs of one run, and the file or folder that stands for it."""

    source: Path
    logs: Sequence[Log]
    part: str = ""


def read_found(folder: Path, paths: Sequence[Path], reading: Reading) -> list[Log | Episodes]:
    """Read files that were found in a folder, where not every file need be a log."""
    contents: list[Log | Episodes] = []
    stepless = {}
    for path in paths:
        try:
            contents += read_file(path, reading)
        except NotALogError as error:
            if path.suffix.lower() != ".json":
                reading.notes.append(f"passed over {error}")
        except NoStepsError as error:
            stepless[path] = str(error)
    with_logs = _by_subfolder(folder, contents)
    for path, problem in stepless.items():
        if with_logs.keys().isdisjoint(path.parents):
            raise UsageError(f"{problem}; if it is not a run, move it")
        reading.notes.append(f"passed over {problem}")
    return contents


def loose_runs(contents: Contents) -> list[RunFiles]:
    """One run for each file, or each run inside it, but one for all of a run's monitor files."""
    runs = [RunFiles(log.path, [log], log.part) for log in contents if isinstance(log, Log)]
    monitors = split_into_runs([file for file in contents if isinstance(file, Episodes)])
    return runs + [RunFiles(files[0].path, [merge_monitors(files)]) for files in monitors]


def subfolder_runs(folder: Path, contents: Contents, reading: Reading) -> list[RunFiles]:
    """One run for each subfolder, unless that only holds the folders of several runs."""
    runs: list[RunFiles] = []
    for subfolder, own in _by_subfolder(folder, contents).items():
        if _holds_several_runs(subfolder, own):
            runs += subfolder_runs(subfolder, own, reading)
        else:
            runs += folder_runs(subfolder, own, reading)
    return runs


def folder_runs(folder: Path, contents: Contents, reading: Reading) -> list[RunFiles]:
    """Everything in the folder as one run, unless a file itself tells several apart."""
    logs = _training_logs(folder, contents, reading)
    parts = list(dict.fromkeys(log.part for log in logs if log.part))
    if len(parts) < 2:
        return [RunFiles(folder, logs)]
    if any(log.metrics and not log.part for log in logs):
        raise UsageError(
            f"{folder}: one file holds several runs, and the others do not say which they belong"
            " to; name that file alone, or move it"
        )
    return [RunFiles(folder, [log for log in logs if log.part == part], part) for part in parts]


def is_one_loggers_folder(folder: Path, contents: Contents) -> bool:
    """Whether the files have the fixed names that one logger gives, with no run in them twice."""
    below = [item for item in contents if item.path.parent != folder]
    loose = loose_runs([item for item in contents if item.path.parent == folder])
    logs = [log for run in loose for log in run.logs]
    return (
        len(logs) + bool(below) > 1
        and all(_is_evaluation(folder, item.path) for item in below)
        and all(log.kind in _FIXED_NAMES or log.path.stem.lower() == "progress" for log in logs)
        and not any(start_over([first], [second]) for first, second in combinations(logs, 2))
    )


def _training_logs(folder: Path, contents: Contents, reading: Reading) -> list[Log]:
    """Monitor files become one log, and evaluation is kept apart from training."""
    evaluation = [item for item in contents if _is_evaluation(folder, item.path)]
    if len(evaluation) == len(contents):
        evaluation = []
    training = [item for item in contents if not any(item is other for other in evaluation)]
    logs = [log for log in training if isinstance(log, Log)]
    if monitors := [file for file in training if isinstance(file, Episodes)]:
        logs.append(merge_monitors(monitors))
    for item in evaluation:
        if isinstance(item, Episodes):
            reading.note(item.path, "evaluation episodes have no training step: left out")
        else:
            metrics = {
                name if _EVALUATION.search(name) else f"eval/{name}": points
                for name, points in item.metrics.items()
            }
            logs.append(replace(item, metrics=metrics))
    return logs


def _is_evaluation(folder: Path, path: Path) -> bool:
    """By the names below the run's folder. An event file's name only tells its host."""
    parts = [part for part in path.relative_to(folder).parts if "tfevents" not in part]
    return bool(_EVALUATION.search("/".join(parts).lower()))


def _by_subfolder(folder: Path, contents: Contents) -> dict[Path, list[Log | Episodes]]:
    subfolders: dict[Path, list[Log | Episodes]] = {}
    for item in contents:
        if item.path.parent != folder:
            subfolders.setdefault(folder / item.path.relative_to(folder).parts[0], []).append(item)
    return subfolders


def _holds_several_runs(folder: Path, contents: Contents) -> bool:
    if any(item.path.parent == folder for item in contents):
        return False
    subfolders = _by_subfolder(folder, contents)
    if len(subfolders) == 1:
        return _holds_several_runs(*next(iter(subfolders.items())))
    candidates = [
        _training_logs(subfolder, own, Reading())
        for subfolder, own in subfolders.items()
        if not _is_evaluation(folder, subfolder)
    ]
    return any(start_over(first, second) for first, second in combinations(candidates, 2))
