"""What a study leaves behind: its report, its best setting, and a record in MLflow."""

import hashlib
import shlex
from dataclasses import replace
from pathlib import Path

from rlharness_core.execution.command import fill
from rlharness_core.experiments.experiment import Experiment
from rlharness_core.experiments.loading import write_experiment
from rlharness_core.records.study_result import StudyResult
from rlharness_core.records.text import one_line
from rlharness_core.running.shipping import import_paths
from rlharness_core.sources.project import project_root, state_dir
from rlharness_core.tracking.store import Store
from rlharness_reports import figure_options
from rlharness_reports.study_report import study_page
from rlharness_reports.writing import file_stem, write_every_format, write_paper
from rlharness_studies.definition import Prepared
from rlharness_studies.optuna_study import StoredStudy

BEST_FILE = "best.toml"


def write_outputs(
    result: StudyResult,
    prepared: Prepared,
    out: Path | None,
    paper: Path | None,
    store: Store,
    stored: StoredStudy,
) -> StudyResult:
    """Write the files into `out`, or the project's state folder, and add their paths."""
    study = prepared.study
    folder = (out or state_dir() / "studies" / _folder_name(study.name)).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    best = result.winner.params if result.winner else prepared.default_overrides
    files = {}
    if study.experiment and not result.error:
        experiment = replace(study.experiment.with_settings(best), name=f"{study.name}-best")
        files[BEST_FILE] = path = _best_path(experiment, prepared, folder)
        write_experiment(experiment, path)
        comment = one_line(result.summary)
        heading = f"# The {'winner' if result.winner else 'default'} of a study. {comment}\n"
        path.write_text(heading + path.read_text("utf-8"), "utf-8")
        result = replace(result, experiment=path)
    elif not result.error:
        words = fill(study.command, {**study.settings, **best})
        result = replace(result, best_command=shlex.join(words))
    stored_runs = (run for e in result.held_out for i in e.run_ids for run in store.lookup(i))
    runs = {run.run_id: store.load_history(run) for run in stored_runs}
    page = study_page(result, runs, study.objective.metric)
    files |= write_every_format(page, folder)
    if paper:
        labels = figure_options.current().labels
        result = replace(result, paper_files=write_paper(page, paper.resolve(), labels))

    # A study that is only run again to see its answer gets no second record.
    digest = hashlib.sha256(files["report.csv"].read_bytes()).hexdigest()
    record = stored.get("record") or {}
    if record.get("digest") != digest or not store.lookup(record["run_id"]):
        params = {"storage": result.storage, "summary": result.summary, **result.space}
        tags = {"rlharness.verdict": result.verdict}
        run_id = store.save_record("study", study.name, params=params, tags=tags, files=files)
        stored.put("record", record := {"digest": digest, "run_id": run_id})
    return replace(result, report=files["report.html"], run_id=record["run_id"])


def _folder_name(name: str) -> str:
    stem = file_stem(name)
    return name if stem == name else f"{stem}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _best_path(experiment: Experiment, prepared: Prepared, folder: Path) -> Path:
    """Where `best.toml` goes: in `folder`, or beside the study's file if the trainer is there."""
    home, project, start = experiment.folder, project_root(), Path.cwd().resolve()
    anyway = [project / name for name in import_paths(project, start, None).import_folders]
    packages = {module.partition(".")[0] for module in prepared.code}
    if home is None or home in anyway:
        return folder / BEST_FILE
    beside = any((home / name).is_dir() or (home / f"{name}.py").is_file() for name in packages)
    return (
        home / f"{_folder_name(prepared.study.name)}-{BEST_FILE}" if beside else folder / BEST_FILE
    )
