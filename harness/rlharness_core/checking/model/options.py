"""A check's options, from Python, the command line or `[tool.rlharness.checks]`."""

import itertools
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlharness_core.checking.model.allowing import Allowed
from rlharness_core.checking.model.request import (
    COMMANDS,
    DEFAULTS,
    FLAGS,
    LISTS,
    TABLES,
    TYPES,
    CheckRequest,
)
from rlharness_core.checking.model.variations import Variation
from rlharness_core.execution.command import fill, is_python, script_position
from rlharness_core.experiments.experiment import check_envs, check_name
from rlharness_core.experiments.seeds import MAX_SEEDS, format_seeds, parse_seeds
from rlharness_core.experiments.tables import parse_settings
from rlharness_core.experiments.values import convert, suggestion
from rlharness_core.records import text
from rlharness_core.records.errors import UsageError
from rlharness_core.records.secrets import find_secrets, masked
from rlharness_core.sources.project import project_root
from rlharness_core.sources.roots import read_pyproject
from rlharness_core.stats.margins import parse_margin


def named_checks(folder: Path) -> dict[str, dict[str, Any]]:
    """The checks of the nearest pyproject.toml that has any, each with that file's folder."""
    root = project_root(folder)
    for place in (folder, *folder.parents):
        checks = read_pyproject(place).get("rlharness", {}).get("checks")
        if checks is not None:
            if not isinstance(checks, dict) or not all(
                isinstance(c, dict) for c in checks.values()
            ):
                raise UsageError("write each named check as a table: [tool.rlharness.checks.NAME]")
            return {name: _spelled(name, table, place) for name, table in checks.items()}
        if place == root:
            break
    return {}


def _spelled(name: str, table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    by_flag = {str(flag.name).replace("-", "_"): key for key, flag in FLAGS.items()}
    spelled = {key.replace("-", "_"): value for key, value in table.items()}
    options = {by_flag.get(key, key): value for key, value in spelled.items()}
    return {"name": name, **options, "folder": folder / str(options.get("folder", ""))}


def build_request(experiment: str | Path | None, options: Mapping[str, Any]) -> CheckRequest:
    """Check the options. `experiment` may be a named check, which they then override."""
    given = {key: value for key, value in options.items() if value is not None}
    folder = Path(given.pop("folder", "")).resolve()
    named = named_checks(folder).get(str(experiment)) if experiment is not None else None
    if named is None:
        given = {"experiment": experiment, **given} if experiment is not None else given
    else:
        merged = {key: {**_table(key, named), **_table(key, given)} for key in TABLES}
        given = {**named, **given, **merged}
        folder = given.pop("folder").resolve()
    request = CheckRequest(folder, **{key: _converted(key, given) for key in given})
    _validate(request)
    if request.require == "no-worse":
        _validate_test_over_seeds(request)
    return request


def _validate(request: CheckRequest) -> None:
    if bool(request.experiment) == bool(request.command):
        raise UsageError("give an experiment, or a command after `--`, but not both")
    if request.base_command and not request.command:
        raise UsageError("--base-command needs the head's command after `--`")
    if request.then and not request.command:
        raise UsageError("--then needs a first command after `--`")
    Allowed.parse(request.allow)
    if request.name is not None:
        check_name(request.name)
    for key, flag in FLAGS.items():
        value = getattr(request, key)
        if key in ("cause_seconds", "variations") and value == 0:
            continue
        if flag.metavar in ("N", "SECONDS") and value is not None and not value > 0:
            raise UsageError(f"--{flag.name} must be more than 0, not {value}")
    many_seeds = len(request.seeds or ()) > 1 and request.require != "no-worse"
    if request.command and many_seeds and not any("{seed}" in word for word in request.command):
        raise UsageError("the command has no {seed} to put each seed in; add it")


def _validate_test_over_seeds(request: CheckRequest) -> None:
    parse_margin(request.margin)
    if (request.max_seeds or 0) > MAX_SEEDS:
        raise UsageError(f"--max-seeds must be from 1 to {MAX_SEEDS:,}, not {request.max_seeds}")
    if request.envs:
        check_envs(request.envs)
        for command in filter(None, (request.command, request.base_command)):
            if not any("{env}" in word for word in command):
                raise UsageError("the command has no {env} to put each environment in; add it")


def each_request(request: CheckRequest) -> dict[str, CheckRequest]:
    """One for each combination of the values under `each`, by a label such as `algo=ppo`."""
    choices = [[(key, value) for value in _values(request, key)] for key in request.each]
    requests = {}
    for number, chosen in enumerate(itertools.product(*choices), 1):
        settings = {**request.settings, **dict(chosen)}
        commands = [fill(getattr(request, key) or (), settings) for key in COMMANDS]
        label = " ".join(f"{key}={value}" for key, value in chosen)
        if (shown := masked(label, find_secrets(settings, commands))) != label:
            label = f"{shown} #{number}"  # Two secrets look alike once they are masked.
        requests[label] = replace(request, each={}, settings=settings)
    return requests


def _values(request: CheckRequest, key: str) -> list[Any]:
    values = request.each[key]
    if isinstance(values, str):  # A command gets its values as they were typed.
        words = [word.strip() for word in values.split(",")]
        is_typed = not request.command and all(words)
        values = [parse_settings([f"{key}={w}"])[key] for w in words] if is_typed else words
    if not isinstance(values, list | tuple) or not values or "" in values:
        raise UsageError(f"--each {key} needs a list of values, such as {key}=A,B")
    if any(key in getattr(request, table) for table in TABLES if table != "each"):
        raise UsageError(f"{key} has a value from --each and another from --set; drop one")
    return list(values)


def _table(key: str, options: Mapping[str, Any]) -> Mapping[str, Any]:
    table = options.get(key, {})
    if not isinstance(table, Mapping):
        raise UsageError(f"{key} must be a table of keys and values, not {table!r}")
    return table


def _converted(key: str, options: Mapping[str, Any]) -> Any:
    value = options[key]
    if key not in TYPES:
        raise UsageError(f"a check has no option {key!r}; {suggestion(key, TYPES)}")
    if key in TABLES:
        return dict(_table(key, options))
    if key == "seeds":
        return parse_seeds(value)
    if key in (*COMMANDS, *LISTS):
        if isinstance(value, str | Path):
            try:
                value = [value] if key in LISTS else shlex.split(str(value))
            except ValueError as error:
                raise UsageError(f"cannot split the {key} into words: {error}") from None
        if not isinstance(value, Sequence):
            raise UsageError(f"{key} must be text or a list, not {value!r}")
        return tuple(map(str, value))
    return convert(key, str(value) if isinstance(value, Path) else value, TYPES[key])


def varied_request(
    request: CheckRequest, variation: Variation, command: Sequence[str]
) -> CheckRequest | None:
    """The request whose plain run has these alterations, if options and flags can make them."""
    reaches_the_script = command and (is_python(command[0]) or script_position(command))
    takes_flags = reaches_the_script and not request.then and not request.base_command
    for each in variation:
        if each.kind == "seed":
            request = replace(request, seeds=(int(each.value),))
        elif each.kind == "episodes":
            request = replace(request, max_episode_steps=int(each.value))
        elif each.kind == "setting" and request.experiment:
            request = replace(request, settings={**request.settings, each.name: each.value})
        elif each.kind == "setting" and each.flag and takes_flags:
            request = replace(request, command=(*request.command, f"{each.flag}{each.value}"))
        else:
            return None
    return request if variation else None


def command_line(request: CheckRequest, subcommand: str = "check") -> str:
    """The shell command that makes this request."""
    flags: dict[str, Any] = {}
    for key, flag in FLAGS.items():
        value = getattr(request, key)
        if value == getattr(DEFAULTS, key):
            continue
        if value is False:
            flags[str(flag.opposite)] = True
        elif key == "seeds":
            flags[str(flag.name)] = format_seeds(value)
        else:
            flags[str(flag.name)] = shlex.join(value) if key in COMMANDS else value
    experiment = [] if request.command else [request.experiment]
    return text.command_line(subcommand, experiment, flags, request.command)
