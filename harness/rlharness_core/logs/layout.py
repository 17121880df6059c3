"""Which files make up which run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

from rlharness_core.logs.files import read_file
from rlharness_core.logs.log import Log, NoStepsError, NotALogError, ReadOptions, unpacked
from rlharness_core.logs.monitor import Episodes, merge_monitors, split_into_runs
from rlharness_core.logs.runs import start_over
from rlharness_core.records.errors import UsageError
from rlharness_core.records.metric_names import FINAL_SCORES, STEP_AXIS, is_return

Contents = Sequence[Log | Episodes]
_FIXED_KINDS = ("tensorboard", "monitor", "evaluations")
_FIXED_NAMES = re.compile(
    r"progress|result|train|training|eval|evaluation|test|tb|tensorboard|csv|monitor|scalars"
)
"""What loggers call the files and folders of a single run."""
_RUN_NAME = re.compile(r"(?<![a-z])(seed|run|trial)[\W_]?\d|[_-]s\d+$", re.I)
_RANK = re.compile(r"(?<![a-z])(env|worker|rank|actor|proc)[\W_]?\d+")
_TRAINING = re.compile(r"(?<![a-z])(train|training)(?![a-z])")
_EVALUATION = re.compile(r"(?<![a-z])(eval|evaluation|test|val|valid|validation)(?![a-z])")


@dataclass(frozen=True)
class RunFiles:
    """The logs of one run, and the file or folder that stands for it."""

    source: Path
    logs: Sequence[Log]
    part: str = ""


def read_found(folder: Path, paths: Sequence[Path], reading: ReadOptions) -> list[Log | Episodes]:
    """Read files that were found in a folder, where not every file need be a log."""
    contents: list[Log | Episodes] = []
    stepless = {}
    for path in paths:
        try:
            contents += read_file(path, reading)
        except NotALogError as error:
            if unpacked(path).suffix.lower() != ".json":
                reading.notes.append(f"passed over {error}")
        except NoStepsError as error:
            stepless[path] = str(error)
    finals = [item for item in contents if _is_final_score(item)]
    if len(finals) < len(contents):
        # Beside curves, a table of final scores is a summary of the same runs.
        stepless |= {item.path: f"{item.path}: it has final scores only" for item in finals}
        contents = [item for item in contents if not _is_final_score(item)]
    with_logs = _by_subfolder(folder, contents)
    for path, problem in stepless.items():
        is_summary = path.parent == folder and any(item.path == path for item in finals)
        if with_logs.keys().isdisjoint(path.parents) and not is_summary:
            raise UsageError(f"{problem}; if it is not a run, move it")
        reading.notes.append(f"passed over {problem}")
    return contents


def loose_runs(contents: Contents) -> list[RunFiles]:
    """One run for each file, or each run inside it, but one for all of a run's monitor files."""
    runs = [RunFiles(log.path, [log], log.part) for log in contents if isinstance(log, Log)]
    monitors = split_into_runs([file for file in contents if isinstance(file, Episodes)])
    return runs + [RunFiles(files[0].path, [merge_monitors(files)]) for files in monitors]


def group_runs(folder: Path, contents: Contents, reading: ReadOptions) -> list[RunFiles]:
    """One run for each loose file and each subfolder, unless that holds several runs itself."""
    runs = _paired(folder, loose_runs([i for i in contents if i.path.parent == folder]), reading)
    for subfolder, own in _by_subfolder(folder, contents).items():
        if _holds_several_runs(subfolder, own):
            runs += group_runs(subfolder, own, reading)
        else:
            runs += folder_runs(subfolder, own, reading)
    return runs


def folder_runs(folder: Path, contents: Contents, reading: ReadOptions) -> list[RunFiles]:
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
    loose = loose_runs([item for item in contents if item.path.parent == folder])
    logs = [log for run in loose for log in run.logs]
    below = _by_subfolder(folder, contents)
    is_fixed = [log.kind in _FIXED_KINDS or _has_fixed_name(log.path) for log in logs]
    # SB3 puts its events in a folder of their own, and a seed's folder holds tables as well.
    is_fixed += [
        _has_fixed_name(subfolder)
        or _is_evaluation(folder, subfolder)
        or (bool(logs) and all(getattr(item, "kind", "") == "tensorboard" for item in own))
        for subfolder, own in below.items()
    ]
    training = [[log] for log in logs if not _is_evaluation(folder, log.path)]
    training += _subfolder_logs(folder, contents)
    return (
        (
            len(is_fixed) > 1
            or folder / "scalars" in below
            or any(log.kind == "monitor" for log in logs)
        )
        and all(is_fixed)
        and not any(log.part for log in logs if sum(log.path == o.path for o in logs) > 1)
        and not any(start_over(first, second) for first, second in combinations(training, 2))
    )


def _has_fixed_name(path: Path) -> bool:
    return bool(_FIXED_NAMES.fullmatch(unpacked(path).stem.lower()))


def _is_final_score(item: Log | Episodes) -> bool:
    return isinstance(item, Log) and item.config.get(STEP_AXIS) == FINAL_SCORES


def _paired(folder: Path, runs: list[RunFiles], reading: ReadOptions) -> list[RunFiles]:
    """Join loose files that belong to one run, such as `seed0_train.csv` and `seed0_eval.csv`."""
    by_name: dict[tuple[str, str], list[RunFiles]] = {}
    for run in runs:
        stem = unpacked(run.source).stem.lower()
        name = re.sub(r"[\W_]+", "", _EVALUATION.sub("", _TRAINING.sub("", stem)))
        is_fixed = run.logs[0].kind in _FIXED_KINDS
        by_name.setdefault((run.source.name if is_fixed else name, run.part), []).append(run)
    paired = []
    for own in by_name.values():
        evaluations = [run for run in own if _is_evaluation(folder, run.source)]
        if len(own) == 2 and len(evaluations) == 1:
            logs = _training_logs(folder, [log for run in own for log in run.logs], reading)
            own = [replace(run, logs=logs) for run in own if run is not evaluations[0]]
        paired += own
    return paired


def _training_logs(folder: Path, contents: Contents, reading: ReadOptions) -> list[Log]:
    """The run's logs, with its monitor files merged and its evaluation metrics under `eval/`."""
    evaluation = [item for item in contents if _is_evaluation(folder, item.path)]
    if len(evaluation) == len(contents):
        evaluation = []
    training = [
        item for item in contents if not evaluation or not _is_evaluation(folder, item.path)
    ]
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
    """Whether the path below the run's folder names evaluation. Event files are named by host."""
    parts = [part for part in path.parts[len(folder.parts) :] if "tfevents" not in part]
    return bool(_EVALUATION.search("/".join(parts).lower()))


def _by_subfolder(folder: Path, contents: Contents) -> dict[Path, list[Log | Episodes]]:
    subfolders: dict[Path, list[Log | Episodes]] = {}
    for item in contents:
        if item.path.parent != folder:
            subfolders.setdefault(folder / item.path.parts[len(folder.parts)], []).append(item)
    return subfolders


def _holds_several_runs(folder: Path, contents: Contents) -> bool:
    """Whether two of the files or subfolders each record a metric from the start of training."""
    loose = [item for item in contents if item.path.parent == folder]
    subfolders = _by_subfolder(folder, contents)
    if _are_several_runs(folder, loose):
        return True
    if len(subfolders) == 1 and not loose:
        return _holds_several_runs(*next(iter(subfolders.items())))
    if loose and not all(_RUN_NAME.search(subfolder.name) for subfolder in subfolders):
        return False
    below = _subfolder_logs(folder, contents)
    if any(start_over(first, second) for first, second in combinations(below, 2)):
        return True
    return any(_holds_several_runs(subfolder, own) for subfolder, own in subfolders.items())


def _are_several_runs(folder: Path, loose: Contents) -> bool:
    """Whether tables side by side are runs. Event files that start over are a restart."""
    has_training = not all(_is_evaluation(folder, item.path) for item in loose)
    runs = [
        run.logs
        for run in loose_runs(loose)
        if not (has_training and _is_evaluation(folder, run.source))
        if run.logs[0].kind in ("table", "json") or _RUN_NAME.search(run.source.name)
        if not _RANK.search(run.source.stem.lower()) and "scalars" not in run.source.parts[-4:]
    ]
    for (first,), (second,) in combinations(runs, 2):
        is_alike = first.metrics.keys() == second.metrics.keys()
        have_returns = all(any(map(is_return, log.metrics)) for log in (first, second))
        are_named = not any(_has_fixed_name(log.path) for log in (first, second))
        are_peers = have_returns or (is_alike and len(runs) == len(loose))
        if first.path != second.path and are_named and are_peers and start_over([first], [second]):
            return True
    return False


def _subfolder_logs(folder: Path, contents: Contents) -> list[list[Log]]:
    """The logs of each subfolder that could be a run, which an `eval/` beside training is not."""
    has_training = not all(_is_evaluation(folder, item.path) for item in contents)
    return [
        _training_logs(subfolder, own, ReadOptions())
        for subfolder, own in _by_subfolder(folder, contents).items()
        if not (has_training and _is_evaluation(folder, subfolder))
        or _RUN_NAME.search(subfolder.name)
    ]
