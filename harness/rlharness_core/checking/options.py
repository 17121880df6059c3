"""A check's options, from Python, the command line or `[tool.rlharness.checks]`."""

import json
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, TypedDict

from rlharness_core.checking.request import CheckRequest
from rlharness_core.experiments.experiment import check_name
from rlharness_core.experiments.seeds import format_seeds, parse_seeds
from rlharness_core.experiments.values import convert, suggestion
from rlharness_core.records.errors import UsageError
from rlharness_core.records.verdicts import Requirement
from rlharness_core.sources.project import project_root
from rlharness_core.sources.roots import read_pyproject


class CheckOptions(TypedDict, total=False):
    """An option that is left out, or None, keeps its default."""

    command: Sequence[str] | str | None
    """What trains, in place of an experiment. `{seed}`, `{out}` and `{KEY}` are filled in."""
    folder: str | Path | None
    """Where to check from, inside a git repository. Default: the current folder."""
    name: str | None
    base: str | None
    """A revision. Default: `HEAD`."""
    head: str | None
    """A revision. Default: the working tree, with its untracked files that git does not ignore."""
    require: Requirement | None
    """What passes. Default: `rounding`."""
    seeds: str | int | Iterable[int] | None
    """Default: the experiment's first seed, or 0. Under `no-worse`, the seeds of that test."""
    settings: Mapping[str, Any] | None
    base_settings: Mapping[str, Any] | None
    head_settings: Mapping[str, Any] | None
    base_command: Sequence[str] | str | None
    """The base's command, where the change renames the script or a flag."""
    base_python: str | Path | None
    head_python: str | Path | None
    source_roots: Sequence[str | Path] | None
    """Further folders to import from."""
    with_ignored: Sequence[str | Path] | None
    """Files that git ignores and training needs. Both sides get a link to them."""
    require_exercised: bool | None
    """Fail if a changed line never ran."""
    max_episode_steps: int | None
    """Shorten episodes, so that time limits are hit."""
    optimizer_steps: int | None
    """The budget: updates of any one parameter. Default: 2,000."""
    timeout_seconds: float | None
    """A side that takes no step for this long has hung. Default: 120."""
    cache: bool | None
    envs: Sequence[str] | None
    """Under `no-worse`, as are those below: the environments to judge on."""
    metric: str | None
    lower_is_better: bool | None
    margin: str | float | None
    max_seeds: int | None
    jobs: int | None
    cluster: str | None


FLAGS = {
    "settings": "set",
    "base_settings": "base-set",
    "head_settings": "head-set",
    "source_roots": "source-root",
    "envs": "env",
    "timeout_seconds": "timeout",
}
"""The options whose flag is not their name. A named check takes either spelling."""
_SETTINGS = ("settings", "base_settings", "head_settings")
_LISTS = ("source_roots", "with_ignored", "envs")
_COUNTS = ("max_episode_steps", "optimizer_steps", "max_seeds", "jobs")
_TYPES: dict[str, Any] = {
    **dict.fromkeys(("name", "base", "head", "base_python", "head_python"), str),
    **dict.fromkeys(("experiment", "metric", "cluster"), str),
    **dict.fromkeys(("require_exercised", "cache", "lower_is_better"), bool),
    **dict.fromkeys(_COUNTS, int),
    "require": Requirement,
    "timeout_seconds": float,
}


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
    by_flag = {flag.replace("-", "_"): key for key, flag in FLAGS.items()}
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
        merged = {key: {**_table(key, named), **_table(key, given)} for key in _SETTINGS}
        given = {**named, **given, **merged}
        folder = given.pop("folder").resolve()
    request = CheckRequest(folder, **{key: _converted(key, given) for key in given})
    if bool(request.experiment) == bool(request.command):
        raise UsageError("give an experiment, or a command after `--`, but not both")
    if request.base_command and not request.command:
        raise UsageError("--base-command needs the head's command after `--`")
    if request.name is not None:
        check_name(request.name)
    for key in (*_COUNTS, "timeout_seconds"):
        if getattr(request, key) is not None and not getattr(request, key) > 0:
            raise UsageError(f"{_flag(key)} must be more than 0, not {getattr(request, key)}")
    many_seeds = len(request.seeds or ()) > 1 and request.require != "no-worse"
    if request.command and many_seeds and not any("{seed}" in word for word in request.command):
        raise UsageError("the command has no {seed} to put each seed in; add it")
    return request


def _table(key: str, options: Mapping[str, Any]) -> Mapping[str, Any]:
    table = options.get(key, {})
    if not isinstance(table, Mapping):
        raise UsageError(f"{key} must be a table of keys and values, not {table!r}")
    return table


def _converted(key: str, options: Mapping[str, Any]) -> Any:
    value = options[key]
    if key in _SETTINGS:
        return dict(_table(key, options))
    if key == "seeds":
        return parse_seeds(value)
    if key in ("command", "base_command", *_LISTS):
        if isinstance(value, str | Path):
            try:
                value = [value] if key in _LISTS else shlex.split(str(value))
            except ValueError as error:
                raise UsageError(f"cannot split the {key} into words: {error}") from None
        if not isinstance(value, Sequence):
            raise UsageError(f"{key} must be text or a list, not {value!r}")
        return tuple(map(str, value))
    if key == "margin":
        return value
    if key not in _TYPES:
        known = (option.name for option in fields(CheckRequest))
        raise UsageError(f"a check has no option {key!r}; {suggestion(key, known)}")
    return convert(key, str(value) if isinstance(value, Path) else value, _TYPES[key])


def _flag(key: str) -> str:
    return f"--{FLAGS.get(key, key.replace('_', '-'))}"


def command_line(request: CheckRequest) -> str:
    """The shell command that makes this request."""
    default, words = CheckRequest(request.folder), ["rlharness", "check"]
    for key in (option.name for option in fields(request)):
        value = getattr(request, key)
        if key in ("experiment", "command") or value == getattr(default, key):
            continue
        if key in _SETTINGS:
            value = [f"{name}={_as_text(item)}" for name, item in value.items()]
        if isinstance(value, bool):
            negated = {"cache": "--no-cache", "lower_is_better": "--higher-is-better"}
            words.append(_flag(key) if value else negated[key])
        elif key in (*_SETTINGS, *_LISTS):
            words += [word for item in value for word in (_flag(key), item)]
        else:
            value = format_seeds(value) if key == "seeds" else value
            words += [_flag(key), shlex.join(value) if key == "base_command" else str(value)]
    target = ["--", *request.command] if request.command else [str(request.experiment)]
    return shlex.join([*words, *target])


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
