"""Alter every Gymnasium environment, so that code runs which the usual ones leave asleep."""

import functools
import inspect
import threading
from collections.abc import Callable, Mapping
from typing import Any

from ..wire.imports import after_import
from .environments import has_action_box, on_each_class

SHIFT, STRETCH = 0.25, 1.5
"""Of a box's width. One around zero is then off centre, and one of radius 1 no longer has that."""
_SPACES = "_rlharness_action_spaces"


def shorten_episodes(max_episode_steps: int) -> None:
    """Cap every registered time limit, and every `TimeLimit` wrapper."""

    def cap_after_init(cls: Any, attribute: str) -> None:
        original = cls.__init__

        @functools.wraps(original)
        def init(self: Any, *args: Any, **kwargs: Any) -> None:
            original(self, *args, **kwargs)
            limit = getattr(self, attribute) or max_episode_steps
            setattr(self, attribute, min(limit, max_episode_steps))

        cls.__init__ = init

    after_import(
        "gymnasium.envs.registration",
        lambda module: cap_after_init(module.EnvSpec, "max_episode_steps"),
    )
    on_time_limits(lambda cls: cap_after_init(cls, "_max_episode_steps"))


def on_time_limits(patch: Callable[[Any], None]) -> None:
    for home in ("common", "time_limit"):  # The second is that of Gymnasium 0.29.
        after_import(f"gymnasium.wrappers.{home}", lambda module: patch(module.TimeLimit))


def shift_action_boxes() -> None:
    """The trainer sees another box, and the innermost environment gets actions from its own.

    Call before the environments are watched, so that the trainer's actions are those recorded.
    """
    alter_innermost({"__init__": _made, "step": _stepped})


def alter_innermost(acts: Mapping[str, Callable[..., Any]]) -> None:
    """By method of an environment that is no wrapper, what is called with it in its place."""

    def watch(core: Any) -> None:
        def patch(cls: Any) -> None:
            for name, act in acts.items():
                method = vars(cls).get(name)
                if inspect.isfunction(method) and not issubclass(cls, core.Wrapper):
                    setattr(cls, name, _outermost(method, act))

        on_each_class(core.Env, patch)

    after_import("gymnasium.core", watch)


class _Calls(threading.local):
    def __init__(self) -> None:
        self.open: set[int] = set()


_calls = _Calls()


def _outermost(method: Any, act: Any) -> Any:
    # cloudpickle sends this closure to subprocess workers, so it holds functions only.
    @functools.wraps(method)
    def altered(env: Any, *args: Any, **kwargs: Any) -> Any:
        return _once(act, method, env, args, kwargs)

    return altered


def _once(act: Any, method: Any, env: Any, args: Any, kwargs: Any) -> Any:
    """A class's call of its parent's method is left alone."""
    if id(env) in _calls.open:
        return method(env, *args, **kwargs)
    _calls.open.add(id(env))
    try:
        return act(method, env, *args, **kwargs)
    finally:
        _calls.open.discard(id(env))


def _made(init: Any, env: Any, /, *args: Any, **kwargs: Any) -> None:
    init(env, *args, **kwargs)
    # In Gymnasium 0.29 a vector is an environment too. Its box comes from those inside it.
    is_vector = "single_action_space" in vars(env)
    if "action_space" in vars(env) and has_action_box(env) and not is_vector:
        own = env.action_space
        low = own.low + SHIFT * (own.high - own.low)
        env.action_space = type(own)(low, low + STRETCH * (own.high - own.low), dtype=own.dtype)
        setattr(env, _SPACES, (own, env.action_space))


def _stepped(step: Any, env: Any, /, action: Any, *args: Any, **kwargs: Any) -> Any:
    """a = low + (a′ − low′) / STRETCH."""
    own, shown = vars(env).get(_SPACES, (None, None))
    if own is None or env.action_space is not shown:
        return step(env, action, *args, **kwargs)
    env.action_space = own
    try:
        return step(env, own.low + (action - shown.low) / STRETCH, *args, **kwargs)
    finally:
        env.action_space = shown
