"""The settings that a trainer saved beside its log, and the task, variant and seed among them."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from rlharness_core.logs.log import ReadOptions, unpacked
from rlharness_core.records import metric_names as names

MAX_CONFIG_BYTES = 1_000_000
MAX_SETTINGS = 500
_MAX_DEPTH = 4
_SUFFIXES = (".json", ".yaml", ".yml")
_STEMS = re.compile(r"(.*[._-])?(config|cfg|args|params|hparams|hyperparams|variant|settings)")
_UNSET = ("", "none", "null", "~", "???", "-1")


class Identity(NamedTuple):
    """What tells one run from the others. Whatever is not known is None."""

    env: str | None = None
    variant: str | None = None
    seed: int | None = None


def config_of_run(source: Path, reading: ReadOptions) -> dict[str, Any]:
    """The settings in a run's folder or one level below, or in a file named like the run's."""
    if source.is_dir():
        paths = [*sorted(source.glob("*.*")), *sorted(source.glob("*/*.*"))]
        paths = [path for path in paths if _STEMS.fullmatch(path.stem.lower())]
    else:
        own = unpacked(source).stem
        stems = (own, f"{own}.config", f"{own}_config")
        paths = [source.with_name(stem + suffix) for stem in stems for suffix in _SUFFIXES]
    config: dict[str, Any] = {}
    for path in paths:
        if path != source and path.suffix.lower() in _SUFFIXES and path.is_file():
            config = _read_config(path, reading) | config
    return config


def identity_in(config: Mapping[str, Any]) -> Identity:
    """Read the task, variant and seed from settings whose nested keys are joined by dots."""
    parts = [_setting(config, role) for role in (names.DOMAINS, names.ENVS, names.TASKS)]
    seed = re.fullmatch(r"([0-9]{1,18})(\.0*)?", _setting(config, names.SEEDS) or "")
    return Identity(
        task_name(parts) if any(parts[1:]) else None,
        _setting(config, names.ALGORITHMS),
        int(seed[1]) if seed else None,
    )


def task_name(parts: list[str | None]) -> str | None:
    """One name from a domain, an environment and a task, such as `walker/walk`."""
    return "/".join(dict.fromkeys(filter(None, parts))) or None


def _setting(config: Mapping[str, Any], wanted: tuple[str, ...]) -> str | None:
    """The least nested setting with such a name. `env.name` and `env.value` count as `env`."""
    by_depth: dict[int, dict[str, str]] = {}
    for key, value in config.items():
        text = str(value).strip()
        if type(value) in (str, int, float) and text.lower() not in _UNSET and text[0] not in "<$":
            path = re.sub(r"\.(name|id|value)$", "", key).split(".")
            # Deep inside a config, only the longer names still mean the run's own task.
            if len(path) == 1 or "_" in path[-1] or path[-1] in ("seed", "task"):
                by_depth.setdefault(len(path), {}).setdefault(path[-1], text)
    for _, settings in sorted(by_depth.items()):
        if found := names.find(wanted, settings):
            return settings[found]
    return None


def _read_config(path: Path, reading: ReadOptions) -> dict[str, Any]:
    if path.stat().st_size > MAX_CONFIG_BYTES:
        reading.note(path, f"over {MAX_CONFIG_BYTES:,} bytes, so it is not read as a config")
        return {}
    try:
        data = path.read_bytes()
        # The base loader ignores tags, so a dumped Python object is read as plain data.
        loaded = json.loads(data) if path.suffix == ".json" else yaml.load(data, yaml.BaseLoader)
    except (ValueError, RecursionError, yaml.YAMLError):
        reading.note(path, "not valid JSON or YAML, so it is not read as a config")
        return {}
    # RL Zoo dumps an OrderedDict, which is a list that holds a list of pairs.
    if isinstance(loaded, list) and len(loaded) == 1 and isinstance(loaded[0], list):
        pairs = (pair for pair in loaded[0] if isinstance(pair, list) and len(pair) == 2)
        loaded = {key: value for key, value in pairs if isinstance(key, str)}
    entries = islice(_entries(loaded, ()), MAX_SETTINGS) if isinstance(loaded, dict) else ()
    return {key: value for key, value in entries if _is_plain(value)}


def _entries(table: dict[str, Any], above: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        yield ".".join((*above, key)), value
        # Spinning Up saves objects under keys that hold their address in memory.
        if isinstance(value, dict) and len(above) < _MAX_DEPTH and not key.startswith("<"):
            yield from _entries(value, (*above, key))


def _is_plain(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return not any(isinstance(item, list | dict) for item in items)
