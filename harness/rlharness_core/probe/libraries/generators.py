"""Intercept the draws of torch, NumPy and `random`, and say what each is drawn from."""

import functools
import hashlib
import importlib
import pickle
import random
import sys
from collections.abc import Callable
from typing import Any

from ..hooks import tensors
from ..hooks.draws import Draws, Law, categorical, with_parameters
from ..wire.imports import after_import, replace_attribute


def watch_draws(draws: Draws) -> None:
    after_import("torch", lambda torch: _watch_samplers(torch, draws))
    if draws.shares_all:
        after_import("torch", lambda torch: _watch_torch(torch, draws))
        after_import("numpy.random", lambda module: _watch_numpy(module, draws))
        _watch_python(draws)


def _digest(state: Any) -> int:
    """Unlike `hash`, it is the same under every hash seed."""
    return int.from_bytes(hashlib.sha1(state).digest()[:8], "little")


def _torch_state(torch: Any, generator: Any, like: Any = None) -> Callable[[], int]:
    def state() -> int:
        if generator is None and getattr(like, "is_cuda", False):
            values = torch.cuda.get_rng_state(like.device)
        else:
            values = (generator or torch.default_generator).get_state()
        return _digest(tensors.memory(values))

    return state


def _filled(result: Any, values: Any) -> Any:
    if values is not None:
        result.data.copy_(values)
    return result


def _watch_samplers(torch: Any, draws: Draws) -> None:
    """Actions and tokens are sampled through `multinomial`."""
    original = torch.multinomial

    @functools.wraps(original)
    def multinomial(*args: Any, **kwargs: Any) -> Any:
        weights = args[0] if args else kwargs["input"]
        if torch.compiler.is_compiling():
            return original(*args, **kwargs)
        state = _torch_state(torch, kwargs.get("generator"), weights)
        return _filled(*draws.drawn(lambda: original(*args, **kwargs), categorical(weights), state))

    torch.multinomial = torch.Tensor.multinomial = multinomial
    # Or TorchScript would try to compile it.
    torch.jit._builtins._register_builtin(multinomial, "aten::multinomial")


def _torch_law(operator: Any, args: Any, kwargs: Any) -> Law:
    schema = operator._schema
    given = {argument.name: argument.default_value for argument in schema.arguments}
    given |= {**dict(zip(given, args, strict=False)), **kwargs}
    name = schema.name.partition("::")[2].removesuffix("_like").rstrip("_")
    if name in ("rand", "uniform"):
        low = given.get("from", 0.0)
        return Law("uniform", low, given.get("to", 1.0) - low)
    if name in ("randn", "normal"):
        return Law("normal", given.get("mean", 0.0), given.get("std", 1.0))
    if name == "randperm":
        return with_parameters("permutation")
    if name in ("randint", "random"):
        low, high = given.get("low", given.get("from", 0)), given.get("high", given.get("to"))
        return with_parameters("integers", low, high)
    drawn_into = schema.name.endswith("_")
    return with_parameters(name, *(a for a in args[drawn_into:] if not isinstance(a, list)))


def _watch_torch(torch: Any, draws: Draws) -> None:
    # A mode imports this at its first operator, which may come while a part of it is half imported.
    importlib.import_module("torch._dynamo")
    dispatch = importlib.import_module("torch.utils._python_dispatch")

    class Drawing(dispatch.TorchDispatchMode):  # type: ignore[name-defined, misc]
        def __torch_dispatch__(
            self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            kwargs = kwargs or {}
            call = functools.partial(operator, *args, **kwargs)
            is_draw = torch.Tag.nondeterministic_seeded in operator.tags
            if not is_draw or len(operator._schema.returns) != 1 or not draws.is_open:
                return call()
            state = _torch_state(torch, kwargs.get("generator"), args[0] if args else None)
            return _filled(*draws.drawn(call, _torch_law(operator, args, kwargs), state))

    Drawing().__enter__()


def _called_by_standard_library() -> bool:
    """It draws the names of temporary files, for example."""
    caller = sys._getframe(2).f_globals.get("__name__") or ""
    return caller != "__main__" and caller.partition(".")[0] in sys.stdlib_module_names


def _numpy_law(name: str, *args: Any, **kwargs: Any) -> Law:
    def argument(position: int, key: str, default: Any = None) -> Any:
        return args[position] if len(args) > position else kwargs.get(key, default)

    if name in ("random", "random_sample", "rand"):
        return Law("uniform", 0.0, 1.0)
    if name in ("standard_normal", "randn"):
        return Law("normal", 0.0, 1.0)
    if name == "uniform":
        low, high = (
            sys.modules["numpy"].asarray(argument(*a)) for a in ((0, "low", 0.0), (1, "high", 1.0))
        )
        return Law("uniform", low, high - low)
    if name == "normal":
        return Law("normal", argument(0, "loc", 0.0), argument(1, "scale", 1.0))
    if name in ("integers", "randint"):
        low, high = argument(0, "low"), argument(1, "high")
        low, high = (0, low) if high is None else (low, high)
        return with_parameters("integers", low, high + kwargs.get("endpoint", False))
    if name == "choice":
        if (weights := argument(3, "p")) is not None:
            return categorical(weights)
        return with_parameters("integers" if argument(2, "replace", True) else "subset", 0, args[0])
    if name == "permutation":
        return with_parameters(name)
    return with_parameters(name, *args, *(v for key, v in kwargs.items() if key != "size"))


def _numpy_state(generator: Any) -> tuple[Any, ...]:
    is_legacy = hasattr(generator, "get_state")
    state = generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state
    words = (*state["state"].values(), state.get("has_uint32", 0), state.get("has_gauss", 0))
    return tuple(word.tobytes() if hasattr(word, "tobytes") else word for word in words)


_NUMPY_DRAWS = (
    *("random", "random_sample", "rand", "uniform", "standard_normal", "randn", "normal"),
    *("integers", "randint", "choice", "permutation", "binomial", "beta", "gamma", "exponential"),
)


def _watch_numpy(module: Any, draws: Draws) -> None:
    numpy = sys.modules["numpy"]

    def watched(name: str, original: Any) -> Any:
        def method(generator: Any, *args: Any, **kwargs: Any) -> Any:
            if not draws.is_open or "axis" in kwargs or (name == "choice" and not args):
                return original(generator, *args, **kwargs)
            if name in ("choice", "permutation") and numpy.ndim(args[0]):
                # Drawing the positions takes the same numbers from the generator.
                items = numpy.asarray(args[0])
                return items[method(generator, len(items), *args[1:], **kwargs)]
            result, values = draws.drawn(
                lambda: original(generator, *args, **kwargs),
                _numpy_law(name, *args, **kwargs),
                lambda: _digest(pickle.dumps(_numpy_state(generator))),
            )
            if values is None:
                return result
            if isinstance(result, numpy.ndarray):
                result[...] = values.numpy()
                return result
            return type(result)(values.item())

        return method

    def shuffling(original: Any) -> Any:
        def shuffle(generator: Any, items: Any, **kwargs: Any) -> None:
            if not draws.is_open or kwargs or not isinstance(items, list | numpy.ndarray):
                return original(generator, items, **kwargs)  # type: ignore[no-any-return]
            order = generator.permutation(len(items))
            items[:] = [items[at] for at in order] if isinstance(items, list) else items[order]

        return shuffle

    for generator_class in (module.RandomState, module.Generator):
        for name in filter(functools.partial(hasattr, generator_class), _NUMPY_DRAWS):
            replace_attribute(generator_class, name, watched(name, getattr(generator_class, name)))
        replace_attribute(generator_class, "shuffle", shuffling(generator_class.shuffle))
    for name in filter(functools.partial(hasattr, module.RandomState), (*_NUMPY_DRAWS, "shuffle")):
        setattr(module, name, getattr(module.mtrand._rand, name))


def _watch_python(draws: Draws) -> None:
    """Whatever picks from a sequence does so through a draw of positions."""
    originals = {name: getattr(random.Random, name) for name in dir(random.Random)}

    def drawn(generator: Any, law: Law, name: str, *args: Any) -> Any:
        call = functools.partial(originals[name], generator, *args)
        if isinstance(generator, random.SystemRandom):
            return call()
        result, values = draws.drawn(call, law, lambda: hash(generator.getstate()[1]))
        if values is None:
            return result
        return values.long().tolist() if isinstance(result, list) else type(result)(values.item())

    def shuffled_positions(generator: Any, size: int) -> list[int]:
        positions = list(range(size))
        originals["shuffle"](generator, positions)
        return positions

    def shuffle(generator: Any, x: Any) -> None:
        order = drawn(generator, with_parameters("permutation"), "positions", len(x))
        for position, item in enumerate([x[at] for at in order]):
            x[position] = item

    def randrange(generator: Any, start: int, stop: int | None = None, step: int = 1) -> Any:
        low, high = (0, start) if stop is None else (start, stop)
        if step != 1 or max(abs(low), abs(high)) > 2**53:
            return originals["randrange"](generator, start, stop, step)
        return drawn(generator, with_parameters("integers", low, high), "randrange", low, high)

    def sample(generator: Any, population: Any, k: int) -> Any:
        law = with_parameters("subset", 0, len(population))
        return [population[at] for at in drawn(generator, law, "sample", range(len(population)), k)]

    def normal(name: str) -> Any:
        return lambda g, mu=0.0, sigma=1.0: drawn(g, Law("normal", mu, sigma), name, mu, sigma)

    originals["positions"] = shuffled_positions
    replacements = {
        "random": lambda g: drawn(g, Law("uniform", 0.0, 1.0), "random"),
        "uniform": lambda g, a, b: drawn(g, Law("uniform", a, b - a), "uniform", a, b),
        "gauss": normal("gauss"),
        "normalvariate": normal("normalvariate"),
        "randrange": randrange,
        "randint": lambda g, a, b: randrange(g, a, b + 1),
        "choice": lambda g, seq: seq[randrange(g, len(seq))],
        "sample": sample,
        "shuffle": shuffle,
    }

    def watched(name: str, replacement: Any) -> Any:
        def method(generator: Any, *args: Any, **kwargs: Any) -> Any:
            if not draws.is_open or "counts" in kwargs or _called_by_standard_library():
                return originals[name](generator, *args, **kwargs)
            return replacement(generator, *args, **kwargs)

        return method

    for name, replacement in replacements.items():
        setattr(random.Random, name, watched(name, replacement))
        setattr(random, name, getattr(random._inst, name))
