"""Load an experiment from a file or a preset, and write one. No trainer is imported here."""

from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import tomli_w
import yaml

from rlharness_core.experiments.experiment import Experiment
from rlharness_core.experiments.seeds import format_seeds, parse_seeds
from rlharness_core.experiments.tables import SUFFIXES, YAML_SUFFIXES, read_table
from rlharness_core.experiments.values import plain, suggestion
from rlharness_core.records.errors import UsageError

_IDENTITY = ("trainer", "seeds", "name")


def presets() -> dict[str, Path]:
    """The file of each preset that an installed package offers, by name."""
    folders = [resources.files(e.module) for e in metadata.entry_points(group="rlharness.presets")]
    files = [Path(str(file)) for folder in folders for file in folder.iterdir()]
    return {file.stem: file for file in sorted(files) if file.suffix in SUFFIXES}


def load_experiment(
    source: str | Path | Mapping[str, Any],
    *,
    settings: Mapping[str, Any] | None = None,
    seeds: str | int | Iterable[int] | None = None,
    name: str | None = None,
    envs: Sequence[str] = (),
) -> Experiment:
    """The experiment of a file, a preset's name or a table, with the arguments on top."""
    if isinstance(source, Mapping):
        table, origin, stem, folder = dict(source), "the experiment", None, None
    else:
        own_file = Path(source).is_file()
        path = Path(source) if own_file else _preset(str(source))
        table, origin, stem = read_table(path), str(source), path.stem
        folder = path.resolve().parent if own_file else None
    overrides = dict(settings or {})
    if envs:
        if "env" in overrides:
            raise UsageError("--env and --set env= both choose the environment; give one of them")
        overrides["env"] = list(envs)
    identity = {
        key: part.pop(key) for part in (table, overrides) for key in _IDENTITY if key in part
    }
    if empty := [key for key, value in identity.items() if value is None]:
        raise UsageError(f"{empty[0]} has no value in {origin}; give it one, or remove the key")
    if "trainer" not in identity:
        raise UsageError(f'{origin} names no trainer; add trainer = "ppo" or "module:Class" on top')
    trainer = _trainer_path(plain("trainer", identity["trainer"]))
    default_name = stem or trainer.rpartition(":")[2].lower()
    experiment = Experiment(
        name=str(identity.get("name", default_name)) if name is None else name,
        trainer=trainer,
        settings={},
        seeds=parse_seeds(identity.get("seeds", 0) if seeds is None else seeds),
        folder=folder,
    )
    return experiment.with_settings(table).with_settings(overrides)


def _preset(name: str) -> Path:
    known = presets()
    if name in known:
        return known[name]
    if Path(name).is_dir():
        raise UsageError(f"{name} is a folder; give an experiment's TOML or YAML file")
    if Path(name).suffix.lower() in SUFFIXES or Path(name).name != name:
        raise UsageError(f"there is no file {name}; check the path")
    files = [file.name for file in Path().iterdir() if file.suffix in SUFFIXES]
    choices = [*known, *(file for file in files if file != "pyproject.toml")]
    raise UsageError(f"{name!r} is neither a file nor a preset; {suggestion(name, choices)}")


def _registered_trainers() -> dict[str, str]:
    return {entry.name: entry.value for entry in metadata.entry_points(group="rlharness.trainers")}


def _trainer_path(trainer: Any) -> str:
    """`module:Class` for an entry point's name, an import path, or `folder/file.py:Class`."""
    module, colon, class_name = str(trainer).partition(":")
    if colon:
        return f"{'.'.join(Path(module.removesuffix('.py')).parts)}:{class_name}"
    registered = _registered_trainers()
    if str(trainer).lower() in registered or trainer in registered:
        return registered.get(trainer) or registered[trainer.lower()]
    hint = suggestion(str(trainer), registered)
    raise UsageError(f"unknown trainer {trainer!r} (name your own as module:Class); {hint}")


def write_experiment(experiment: Experiment, path: str | Path) -> None:
    """Write a file that `load_experiment` reads as this experiment. The suffix picks the format."""
    short_names = {value: name for name, value in _registered_trainers().items()}
    defaults = Experiment("default", "", {}).options()
    table = {
        "name": experiment.name,
        "trainer": short_names.get(experiment.trainer, experiment.trainer),
        "seeds": format_seeds(experiment.seeds),
        **{key: value for key, value in experiment.options().items() if value != defaults[key]},
        **plain("settings", experiment.settings),
        **({"env": list(experiment.envs)} if experiment.envs else {}),
    }
    if Path(path).suffix.lower() in YAML_SUFFIXES:
        text = yaml.safe_dump(table, sort_keys=False, allow_unicode=True)
    else:
        text = tomli_w.dumps(_none_as_word(table))
    Path(path).write_text(text, encoding="utf-8")


def _none_as_word(value: Any) -> Any:
    """TOML has no null."""
    if isinstance(value, dict):
        return {key: _none_as_word(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_none_as_word(item) for item in value]
    return "none" if value is None else value
