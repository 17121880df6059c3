"""The numbered list of a process's parameters and buffers."""

from dataclasses import dataclass
from typing import Any

from . import tensors
from .log import Log
from .modules import Found, Modules


@dataclass
class Entry:
    index: int
    found: Found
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
        self._log, self._torch = log, torch
        self._modules = Modules(torch.nn.Module)
        self._known: dict[object, Entry] = {}
        self.entries: list[Entry] = []

    def entry_of(self, parameter: Any) -> Entry:
        if id(parameter) not in self._known:
            for found in self._modules.tensors():
                self._add(found, found.attribute in found.module._parameters)
            bare = Found(parameter, f"tensor{len(self.entries)}", "", parameter, "", 0)
            self._add(bare, is_parameter=True)
        return self._known[id(parameter)]

    def _add(self, found: Found, is_parameter: bool) -> None:
        tensor = found.tensor
        key = id(tensor) if is_parameter else (id(found.module), found.attribute)
        if key in self._known or tensor.is_meta or self._torch.nn.parameter.is_lazy(tensor):
            return
        self._known[key] = entry = Entry(len(self.entries), found, is_parameter)
        self.entries.append(entry)
        description = {
            "name": found.name,
            "root": found.root,
            "layer": id(found.module),
            "shape": list(tensor.shape),
            "dtype": tensors.dtype_name(tensor),
            "is_parameter": is_parameter,
            "born": found.born,
            "initial": tensors.digest(tensor),
            "sketch": tensors.sketch(tensor),
        }
        self._log.write("tensor", entry.index, description)
