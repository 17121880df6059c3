"""An experiment: a trainer, its settings, and the seeds to train it on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlharness_core.experiments.values import MAX_NESTING, convert, nested_too_deeply, plain
from rlharness_core.records.errors import UsageError

if TYPE_CHECKING:
    from rlharness_core.records.manifest import Manifest

MAX_NAME_LENGTH = 250

OPTIONS: dict[str, type] = {
    "eval_episodes": int,
    "eval_every_env_steps": int,
    "checkpoint_every_seconds": float,
}
"""The keys that are the harness's, beside `trainer`, `seeds` and `name`. None alters training."""


@dataclass(frozen=True)
class Experiment:
    """What to train. `validation.resolve` checks the settings against the trainer."""

    name: str
    trainer: str
    """`module:Class`."""
    settings: Mapping[str, Any]
    """The keys of the trainer's config that were given, as plain data."""
    seeds: tuple[int, ...] = (0,)
    eval_episodes: int = 20
    """Greedy episodes in each evaluation. With 0 there is none."""
    eval_every_env_steps: int = 0
    """With 0, only the final policy is evaluated."""
    checkpoint_every_seconds: float = 10.0
    folder: Path | None = field(default=None, compare=False)
    """Where its file is. The user's modules are looked for there too."""
    given_together: tuple[tuple[str, ...], ...] = field(default=(), compare=False, repr=False)
    """The keys of the file and of each set of overrides: within one, aliases may not clash."""
    envs: tuple[str, ...] = ()
    """The environments, where `env` was given as a list. `settings` has the first of them."""

    def __post_init__(self) -> None:
        check_name(self.name)
        for key in OPTIONS:
            if getattr(self, key) < 0:
                raise UsageError(f"{key} must be 0 or more, not {getattr(self, key)}")

    def with_settings(self, overrides: Mapping[str, Any]) -> "Experiment":
        """This experiment with settings or `OPTIONS` replaced. `a.b` is entry `b` of table `a`."""
        settings, envs, options = dict(self.settings), self.envs, {}
        for key, given in overrides.items():
            if not isinstance(key, str):
                raise UsageError(f"the key {key!r} is not text; put it in quotes")
            if key.count(".") >= MAX_NESTING or nested_too_deeply(given):
                raise UsageError(f"{key[:40]} is nested over {MAX_NESTING} levels deep; flatten it")
            value = plain(key, given)
            if key == "env":
                envs = check_envs(value) if isinstance(value, list) else ()
                value = envs[0] if envs else value
            if key in OPTIONS:
                options[key] = convert(key, value, OPTIONS[key])
            else:
                settings = _assigned(settings, key.split("."), value)
        together = (*self.given_together, tuple(overrides))
        return replace(self, settings=settings, given_together=together, envs=envs, **options)

    def options(self) -> dict[str, Any]:
        """The values of `OPTIONS`."""
        return {key: getattr(self, key) for key in OPTIONS}


def check_name(name: str) -> None:
    """Refuse what cannot name a group of runs."""
    if not name.strip() or not name.isprintable() or len(name) > MAX_NAME_LENGTH:
        raise UsageError(
            f"{name[:60]!r} cannot be a name; give 1 to {MAX_NAME_LENGTH} printable characters"
        )


def check_envs(envs: Sequence[Any]) -> tuple[str, ...]:
    """Refuse a list of environments that is empty or repeats one."""
    if not envs or not all(isinstance(env, str) and env for env in envs):
        raise UsageError(f'env must be an id or a list of ids, such as "CartPole-v1", not {envs!r}')
    if len(set(envs)) < len(envs):
        raise UsageError("an environment is listed more than once; list each once")
    return tuple(envs)


def _assigned(table: Mapping[str, Any], path: list[str], value: Any) -> dict[str, Any]:
    """A copy with the value set. Its key moves to the end, where it wins over an alias."""
    key, *rest = path
    if rest:
        inner = table.get(key)
        value = _assigned(inner if isinstance(inner, Mapping) else {}, rest, value)
    return {**{other: item for other, item in table.items() if other != key}, key: value}


def recorded_experiment(manifest: "Manifest", seeds: Sequence[int]) -> Experiment:
    """The experiment that a stored run was made from, for these seeds."""
    return Experiment(
        manifest.group, str(manifest.trainer), manifest.settings, tuple(seeds), **manifest.options
    )
