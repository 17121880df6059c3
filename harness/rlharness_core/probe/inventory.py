"""The numbered list of a process's parameters and buffers."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from . import tensors
from .log import Log
from .modules import Modules, NamedTensor
from .records import NewTensor


@dataclass
class Entry:
    index: int
    found: NamedTensor
    is_parameter: bool
    updates: int = 0
    had_gradient: bool = False
    """Whether any gradient so far was other than zero."""
    in_optimizer: bool = False
    shared_digest: int | None = None
    """In a replay: the digest of the value that the driver knows."""

    @property
    def tensor(self) -> Any:
        """A buffer is looked up anew, because assigning to one replaces it."""
        if self.is_parameter:
            return self.found.tensor
        current = self.found.module._buffers.get(self.found.attribute)
        return self.found.tensor if current is None else current


class Inventory:
    """Taken when an optimizer shows a new parameter. So copies made for evaluation stay out."""

    def __init__(self, log: Log, torch: Any) -> None:
        self._log = log
        self._modules = Modules(torch.nn.Module)
        self._known: dict[object, Entry] = {}
        self.entries: list[Entry] = []

    def entries_of(self, parameters: Sequence[Any]) -> list[Entry]:
        # A lazy parameter that was never called has no value to record.
        real = [p for p in parameters if id(p) in self._known or tensors.has_value(p)]
        if any(id(parameter) not in self._known for parameter in real):
            self._take_modules()
            bare = [parameter for parameter in real if id(parameter) not in self._known]
            names = _variable_names(bare)
            for parameter in bare:
                name = names.get(id(parameter), f"an unnamed {list(parameter.shape)} tensor")
                self._add(NamedTensor(parameter, name, "", parameter, "", 0), is_parameter=True)
        return [self._known[id(parameter)] for parameter in real]

    def _take_modules(self) -> None:
        gc.collect()  # Or the numbers would depend on when garbage was last collected.
        for found in self._modules.tensors():
            self._add(found, found.attribute in found.module._parameters)

    def _add(self, found: NamedTensor, is_parameter: bool) -> None:
        tensor = found.tensor
        key = id(tensor) if is_parameter else (id(found.module), found.attribute)
        if key in self._known or not tensors.has_value(tensor):
            return
        self._known[key] = entry = Entry(len(self.entries), found, is_parameter)
        self.entries.append(entry)
        self._log.write(
            NewTensor(
                tensor=entry.index,
                name=found.name,
                root=found.root,
                layer=id(found.module),
                shape=list(tensor.shape),
                dtype=tensors.dtype_name(tensor),
                is_parameter=is_parameter,
                created_ns=found.created_ns,
                initial=tensors.digest(tensor),
                sketch=tensors.sketch(tensor),
                requires_grad=tensor.requires_grad,
                readable=tensors.is_readable(tensor),
            )
        )


def _variable_names(parameters: Sequence[Any]) -> dict[int, str]:
    """For tensors in no module: the attribute, global variable or key that holds each."""
    wanted = set(map(id, parameters))
    names: dict[int, str] = {}
    for holder in gc.get_referrers(*parameters) if parameters else ():
        table = holder if type(holder) is dict else getattr(holder, "__dict__", {})
        for key, value in list(table.items()):
            if id(value) in wanted and isinstance(key, str):
                names.setdefault(id(value), key)
    return names
