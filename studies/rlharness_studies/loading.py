"""Read a study from a file, a preset or a table. No trainer is imported here."""

import math
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, cast

from rlharness_core.execution.command import fill, placeholders
from rlharness_core.experiments import loading as experiments
from rlharness_core.experiments.experiment import OPTIONS, Experiment, check_envs, check_name
from rlharness_core.experiments.seeds import format_seeds, parse_seeds
from rlharness_core.experiments.tables import SUFFIXES, read_table
from rlharness_core.experiments.values import build_dataclass, plain, suggestion
from rlharness_core.records.errors import UsageError
from rlharness_core.records.metric_names import ENVS, TASKS
from rlharness_core.stats.metrics import is_lower_better
from rlharness_studies.definition import Objective, Sampler, Study
from rlharness_studies.space import grid, parse_dimension, space_size
from rlharness_studies.statistics import MIN_HELD_OUT_SEEDS, SEEDS_TO_SEE_A_COLLAPSE

PRESETS = Path(__file__).parent / "presets"
DEFAULT_SEEDS = "0-7"
MAX_NAME_LENGTH = 200
"""Shorter than a group's name, which starts with it."""
MIN_SEEDS_TO_PRUNE = 3


@dataclass(frozen=True)
class _File:
    """The keys of a study's file."""

    space: dict[str, Any]
    name: Any = None
    experiment: str | dict[str, Any] | None = None
    command: str | list[Any] | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    env: str | list[str] | None = None
    seeds: Any = None
    held_out_seeds: Any = None
    objective: str | list[str] = "return"
    metric: str | None = None
    lower_is_better: bool | None = None
    sampler: Sampler | None = None
    sampler_seed: int = 0
    trials: int | None = None
    parallel_trials: int = 4
    prune: bool = False
    finalists: int = 3
    storage: str | None = None

    def __post_init__(self) -> None:
        lowest = {"sampler_seed": 0, "trials": 1, "parallel_trials": 1, "finalists": 1}
        for key, least in lowest.items():
            if getattr(self, key) is not None and getattr(self, key) < least:
                raise ValueError(f"{key} must be at least {least}, not {getattr(self, key)}")
        if (self.experiment is None) == (not self.command):
            raise ValueError(
                'a study needs either experiment = "ppo-cartpole" (a preset, a file or a table) '
                'or command = "python train.py --seed {seed} ...", and not both'
            )


def load_study(
    source: str | Path | Mapping[str, Any],
    *,
    settings: Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Study:
    """The study, with `overrides` (None: keep) on its own keys and `settings` on the trainer's."""
    path = None if isinstance(source, Mapping) else _find(source)
    table = dict(source) if isinstance(source, Mapping) else read_table(path or source)
    table.update({key: value for key, value in (overrides or {}).items() if value is not None})
    file = _read(table)
    name = str(file.name) if file.name is not None else path.stem if path else "study"
    check_name(name)
    if len(name) > MAX_NAME_LENGTH:
        raise UsageError(f"a study's name has at most {MAX_NAME_LENGTH} characters; shorten it")
    shared = {**file.settings, **(settings or {})}
    for key in ("seeds", "name"):
        if key in shared:
            raise UsageError(f"{key} is not a setting; put it at the study's top, or pass --{key}")
    written_space, command = dict(_flat(file.space)), _command(file.command)
    command = _with_tasks_as_env(command, written_space, shared)
    tasks = _tasks(file.env, written_space.pop("env", None), shared.get("env"))
    if tasks:
        shared["env"] = list(tasks) if len(tasks) > 1 else tasks[0]
    if not written_space:
        raise UsageError(
            "a task cannot win, so env alone is nothing to search; add a key to [space]"
        )
    experiment = _experiment(file, path, shared)
    tasks = experiment.envs if experiment else tasks
    if command and len(tasks) > 1:
        del shared["env"]
    several = experiment is not None and len(experiment.seeds) > 1
    usual_seeds = experiment.seeds if experiment and several else DEFAULT_SEEDS
    seeds = parse_seeds(usual_seeds if file.seeds is None else file.seeds)
    space = {key: parse_dimension(key, written) for key, written in written_space.items()}
    study = Study(
        name=name,
        space=space,
        seeds=seeds,
        held_out_seeds=_held_out_seeds(file.held_out_seeds, seeds),
        held_out_seeds_given=file.held_out_seeds is not None,
        experiment=experiment and replace(experiment, seeds=seeds),
        command=command,
        settings=experiment.settings if experiment else plain("settings", shared),
        objective=_objective(file),
        sampler=file.sampler or ("tpe" if file.trials or space_size(space) == math.inf else "grid"),
        sampler_seed=file.sampler_seed,
        most_trials=file.trials,
        parallel_trials=file.parallel_trials,
        prune=file.prune,
        finalists=file.finalists,
        storage=file.storage,
        tasks=tasks if len(tasks) > 1 else (),
    )
    _refuse_contradictions(study)
    return study


def _find(source: str | Path) -> Path:
    if Path(source).is_file():
        return Path(source)
    known = {file.stem: file for file in PRESETS.glob("*.toml")}
    if str(source) in known:
        return known[str(source)]
    if Path(source).is_dir():
        raise UsageError(f"{source} is a folder; give a study's TOML or YAML file")
    if Path(source).suffix.lower() in SUFFIXES:
        raise UsageError(f"there is no file {source}; check the path")
    hint = suggestion(str(source), known)
    raise UsageError(f"{str(source)!r} is neither a file nor a study's preset; {hint}")


def _read(table: dict[str, Any]) -> _File:
    table = {str(key): value for key, value in table.items()}
    if not table.get("space"):
        raise UsageError(
            "the study has nothing to search; add a table [space] with a line such as "
            "actor_epochs = [1, 2, 4, 8]"
        )
    own = {item.name for item in fields(_File)}
    for key in ("trainer", "total_env_steps"):
        if key in table:
            raise UsageError(f"{key} is the experiment's key; move it into a table [experiment]")
    if {"pruner", "pruning"} & (set(table) - own):
        raise UsageError("a study has one rule for pruning; turn it on with prune = true")
    for key in {"space", "settings", "experiment"} & set(table):
        table[key] = plain(key, table[key])
    for key in own & set(table["space"] if isinstance(table["space"], Mapping) else ()):
        if key != "env" and not isinstance(table["space"][key], list | Mapping):
            raise UsageError(f"{key} is the study's own key; move it above [space]")
    file: _File = build_dataclass(_File, table)
    return file


def _experiment(file: _File, path: Path | None, settings: Mapping[str, Any]) -> Experiment | None:
    if file.experiment is None:
        return None
    own_folder = path.resolve().parent if path and path.parent != PRESETS else None
    source: Any = file.experiment
    if isinstance(source, str) and own_folder and (own_folder / source).is_file():
        source = own_folder / source
    experiment = experiments.load_experiment(source, settings=settings)
    return replace(experiment, folder=experiment.folder or own_folder)


def _command(written: str | Sequence[Any] | None) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(written) if isinstance(written, str) else map(str, written or ()))
    except ValueError as error:
        raise UsageError(f"cannot split the command into words: {str(error).lower()}") from None


def _tasks(*sources: Any) -> tuple[str, ...]:
    """The first that is given of the study's `env`, its space's and its settings'."""
    written = next((source for source in sources if source is not None), None)
    if written is None or (written is sources[-1] and not isinstance(written, list)):
        return ()
    return check_envs(written if isinstance(written, list) else [written])


def _with_tasks_as_env(
    command: tuple[str, ...], space: dict[str, Any], settings: dict[str, Any]
) -> tuple[str, ...]:
    """Rename a command's searched `{env_id}` or `{task}` to `{env}`, in the space too."""
    key = next((key for key in space if key != "env" and key in (*ENVS, *TASKS)), None)
    if key is None or not command or "env" in placeholders(command):
        return command
    space["env"] = space.pop(key)
    settings.pop(key, None)
    return tuple(fill(command, {key: "{env}"}))


def _flat(space: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads `env_kwargs.gravity = [5, 10]` as a table in a table."""
    for key, written in space.items():
        nested = isinstance(written, Mapping) and not {"values", "choices"} & set(written)
        if nested and written and all(isinstance(v, list | Mapping) for v in written.values()):
            yield from _flat(written, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", written


def _objective(file: _File) -> Objective:
    written = [file.objective] if isinstance(file.objective, str) else file.objective
    words = [word.strip().lower() for word in written]
    scores = [word for word in words if word != "compute"]
    if scores not in (["return"], ["final"], ["auc"]):
        raise UsageError(
            'objective must be "return", "final", "auc", or one of them with compute, as in '
            f'["return", "compute"], not {file.objective!r}; name any other with metric = "..."'
        )
    lower = file.lower_is_better
    return Objective(
        summary=cast(Any, scores[0]),
        metric=file.metric,
        lower_is_better=bool(is_lower_better(file.metric or "")) if lower is None else lower,
        with_compute="compute" in words,
    )


def _held_out_seeds(written: str | Iterable[int] | None, seeds: Sequence[int]) -> tuple[int, ...]:
    if written is None:
        # Far from the search's seeds, because many trainers give environment i the seed s + i.
        count = max(2 * len(seeds), SEEDS_TO_SEE_A_COLLAPSE)
        first = 1000
        while any(first - 100 <= seed < first + count + 100 for seed in seeds):
            first += 1000
        return tuple(range(first, first + count))
    held_out = parse_seeds(written)
    if both := sorted(set(held_out) & set(seeds)):
        raise UsageError(
            f"held-out seeds must be fresh, but the search uses {format_seeds(both)}; "
            "list others, such as 1000-1031"
        )
    if len(held_out) < MIN_HELD_OUT_SEEDS:
        raise UsageError(
            f"a winner takes at least {MIN_HELD_OUT_SEEDS} held-out seeds; "
            "list them, not their number, as in 1000-1031"
        )
    return held_out


def _refuse_contradictions(study: Study) -> None:
    for key in study.space:
        if key in ("seed", "seeds", "name", "trainer", "out", *OPTIONS):
            raise UsageError(f"space: {key} is not a setting that can be searched; remove it")
        if key in ("task", "task_name", "game"):
            raise UsageError(f"space: {key} names a task, which cannot win; list the tasks as env")
    if study.sampler == "grid" and (cells := len(grid(study.space))) > study.trials:
        raise UsageError(
            f"the grid has {cells} cells and visits them all; "
            f'remove trials, or draw {study.trials} of them with sampler = "random"'
        )
    if study.prune and study.objective.with_compute:
        raise UsageError(
            "pruning would drop the cheap trials of the Pareto front; "
            "remove prune, or compute from the objective"
        )
    if study.prune and len(study.seeds) < MIN_SEEDS_TO_PRUNE:
        raise UsageError(
            f"pruning stops a trial between seeds, so it needs at least {MIN_SEEDS_TO_PRUNE}; "
            "add seeds, or remove prune"
        )
