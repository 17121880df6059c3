"""Keep environments that draw from `numpy.random` or `random` apart from each other.

Many hand-written environments use those global streams instead of `self.np_random`. Stepped side
by side, they would make a seed's result depend on its group, and no episode could be replayed.
"""

import random
import sys
import zlib
from collections.abc import Callable
from typing import Any, SupportsFloat, TypeVar

import gymnasium as gym
import numpy as np
from numpy.random import mtrand

from rlharness_trainers.envs.making import Env, EnvConfig, make_env, users_layers
from rlharness_trainers.streams import stream_state

Result = TypeVar("Result")


def make_seeded_env(config: EnvConfig, seed: int) -> Env:
    """One environment, in which whatever its constructor draws follows from the seed."""
    python_state, numpy_stream = random.getstate(), mtrand.get_bit_generator()
    random.seed(seed)
    mtrand.set_bit_generator(np.random.MT19937(seed))
    try:
        return make_env(config)
    finally:
        random.setstate(python_state)
        mtrand.set_bit_generator(numpy_stream)


def with_own_global_streams(env: Env) -> Env:
    """The environment as it is if all of it is Gymnasium's, and otherwise wrapped."""
    return _OwnGlobalStreams(env) if users_layers(env) else env


class _OwnGlobalStreams(gym.Wrapper[Any, Any, Any, Any]):
    """While the environment runs, the global streams are its own, seeded anew for each episode."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        # Swapping Python's stream takes longer than a simple environment's step.
        self._swaps_python = any(_imports_random(type(layer)) for layer in users_layers(env))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        # Derived without a draw, so that an environment that does use `np_random` is undisturbed.
        position = stream_state(self.np_random)
        episode_seed = zlib.crc32(position.encode())
        self._numpy_stream = np.random.MT19937(episode_seed)
        self._python_state = random.Random(episode_seed).getstate() if self._swaps_python else ()
        result = self._isolated(self.env.reset, seed=seed, options=options)
        if stream_state(self.np_random) == position:
            self.np_random.random()  # Or the next episode would get the same seed.
        return result

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        return self._isolated(self.env.step, action)

    def _isolated(self, method: Callable[..., Result], *args: Any, **kwargs: Any) -> Result:
        outer = mtrand.get_bit_generator()
        mtrand.set_bit_generator(self._numpy_stream)
        self._swap_python_state()
        try:
            return method(*args, **kwargs)
        finally:
            self._swap_python_state()
            mtrand.set_bit_generator(outer)

    def _swap_python_state(self) -> None:
        if self._swaps_python:
            current = random.getstate()
            random.setstate(self._python_state)
            self._python_state = current


def _imports_random(layer_class: type) -> bool:
    modules = [sys.modules.get(base.__module__) for base in layer_class.__mro__]
    return any(
        value is random or (callable(value) and _is_method_of_random(value))
        for module in modules
        for value in getattr(module, "__dict__", {}).values()
    )


def _is_method_of_random(value: object) -> bool:
    return isinstance(getattr(value, "__self__", None), random.Random)
