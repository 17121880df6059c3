"""What a study has to ask of a trainer's config. Both functions run where the trainer imports."""

import typing
from collections.abc import Iterable, Mapping
from typing import Any

from rlharness_core.experiments.configs import config_class_of, import_object
from rlharness_core.experiments.experiment import Experiment
from rlharness_core.experiments.validation import resolve
from rlharness_core.experiments.values import field_types
from rlharness_core.records.errors import UsageError


def config_keys(trainer: str) -> tuple[dict[str, str], dict[str, type]]:
    """The config's aliases, and the type of each key that takes either `int` or `float`."""
    config_class = config_class_of(import_object(trainer))
    number_types = {}
    for key, declared in field_types(config_class).items():
        kinds = {declared, *typing.get_args(declared)} & {int, float}
        if len(kinds) == 1:
            number_types[key] = kinds.pop()
    return dict(getattr(config_class, "aliases", {})), number_types


def first_refused(
    experiment: Experiment, settings: Iterable[Mapping[str, Any]]
) -> tuple[Mapping[str, Any], str] | None:
    """The first of these settings that the trainer's config does not accept, and why."""
    for params in settings:
        try:
            resolve(experiment.with_settings(params), build=False)
        except UsageError as error:
            return params, str(error)
    return None
