"""Show a fused or transposed parameter as the tensors that the other side has in its place."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from . import tensors


class Part(NamedTuple):
    """A slab of the tensors that start with a certain shape and digest."""

    shape: Sequence[int]
    digest: int
    axis: int
    start: int
    length: int
    transposed: bool

    def of(self, tensor: Any) -> Any:
        """A view that shares the tensor's memory."""
        slab = tensor.detach().narrow(self.axis, self.start, self.length)
        return slab.transpose(-1, -2) if self.transposed else slab

    def suffix(self) -> str:
        whole = self.length == self.shape[self.axis]
        cut = f"[{':, ' * self.axis}{self.start}:{self.start + self.length}]"
        return ("" if whole else cut) + (".T" if self.transposed else "")


class Layout:
    def __init__(self, parts: Sequence[Sequence[Any]]) -> None:
        self._parts = [Part(*fields) for fields in parts]
        self._known: dict[int, tuple[Any, list[Part]]] = {}

    def parts_of(self, tensor: Any) -> list[Part]:
        """Empty for a tensor that stays whole. It is known by its values when it is first seen."""
        alike = [part for part in self._parts if list(part.shape) == list(tensor.shape)]
        if alike and id(tensor) not in self._known:
            digest = tensors.digest(tensor)
            self._known[id(tensor)] = (tensor, [part for part in alike if part.digest == digest])
        return self._known[id(tensor)][1] if alike else []
