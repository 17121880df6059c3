"""Show a fused or transposed parameter as the tensors that the other side has in its place."""

from collections.abc import Sequence
from typing import Any, NamedTuple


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
