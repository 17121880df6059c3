"""A study of an experiment: check the whole space against the trainer before the first trial."""

import typing
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rlharness_core.experiments.configs import config_class_of, import_object
from rlharness_core.experiments.experiment import Experiment
from rlharness_core.experiments.validation import resolve
from rlharness_core.experiments.values import field_types
from rlharness_core.records.errors import UsageError
from rlharness_core.records.study_result import ACTOR_EPOCHS, CRITIC_EPOCHS, setting_text
from rlharness_studies.definition import Prepared, Study
from rlharness_studies.space import Choices, Range, corners, grid


def prepare_experiment(study: Study, experiment: Experiment) -> Prepared:
    """A job for a worker, where the trainer can be imported. It leaves `code` empty."""
    resolved = resolve(experiment)
    config_class = config_class_of(import_object(experiment.trainer))
    aliases, types = getattr(config_class, "aliases", {}), field_types(config_class)
    named = {aliases.get(key, key): value for key, value in experiment.settings.items()}
    experiment = replace(experiment, settings=named, given_together=())
    space: dict[str, Choices | Range] = {}
    for written, dimension in study.space.items():
        key = aliases.get(written, written)
        if key in space:
            raise UsageError(f"space: {key} is there under two names; remove {written}")
        space[key] = _typed(key, dimension, types.get(key))
    for params in grid(space) if study.sampler == "grid" else corners(space):
        _validate(experiment, params, build=False)
    for env in space["env"].values if "env" in space else ():
        _validate(experiment, {"env": env}, build=True)

    overrides = {}
    if CRITIC_EPOCHS in space and ACTOR_EPOCHS in resolved.settings:
        overrides[CRITIC_EPOCHS] = resolved.settings[ACTOR_EPOCHS]
    settings = resolve(experiment.with_settings(overrides), build=False).settings
    default = {key: _entry(settings, key) for key in space}
    warnings = ["this trainer does not repeat itself, so neither will the study"]
    return Prepared(
        replace(study, space=space, experiment=experiment, settings=named),
        default,
        overrides,
        code={},
        warnings=() if resolved.reproducible else tuple(warnings),
    )


def _typed(key: str, dimension: Choices | Range, declared: Any) -> Choices | Range:
    """A range takes its kind from the config: `gamma` from 0 to 1 is more than two values."""
    kinds = {declared, *typing.get_args(declared)} & {int, float}
    if isinstance(dimension, Choices) or len(kinds) != 1:
        return dimension
    (kind,) = kinds
    ends = (dimension.low, dimension.high, dimension.step)
    if kind is int and any(number and number % 1 for number in ends):
        raise UsageError(f"space: {key} is a whole number, so give its range in whole numbers")
    return Range(kind(ends[0]), kind(ends[1]), ends[2] and kind(ends[2]), dimension.log)


def _validate(experiment: Experiment, params: Mapping[str, Any], *, build: bool) -> None:
    try:
        resolve(experiment.with_settings(params), build=build)
    except UsageError as error:
        raise UsageError(f"space: {error} (at {setting_text(params)})") from None


def _entry(settings: Any, dotted_key: str) -> Any:
    for part in dotted_key.split("."):
        settings = settings.get(part) if isinstance(settings, Mapping) else None
    return settings
