"""Intercept the outermost `step` and `reset` of every Gymnasium environment.

The outermost, because the innermost never sees a time limit.
"""

import functools
import inspect
import re
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from ..wire.imports import after_import


class Recorder(Protocol):
    def new_stream(self, env: Any, width: int) -> Any: ...
    def reset(self, stream: Any, seed: Any, take_reset: Callable[[], Any]) -> Any: ...
    def step(self, stream: Any, action: Any, take_step: Callable[[Any], Any]) -> Any: ...


class _Call(threading.local):
    inside = False
    inner_calls: list[tuple[Any, Any]] | None = None
    """Where a recorder that wants them collects each wrapper's and environment's step, with its
    result, as they return. A reset of the unwrapped one is there too, with the result None."""
    alter: Callable[[Any], Any] | None = None
    """What a recorder does to the result of the step of each wrapper and environment."""


current_call = _Call()
_recorders: list[Recorder] = []
_streams: dict[int, Any] = {}
_sees_through_vectors = False
_EVALUATION = re.compile(r"(^|_)eval|^_?(test_(episode|agent|step|policy)|validate|validation)")


def in_evaluation() -> bool:
    """Whether a function on the call stack is named like an evaluation."""
    frame: Any = sys._getframe(1)
    while frame is not None and not _EVALUATION.search(frame.f_code.co_name):
        frame = frame.f_back
    return frame is not None


def watch_environments(recorder: Recorder, *, through_vectors: bool = False) -> None:
    """With `through_vectors`, a vector of `Env`s is recorded as those, not as one stream."""
    global _sees_through_vectors
    _recorders.append(recorder)
    _sees_through_vectors = through_vectors
    after_import("gymnasium.core", lambda module: on_each_class(module.Env, _watch_class))
    after_import(
        "gymnasium.vector.vector_env", lambda module: on_each_class(module.VectorEnv, _watch_class)
    )


def has_action_box(env: Any) -> bool:
    """Whether its actions are real numbers between bounds."""
    space: Any = getattr(env, "action_space", None)
    is_box = type(space).__name__ == "Box" and space.dtype.kind == "f"
    return is_box and bool(space.is_bounded())


def on_each_class(base: Any, patch: Callable[[Any], None]) -> None:
    """Patch all that descends from `base`, now and later."""

    def patch_descendants(cls: Any) -> None:
        for child in cls.__subclasses__():
            patch(child)
            patch_descendants(child)

    earlier = vars(base).get("__init_subclass__")

    def init_subclass(cls: Any, /, **kwargs: Any) -> None:
        if earlier:
            earlier.__func__(cls, **kwargs)
        else:
            super(base, cls).__init_subclass__(**kwargs)
        patch(cls)

    patch_descendants(base)
    base.__init_subclass__ = classmethod(init_subclass)


def _watch_class(cls: Any) -> None:
    for name, observe in (("step", _on_step), ("reset", _on_reset)):
        method = inspect.getattr_static(cls, name)
        # An inherited method stays inherited, unless it comes from a mix-in that is no environment.
        owner = next(parent for parent in cls.__mro__ if name in vars(parent))
        if inspect.isfunction(method) and (owner is cls or not hasattr(owner, "unwrapped")):
            setattr(cls, name, _wrap(method, observe))


def _wrap(method: Any, observe: Any) -> Any:
    # cloudpickle sends this closure to subprocess workers, so it holds functions only.
    @functools.wraps(method)
    def watched(self: Any, *args: Any, **kwargs: Any) -> Any:
        return observe(method, self, args, kwargs)

    return watched


def _stream_of(env: Any) -> Any:
    """None for an environment that is recorded through those inside it, or the vector around it."""
    if id(env) not in _streams:
        core = env.unwrapped
        if id(core) not in _streams:
            elsewhere = hasattr(core, "env_fns") if _sees_through_vectors else _in_vector_worker()
            width = getattr(core, "num_envs", 1) if hasattr(core, "single_action_space") else 1
            _remember(core, None if elsewhere else _recorders[0].new_stream(core, int(width)))
        _remember(env, _streams[id(core)])
    return _streams[id(env)]


def _in_vector_worker() -> bool:
    """Whether this process serves a Gymnasium `AsyncVectorEnv`, which names its workers so."""
    processes = sys.modules.get("multiprocessing")
    return processes is not None and processes.current_process().name.startswith("Worker<")


def _remember(env: Any, stream: Any) -> None:
    _streams[id(env)] = stream
    weakref.finalize(env, _streams.pop, id(env), None).atexit = False


def _call_inside(method: Any, env: Any, args: Any, kwargs: Any, *, is_reset: bool = False) -> Any:
    was_inside, calls, is_core = current_call.inside, current_call.inner_calls, env.unwrapped is env
    # What the unwrapped environment steps for itself, its parent class included, does not count.
    current_call.inside, current_call.inner_calls = True, None if is_core else calls
    try:
        result = method(env, *args, **kwargs)
    finally:
        current_call.inside, current_call.inner_calls = was_inside, calls
    if calls is not None and (is_core or not is_reset):
        calls.append((env, None if is_reset else result))
    return result


def _on_reset(method: Any, env: Any, args: Any, kwargs: Any) -> Any:
    if not current_call.inside and (stream := _stream_of(env)) is not None:
        take_reset = functools.partial(_call_inside, method, env, args, kwargs, is_reset=True)
        return _recorders[0].reset(
            stream, kwargs.get("seed", args[0] if args else None), take_reset
        )
    if current_call.inner_calls is None:
        return method(env, *args, **kwargs)
    return _call_inside(method, env, args, kwargs, is_reset=True)


def _on_step(method: Any, env: Any, args: Any, kwargs: Any) -> Any:
    inside, calls = current_call.inside, current_call.inner_calls
    if inside and calls is not None and env.unwrapped is not env:  # Most calls are a wrapper's.
        calls.append((env, result := method(env, *args, **kwargs)))
        return result
    if not inside and (args or kwargs) and (stream := _stream_of(env)) is not None:
        name = None if args else next(iter(kwargs))

        def take_step(action: Any) -> Any:
            if name is None:
                return _call_inside(method, env, (action, *args[1:]), kwargs)
            return _call_inside(method, env, (), {**kwargs, name: action})

        return _recorders[0].step(stream, args[0] if name is None else kwargs[name], take_step)
    if calls is None:
        result = method(env, *args, **kwargs)
        return current_call.alter(result) if current_call.alter else result
    return _call_inside(method, env, args, kwargs)
