"""`rlharness.study`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlharness_core.execution.command import find_interpreter
from rlharness_core.experiments.seeds import format_seeds
from rlharness_core.records.histories import EPISODE_RETURN, EVAL_RETURN
from rlharness_core.records.metric_names import ENV_STEP_AXIS
from rlharness_core.records.study_result import StudyResult
from rlharness_core.records.text import command_line
from rlharness_reports.figure_options import figure_flags, parse_figure_options, using
from rlharness_reports.labels import by_full_names
from rlharness_studies.definition import Study
from rlharness_studies.loading import load_study


def study(
    study: str | Path | Mapping[str, Any],
    *,
    command: Sequence[str] | None = None,
    seeds: str | Iterable[int] | None = None,
    held_out_seeds: str | Iterable[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    trials: int | None = None,
    name: str | None = None,
    storage: str | None = None,
    out: str | Path | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    retry_failed: bool = False,
    envs: Sequence[str] = (),
    python: str | Path | None = None,
    reuse: bool = True,
    paper: str | Path | None = None,
    smooth: str | int | None = None,
    band: str | None = None,
    labels: Mapping[str, str] | None = None,
    figure_size: str | float | tuple[float, float] | None = None,
) -> StudyResult:
    """Search settings, then test the best against the default on fresh seeds.

    Called again, it goes on from where it was stopped. A trial that crashes does not raise: its
    `state` says so. The result's `winner` is None unless a setting beat the default.

    Args:
        study: A TOML or YAML file, a preset's name, or the keys of such a file.
        command: The words of a training command, with placeholders, if the study names none.
        seeds: The seeds of every trial, as numbers or as text such as `"0-7"`.
        held_out_seeds: The fresh seeds.
        settings: Overrides of the experiment's keys. For a searched key, this sets the default.
        trials: How many settings TPE or the random sampler tries. It may be raised later.
        name: The study's name in Optuna. By default, its file's.
        storage: An SQLite or PostgreSQL URL. By default, `.rlharness/studies.db`.
        out: A folder for the report and `best.toml`. By default, one in `.rlharness/studies/`.
        jobs: How many workers train at once. By default, one for each core.
        cluster: The address of a Dask scheduler to train on.
        retry_failed: Try each setting that failed once more.
        envs: The tasks. A setting is scored on all of them together.
        python: The trainer's interpreter or virtual environment.
        reuse: Whether a seed that was trained before, from the very same inputs, is taken over.
        paper: A folder for the main figures as PDF and SVG, and the tables as LaTeX and CSV.
        smooth, band, labels, figure_size: How figures are drawn, as for `report`.

    Raises:
        UsageError: The study is not valid, or its name stands for another. No trial has run.
    """
    overrides = {
        "command": command if isinstance(command, str) else list(command or ()) or None,
        "seeds": seeds,
        "held_out_seeds": held_out_seeds,
        "trials": trials,
        "name": name,
        "storage": storage,
        "env": [envs] if isinstance(envs, str) else list(envs) or None,
    }
    loaded = load_study(study, settings=settings, overrides=overrides)
    if python:
        loaded = replace(loaded, python=str(python) if cluster else find_interpreter(python))
    drawing = parse_figure_options(smooth, band, labels, figure_size)
    drawing = replace(drawing, labels=by_full_names(drawing.labels, _drawn_names(loaded)))
    flags = figure_flags(smooth, band, labels, figure_size)

    from rlharness_studies.driver import run_study  # A bad file is refused before this slow import.

    try:
        with using(drawing):
            return run_study(
                loaded,
                command=_command(study, loaded, overrides, settings or {}, flags),
                out=None if out is None else Path(out).expanduser(),
                jobs=jobs,
                cluster=cluster,
                retry_failed=retry_failed,
                reuse=reuse,
                paper=None if paper is None else Path(paper).expanduser(),
            )
    except KeyboardInterrupt:
        raise KeyboardInterrupt("interrupted; the same command goes on from here") from None


def _drawn_names(loaded: Study) -> dict[str, str]:
    """What a study's figures can show, by the names that label it."""
    env = loaded.settings.get("env")
    known = (
        *loaded.space,
        *loaded.tasks,
        env,
        loaded.objective.metric,
        EPISODE_RETURN,
        EVAL_RETURN,
    )
    return {"x": ENV_STEP_AXIS, **{name: name for name in known if isinstance(name, str)}}


def _command(
    source: Any,
    loaded: Study,
    overrides: Mapping[str, Any],
    settings: Mapping[str, Any],
    flags: Mapping[str, Any],
) -> str:
    """The command that repeats the study. It leaves out the storage, which may hold a password."""
    values = {
        "seeds": format_seeds(loaded.seeds),
        "held_out_seeds": format_seeds(loaded.held_out_seeds),
        "trials": loaded.most_trials,
        "name": loaded.name,
        "env": overrides["env"],
    }
    return command_line(
        "study",
        ["STUDY" if isinstance(source, Mapping) else source],
        {
            **{key: value for key, value in values.items() if overrides[key]},
            "set": settings,
            "python": loaded.python,
            **flags,
        },
        loaded.command if overrides["command"] else (),
    )
