"""Import a trainer and build its config. This needs only the standard library."""

import dataclasses
import importlib
import traceback
from collections.abc import Mapping
from typing import Any

from rlharness_core.experiments.experiment import OPTIONS
from rlharness_core.experiments.values import build_dataclass, plain, suggestion
from rlharness_core.records.errors import UsageError


def one_line(error: BaseException) -> str:
    """An exception of the user's code as `Kind: message (file:line)`."""
    message = " ".join(str(error).split())
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename[:1] != "<"]
    located = frames and not isinstance(error, SyntaxError)
    place = f" ({frames[-1].filename}:{frames[-1].lineno})" if located else ""
    return f"{type(error).__name__}{': ' if message else ''}{message}{place}"


def import_object(path: str) -> Any:
    """The object that `module:Name` names."""
    module_name, _, name = path.partition(":")
    if not module_name or not name:
        raise UsageError(f"{path!r} is not an import path; write it as module:Name")
    try:
        found: Any = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if missing and f"{module_name}.".startswith(f"{missing}."):
            raise UsageError(
                f"cannot import {path}: there is no module {missing!r}; "
                "check the spelling, and run from the project that holds it or install it"
            ) from None
        raise UsageError(f"cannot import {path}: {one_line(error)}") from error
    for part in name.split("."):
        if not hasattr(found, part):
            public = [known for known in dir(found) if not known.startswith("_")]
            raise UsageError(f"{module_name} has no {name!r}; {suggestion(part, public)}")
        found = getattr(found, part)
    return found


def config_class_of(trainer_class: Any) -> type:
    """A trainer's `Config`, checked against the protocol."""
    name = getattr(trainer_class, "__name__", repr(trainer_class))
    config_class = getattr(trainer_class, "Config", None)
    if not isinstance(config_class, type) or not dataclasses.is_dataclass(config_class):
        raise UsageError(f"{name} is not a trainer: give it a `Config` attribute, a dataclass")
    if "total_env_steps" not in {item.name for item in dataclasses.fields(config_class)}:
        raise UsageError(f"{name}.Config has no field `total_env_steps`; every trainer needs it")
    return config_class


def build_config(trainer_class: Any, settings: Mapping[str, Any]) -> tuple[Any, tuple[str, ...]]:
    """The trainer's config, and a note on each alias. Of a key and its alias the later wins."""
    config_class = config_class_of(trainer_class)
    aliases = getattr(config_class, "aliases", {})
    ambiguous = getattr(config_class, "ambiguous", {})
    given, notes = {}, []
    for key, value in settings.items():
        if key in ambiguous:
            raise UsageError(f"{key!r} is ambiguous; set {' or '.join(ambiguous[key])}")
        if key in aliases:
            notes.append(f"{key} is read as {aliases[key]}")
        given[aliases.get(key, key)] = value
    also_known = ("trainer", "seeds", "name", *OPTIONS, *aliases)
    config = build_dataclass(config_class, given, also_known=also_known)
    if config.total_env_steps < 1:
        raise UsageError(f"total_env_steps must be at least 1, not {config.total_env_steps}")
    return config, tuple(notes)


def config_settings(config: Any) -> dict[str, Any]:
    """Every field of a config as plain data, under its `--set` key."""
    names = [item.name for item in dataclasses.fields(config)]
    return {name: plain(name, getattr(config, name), strict=False) for name in names}
