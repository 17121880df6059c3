"""Make the environment that a config names."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from rlharness_trainers.imports import import_callable, importing

Env = gym.Env[Any, Any]


@dataclass(frozen=True, kw_only=True)
class EnvConfig:
    """The keys that describe an environment, which every trainer's config starts with."""

    # A Gymnasium id, `module:Id-v0` for one that a module registers, or `module:Class`.
    env: str = "CartPole-v1"
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    # Innermost first. Each is `module:Class`, or a table of `wrapper` and its keyword arguments.
    wrappers: tuple[str | dict[str, Any], ...] = ()
    # Replaces the environment's own time limit.
    max_episode_steps: int | None = None

    def __post_init__(self) -> None:
        if self.max_episode_steps is not None and self.max_episode_steps < 1:
            raise ValueError(f"max_episode_steps must be at least 1, not {self.max_episode_steps}")
        for entry in self.wrappers:
            _find_wrapper(entry)


def make_env(config: EnvConfig) -> Env:
    """One new environment, with its time limit and wrappers."""
    if _names_a_callable(config.env):
        env = _checked(import_callable(config.env, "env")(**config.env_kwargs), config.env)
        if config.max_episode_steps is not None:
            env = gym.wrappers.TimeLimit(env, config.max_episode_steps)
    else:
        env = gym.make(
            config.env,
            max_episode_steps=config.max_episode_steps,
            disable_env_checker=True,
            **config.env_kwargs,
        )
    for entry in config.wrappers:
        wrapper, arguments = _find_wrapper(entry)
        env = _checked(wrapper(env, **arguments), entry)
    return env


def layers(env: Env) -> list[Env]:
    """The wrappers from the outside in, and then the environment itself."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def users_layers(env: Env) -> list[Env]:
    """The layers that do not come with Gymnasium."""
    return [one for one in layers(env) if not type(one).__module__.startswith("gymnasium.")]


def _names_a_callable(env: str) -> bool:
    module_name, colon, name = env.partition(":")
    if not colon:
        return False
    with importing(env, "env"):
        module = importlib.import_module(module_name)
    is_registered = any(name in (spec.id, spec.name) for spec in gym.registry.values())
    is_python_name = all(part.isidentifier() for part in name.split("."))
    return hasattr(module, name) or (is_python_name and not is_registered)


def _find_wrapper(entry: str | Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    arguments = dict(entry) if isinstance(entry, Mapping) else {"wrapper": entry}
    path = arguments.pop("wrapper", None)
    if not isinstance(path, str):
        raise ValueError(
            f'wrappers: {entry!r} must be "module:Class" or {{wrapper = "module:Class", ...}}'
        )
    return import_callable(path, "wrappers"), arguments


def _checked(made: object, source: object) -> Env:
    if not isinstance(made, gym.Env):
        raise ValueError(f"{source} gave a {type(made).__name__}, not a gymnasium.Env")
    return made
