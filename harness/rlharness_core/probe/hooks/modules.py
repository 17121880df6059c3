"""Find the tensors of every `nn.Module`, with their names."""

import functools
import gc
import traceback
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..wire.log import now


class NamedTensor(NamedTuple):
    tensor: Any
    name: str
    """Its path from the outermost module."""
    root: str
    """The variable that holds that module, or else its class."""
    module: Any
    attribute: str
    created_ns: int


class Modules:
    """Knows the live modules. `copy.deepcopy` calls no `__init__`, so unpickling counts too."""

    def __init__(self, module_class: Any) -> None:
        self._alive: dict[int, tuple[Any, int]] = {}
        for name in ("__init__", "__setstate__"):
            setattr(module_class, name, self._noting(getattr(module_class, name)))

    def _noting(self, method: Any) -> Any:
        alive = self._alive

        @functools.wraps(method)
        def noted(module: Any, *args: Any, **kwargs: Any) -> None:
            method(module, *args, **kwargs)
            key = id(module)
            alive[key] = (weakref.ref(module, lambda _: alive.pop(key, None)), now())

        return noted

    def tensors(self) -> Iterator[NamedTensor]:
        """Parameters and buffers, oldest module first. A shared one comes more than once."""
        alive = [(reference(), created_ns) for reference, created_ns in list(self._alive.values())]
        creation_times = {
            id(module): created_ns for module, created_ns in alive if module is not None
        }
        modules = [module for module, _ in alive if module is not None]
        children = {id(child) for module in modules for child in module.children()}
        roots = [module for module in modules if id(module) not in children]
        names = variable_names(roots)
        for root in roots:
            root_name = names.get(id(root), type(root).__name__)
            for path, module in root.named_modules():
                for attribute, tensor in (*module._parameters.items(), *module._buffers.items()):
                    if tensor is not None:
                        name = f"{path}.{attribute}" if path else attribute
                        created_ns = creation_times.get(id(module), 0)
                        yield NamedTensor(tensor, name, root_name, module, attribute, created_ns)


def variable_names(things: Sequence[Any]) -> dict[int, str]:
    """By id, the attribute, key or variable that holds each thing."""
    wanted, names = set(map(id, things)), dict[int, str]()

    def take(table: Any) -> None:
        for key, value in list(table.items()):
            if id(value) in wanted and isinstance(key, str) and key != "self":
                names.setdefault(id(value), key)

    for holder in gc.get_referrers(*things) if things else ():
        take(holder if type(holder) is dict else getattr(holder, "__dict__", {}))
    frames = [frame for frame, _ in traceback.walk_stack(None)] if wanted - names.keys() else []
    for frame in reversed(frames):
        if not str(frame.f_globals.get("__name__")).startswith(__name__.partition(".")[0]):
            take(frame.f_locals)
    return names
