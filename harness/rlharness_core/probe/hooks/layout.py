"""Know the tensors that are to be recorded in parts."""

from collections.abc import Sequence
from typing import Any

from ..wire.parts import Part
from . import tensors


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
