"""Check an experiment against its trainer and environment, before anything is trained or stored."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rlharness_core.experiments.configs import (
    build_config,
    config_settings,
    import_object,
    one_line,
)
from rlharness_core.experiments.experiment import Experiment
from rlharness_core.experiments.values import field_types, plain, suggestion
from rlharness_core.records.errors import UsageError

TRAINER_MEMBERS = ("env_steps", "update", "policy", "state_dict", "load_state_dict")


@dataclass(frozen=True)
class Resolved:
    """What an experiment comes to once the trainer's defaults are filled in."""

    settings: Mapping[str, Any]
    """Every field of the config, as plain data."""
    plan: Mapping[str, Any]
    """Named figures to show before a run: `env_steps`, and the config's own."""
    notes: tuple[str, ...]
    pinned: Mapping[str, Any] = field(default_factory=dict)
    """Settings that rebuild this config, even after the trainer's defaults have changed."""
    stackable: bool = False
    """Whether the trainer trains several seeds together."""
    reproducible: bool = True


def resolve(experiment: Experiment, *, build: bool = True) -> Resolved:
    """Import the trainer, build its config and, with `build`, its environment and itself.

    Whatever fails is a `UsageError`. `Runner.resolve` does this on a worker, where the project's
    modules can be imported.
    """
    trainer_class = import_object(experiment.trainer)
    config, notes = build_config(trainer_class, experiment.settings)
    _refuse_clashing_aliases(experiment, getattr(config, "aliases", {}))
    try:
        plan = {"env_steps": config.total_env_steps, **getattr(config, "plan", dict)()}
        reproducible = getattr(trainer_class, "reproducible", lambda config: True)(config)
    except Exception as error:
        raise _refusal(error, "cannot plan the run") from error
    if build:
        if has_environment(trainer_class, config):
            _try_environment(trainer_class, config)
        _try_trainer(trainer_class, config, experiment)
    return Resolved(
        settings=config_settings(config),
        plan=plain("plan", plan, strict=False),
        notes=notes,
        pinned=_pinned(trainer_class, config, experiment.settings),
        stackable=hasattr(trainer_class, "group"),
        reproducible=bool(reproducible),
    )


def has_environment(trainer_class: Any, config: Any) -> bool:
    """Whether the harness can play the trainer's policy. Otherwise the trainer evaluates itself."""
    return hasattr(config, "env") or hasattr(trainer_class, "make_env")


def make_env(trainer_class: Any, config: Any) -> Any:
    """One environment of the kind that the trainer is evaluated in."""
    if hasattr(trainer_class, "make_env"):
        return trainer_class.make_env(config)
    import gymnasium

    return gymnasium.make(config.env)


def close(resource: Any) -> None:
    """Call `close()` where there is one."""
    getattr(resource, "close", lambda: None)()


def _refuse_clashing_aliases(experiment: Experiment, aliases: Mapping[str, str]) -> None:
    for keys in experiment.given_together:
        seen: dict[str, str] = {}
        for key in keys:
            first = seen.setdefault(aliases.get(key, key), key)
            if experiment.settings.get(first) != experiment.settings.get(key):
                raise UsageError(f"{first} and {key} are the same setting; give only one of them")


def _refusal(error: BaseException, context: str) -> UsageError:
    """A `ValueError` is how a trainer refuses, and speaks for itself. Others need their place."""
    if isinstance(error, ValueError) and str(error):
        return UsageError(" ".join(str(error).split()))
    return UsageError(f"{context}: {one_line(error)}")


def _try_environment(trainer_class: Any, config: Any) -> None:
    try:
        # A refusal is one line. A warning that matters comes again when the trainer is built.
        with warnings.catch_warnings(record=True):
            close(make_env(trainer_class, config))
    except Exception as error:
        if not hasattr(config, "env"):
            raise _refusal(error, "cannot make the environment") from error
        import gymnasium

        unknown = (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv)
        if isinstance(error, unknown) and ":" not in config.env:
            hint = suggestion(config.env, gymnasium.registry)
            if not hint.endswith("?"):
                hint = "give a Gymnasium id such as CartPole-v1, or module:Id to import one"
            raise UsageError(f"unknown environment {config.env!r}; {hint}") from None
        if isinstance(error, gymnasium.error.Error):
            reason = " ".join(str(error).split())
            raise UsageError(f"cannot make the environment {config.env!r}: {reason}") from None
        raise _refusal(error, f"cannot make the environment {config.env!r}") from error


def _try_trainer(trainer_class: Any, config: Any, experiment: Experiment) -> None:
    """Build the trainer. A second seed gets a turn, since one bad seed is not a bad experiment."""
    failures: list[BaseException] = []
    for seed in experiment.seeds[:2]:
        try:
            trainer = trainer_class(config, seed)
        except (Exception, SystemExit) as error:
            failures.append(error)
            continue
        missing = [member for member in TRAINER_MEMBERS if not hasattr(trainer, member)]
        if not has_environment(trainer_class, config):
            missing = [member for member in missing if member != "policy"]
            if not hasattr(trainer, "evaluate"):
                missing.append("evaluate(episodes) or a field `env` in its Config")
        close(trainer)
        if missing:
            raise UsageError(f"{experiment.trainer} is not a trainer: add {', '.join(missing)}")
        return
    raise _refusal(failures[0], f"cannot build {experiment.trainer}") from failures[0]


def _pinned(trainer_class: Any, config: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    taken = field_types(type(config))
    full = {key: value for key, value in config_settings(config).items() if key in taken}
    try:
        rebuilds = bool(build_config(trainer_class, full)[0] == config)
    except Exception:  # A default that is not plain data may fail in any way as text.
        rebuilds = False
    return full if rebuilds else dict(given)
