"""Check a study against its trainer or command before the first trial, and find its default."""

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlharness_core.execution.command import placeholders
from rlharness_core.experiments.experiment import Experiment
from rlharness_core.experiments.searching import config_keys, first_refused
from rlharness_core.records.errors import UsageError
from rlharness_core.records.progress import note
from rlharness_core.records.study_result import ACTOR_EPOCHS, CRITIC_EPOCHS, setting_text
from rlharness_core.records.text import unquoted
from rlharness_core.running.command_loading import load_command
from rlharness_core.running.processes import WorkerLostError
from rlharness_core.running.runner import Runner
from rlharness_studies.definition import Prepared, Study
from rlharness_studies.space import Choices, Range, Space, corners, grid, parse_dimension

_NOT_REPRODUCIBLE = "this trainer does not repeat itself, so neither will the study"


def prepare(study: Study, runner: Runner, *, local: bool) -> Prepared:
    """`local` says whether a command will run on this machine."""
    if study.experiment is None:
        return _prepare_command(study, local=local)
    try:
        return _prepare_experiment(study, study.experiment, runner)
    except WorkerLostError as error:
        raise UsageError(f"cannot load {study.experiment.trainer}: {error}") from None


def with_coupled_default(prepared: Prepared) -> Prepared:
    """The default with as many critic epochs as actor epochs, if critic epochs are searched."""
    if CRITIC_EPOCHS not in prepared.default or ACTOR_EPOCHS not in prepared.epochs:
        return prepared
    coupled = {CRITIC_EPOCHS: prepared.epochs[ACTOR_EPOCHS]}
    return replace(
        prepared,
        default={**prepared.default, **coupled},
        default_overrides={**prepared.default_overrides, **coupled},
    )


def _prepare_experiment(study: Study, experiment: Experiment, runner: Runner) -> Prepared:
    def on_a_worker(function: Any, *arguments: Any) -> Any:
        call = runner.submit_call(function, *arguments, beside=experiment, python=study.python)
        return call.result()

    inspected = [runner.inspect(job, python=study.python) for job in study.jobs({}).values()]
    inspection, *_ = inspections = [future.result() for future in inspected]
    aliases, number_types = on_a_worker(config_keys, experiment.trainer)
    named = {aliases.get(key, key): value for key, value in experiment.settings.items()}
    experiment = replace(experiment, settings=named, given_together=())
    space: dict[str, Choices | Range] = {}
    for written, dimension in study.space.items():
        key = aliases.get(written, written)
        if key in space:
            raise UsageError(f"space: {key} is there under two names; remove {written}")
        if key == "env":
            raise UsageError(f"space: {written} is the task, which cannot win; call it env")
        space[key] = _typed(key, dimension, number_types.get(key))
    settings = inspection.resolved.settings
    default = {key: _entry(settings, key) for key in space}
    space = _with_real_ranges(space, default)
    cells = list(grid(space) if study.sampler == "grid" else corners(space))
    if refused := on_a_worker(first_refused, experiment, cells):
        raise UsageError(f"space: {refused[1]} (at {setting_text(refused[0])})")

    for line in inspection.resolved.notes:
        note(f"note: {line}")
    prepared = Prepared(
        replace(study, space=space, experiment=experiment, settings=named),
        default,
        default_overrides={},
        code={name: file.digest for name, file in inspection.sources.items()},
        epochs=_epochs(settings),
        warnings=() if all(i.resolved.reproducible for i in inspections) else (_NOT_REPRODUCIBLE,),
    )
    return prepared if CRITIC_EPOCHS in prepared.epochs else with_coupled_default(prepared)


def _prepare_command(study: Study, *, local: bool) -> Prepared:
    values = dict(study.settings)
    if CRITIC_EPOCHS in study.space and ACTOR_EPOCHS in values:
        values.setdefault(CRITIC_EPOCHS, values[ACTOR_EPOCHS])
    without_default = [key for key in study.space if key not in values]
    for key in sorted(placeholders(study.command) & {*without_default}):
        raise UsageError(
            f"{{{key}}} needs the default that a winner must beat; add {key} = ... to [settings], "
            f"or pass --set {key}=..."
        )
    load_command(
        study.command,
        settings={**dict.fromkeys(without_default), **values},
        seeds=(*study.seeds, *study.held_out_seeds),
        envs=study.tasks,
    )
    program = study.command[0]
    if local and not study.python and "{" not in program and not shutil.which(program):
        raise UsageError(f"cannot find the program {program!r}; give its path, or put it on PATH")
    default = {key: values[key] for key in study.space}
    study = replace(study, space=_with_real_ranges(study.space, default))
    return Prepared(study, default, default, _script_digests(study.command), _epochs(values))


def _script_digests(command: Sequence[str]) -> dict[str, str]:
    scripts = [Path(word) for word in command[:2] if word.endswith((".py", ".sh"))]
    return {str(s): hashlib.sha256(s.read_bytes()).hexdigest() for s in scripts if s.is_file()}


def _epochs(settings: Mapping[str, Any]) -> dict[str, Any]:
    keys = (ACTOR_EPOCHS, CRITIC_EPOCHS)
    return {key: settings[key] for key in keys if settings.get(key) is not None}


def _typed(key: str, dimension: Choices | Range, kind: type | None) -> Choices | Range:
    """A range takes its kind from the config: `gamma` from 0 to 1 is more than two values."""
    if kind is None:
        return dimension
    if isinstance(dimension, Choices):
        return parse_dimension(key, [unquoted(value) for value in dimension.values])
    ends = (dimension.low, dimension.high, dimension.step)
    if kind is int and any(number and number % 1 for number in ends):
        raise UsageError(f"space: {key} is a whole number, so give its range in whole numbers")
    return Range(kind(ends[0]), kind(ends[1]), ends[2] and kind(ends[2]), dimension.log)


def _with_real_ranges(space: Space, default: Mapping[str, Any]) -> dict[str, Choices | Range]:
    """A range is real if its key's default is, as for a command, which declares no types."""
    is_real = {key: isinstance(unquoted(value), float) for key, value in default.items()}
    return {
        key: _typed(key, dimension, float)
        if is_real[key] and isinstance(dimension, Range)
        else dimension
        for key, dimension in space.items()
    }


def _entry(settings: Any, dotted_key: str) -> Any:
    for part in dotted_key.split("."):
        settings = settings.get(part) if isinstance(settings, Mapping) else None
    return settings
