"""The numbered list of a process's parameters and buffers."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..wire.log import Log, now
from ..wire.parts import Part
from ..wire.records import VALUES_FILE, NewTensor
from . import tensors
from .layout import Layout
from .modules import Modules, NamedTensor, variable_names


@dataclass
class Entry:
    index: int
    found: NamedTensor
    is_parameter: bool
    updates: int = 0
    had_gradient: bool = False
    """Whether any gradient so far was other than zero."""
    in_optimizer: bool = False
    outside_optimizers: bool = False
    shared_digest: int | None = None
    """In a replay: the digest of the value that the driver knows."""
    part: Part | None = None

    @property
    def tensor(self) -> Any:
        """A buffer is looked up anew, because assigning to one replaces it."""
        current, attribute = None, self.found.attribute
        if not self.is_parameter and attribute in self.found.module._buffers:
            current = self.found.module._buffers[attribute]
        whole = self.found.tensor if current is None else current
        return self.part.of(whole) if self.part else whole

    @property
    def gradient(self) -> Any:
        whole = self.found.tensor.grad
        return self.part.of(whole) if self.part and whole is not None else whole


class Inventory:
    """Taken when an optimizer shows a new parameter. So copies made for evaluation stay out."""

    def __init__(self, log: Log, torch: Any, layout: Layout, keeps_values: bool) -> None:
        self._log, self._layout, self._keeps_values = log, layout, keeps_values
        self._modules, self._started_ns = Modules(torch.nn.Module), now()
        self._known: dict[object, list[Entry]] = {}
        self.entries: list[Entry] = []

    def entries_of(self, parameters: Sequence[Any]) -> list[Entry]:
        # A lazy parameter that was never called has no value to record.
        real = [p for p in parameters if id(p) in self._known or tensors.has_value(p)]
        if any(id(parameter) not in self._known for parameter in real):
            self._take_modules()
            bare = [parameter for parameter in real if id(parameter) not in self._known]
            names = variable_names(bare)
            for parameter in bare:
                name = names.get(id(parameter), f"an unnamed {list(parameter.shape)} tensor")
                found = NamedTensor(parameter, name, "", parameter, "", self._started_ns)
                self._add(found, is_parameter=True)
        return [entry for parameter in real for entry in self._known[id(parameter)]]

    def _take_modules(self) -> None:
        gc.collect()  # Or the numbers would depend on when garbage was last collected.
        for found in self._modules.tensors():
            self._add(found, found.attribute in found.module._parameters)

    def _add(self, found: NamedTensor, is_parameter: bool) -> None:
        tensor = found.tensor
        key = id(tensor) if is_parameter else (id(found.module), found.attribute)
        if key in self._known or not tensors.has_value(tensor):
            return
        parts: Sequence[Part | None] = self._layout.parts_of(tensor) or [None]
        first = len(self.entries)
        self._known[key] = [
            Entry(first + at, found, is_parameter, part=part) for at, part in enumerate(parts)
        ]
        self.entries += self._known[key]
        for at, entry in enumerate(self._known[key]):
            self._describe(entry, layer=id(found.module) + at)

    def _describe(self, entry: Entry, layer: int) -> None:
        found, values = entry.found, tensors.dense(entry.tensor)
        record = NewTensor(
            tensor=entry.index,
            name=found.name + (entry.part.suffix() if entry.part else ""),
            root=found.root,
            layer=layer,
            shape=list(entry.tensor.shape),
            dtype=tensors.dtype_name(entry.tensor),
            is_parameter=entry.is_parameter,
            created_ns=found.created_ns,
            initial=tensors.digest(values),
            sketch=tensors.sketch(values),
            requires_grad=found.tensor.requires_grad,
            readable=tensors.is_readable(found.tensor),
        )
        self._log.write(record)
        if self._keeps_values:
            Path(self._log.folder, f"{VALUES_FILE}-{record.initial}").write_bytes(
                tensors.memory(values)
            )
