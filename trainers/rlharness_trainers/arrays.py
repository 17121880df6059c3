"""Names for the kinds of array that the trainers pass around."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

Array = NDArray[Any]
Flags = NDArray[np.bool_]


def require_same_shape(**arrays: "Array | Tensor") -> None:
    """Refuse arrays that would broadcast against each other, such as [n] against [n, 1]."""
    if len({array.shape for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in arrays.items())
        raise ValueError(f"shapes differ: {shapes}")
