"""Seed what the trainer leaves unseeded, so that two runs of it can be compared.

Each seed follows from the kind of generator, the process, and how many of that kind it has had. So
the sides get the same ones as long as they ask for the same, and the trace says what they asked.
"""

import functools
import os
import random
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from ..hooks.files import package_of
from ..hooks.identity import rank
from ..wire.imports import after_import
from ..wire.log import Log
from ..wire.records import GLOBAL_GENERATORS, SeedGiven


class Seeder:
    def __init__(self, log: Log, seed: int, stage: int) -> None:
        self._log, self._run = log, (seed, stage)
        self._counts = Counter[str]()
        self._place: tuple[int, ...] = ()
        self._inherits = False
        self._seed_global: dict[str, Callable[[int], object]] = {}
        self._given: dict[str, int] = {}
        """The global generators that the trainer has not seeded since we did."""

    def install(self) -> None:
        self._watch_python()
        after_import("numpy.random", self._watch_numpy)
        after_import("torch", lambda torch: self._take_global("torch", torch.manual_seed))
        after_import("gymnasium.utils.seeding", self._watch_gymnasium)
        after_import("multiprocessing.process", self._watch_processes)
        os.register_at_fork(after_in_child=self._forked)

    def note_unseeded(self, drawn_from: Collection[str]) -> None:
        """Call with the global generators that training has drawn from."""
        for name in self._still_ours():
            if name in drawn_from:
                self._log.write(SeedGiven(GLOBAL_GENERATORS[name], self._process))

    def _still_ours(self) -> list[str]:
        return [
            name
            for name, seed in self._given.items()
            if name != "torch" or sys.modules["torch"].initial_seed() == seed
        ]

    @property
    def _process(self) -> str:
        return f"{rank()} {self._place}"

    def _next(self, kind: str, *, is_noted: bool = True) -> int:
        self._counts[kind] += 1
        if is_noted:
            self._log.write(SeedGiven(kind, self._process))
        return zlib.crc32(repr((*self._run, self._process, kind, self._counts[kind])).encode())

    def _take_global(self, name: str, seed: Callable[[int], object]) -> None:
        self._seed_global[name], self._given[name] = seed, self._next(name, is_noted=False)
        seed(self._given[name])

    def _watched_global(self, name: str, original: Callable[[Any], object]) -> Any:
        @functools.wraps(original)
        def seed(*args: Any, **kwargs: Any) -> None:
            if all(given is None for given in (*args, *kwargs.values())):
                self._take_global(name, original)
            else:
                self._given.pop(name, None)
                original(*args, **kwargs)

        self._take_global(name, original)
        return seed

    def _watch_python(self) -> None:
        random.seed = self._watched_global("random", random.seed)
        original = random.Random.__init__

        @functools.wraps(original)
        def init(generator: Any, x: Any = None) -> None:
            # The standard library draws the names of temporary files, which must stay unlike.
            caller = package_of(sys._getframe(1))
            if x is None and type(generator) is random.Random:
                x = None if caller in sys.stdlib_module_names else self._next("a random.Random")
            original(generator, x)

        random.Random.__init__ = init  # type: ignore[method-assign,assignment]

    def _watch_numpy(self, module: Any) -> None:
        module.seed = self._watched_global("numpy", module.seed)
        original = module.default_rng

        @functools.wraps(original)
        def default_rng(seed: Any = None) -> Any:
            return original(self._next("a NumPy generator") if seed is None else seed)

        module.default_rng = default_rng
        # Its other sources of entropy. A copy or a `RandomState(7)` takes some and drops it.
        module.bit_generator.randbits = lambda bits: self._next("entropy", is_noted=False)

    def _watch_gymnasium(self, module: Any) -> None:
        original = module.np_random

        @functools.wraps(original)
        def np_random(seed: Any = None) -> Any:
            is_space = ".spaces." in str(sys._getframe(1).f_globals.get("__name__"))
            kind = "a space" if is_space else "an environment"
            return original(self._next(kind) if seed is None else seed)

        module.np_random = np_random

    def _forked(self) -> None:
        """Python seeds `random` anew in a child. The others go on as in the parent."""
        self._inherits = True
        self._take_global("random", self._seed_global["random"])

    def _watch_processes(self, module: Any) -> None:
        original = module.BaseProcess._bootstrap

        @functools.wraps(original)
        def bootstrap(process: Any, *args: Any, **kwargs: Any) -> Any:
            self._place = process._identity
            for name in self._still_ours():
                if name == "random" or not self._inherits:
                    self._take_global(name, self._seed_global[name])
            return original(process, *args, **kwargs)

        module.BaseProcess._bootstrap = bootstrap
