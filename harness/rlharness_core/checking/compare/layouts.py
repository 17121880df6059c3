"""Line up parameters that one side has fused, split or transposed, by their initial values."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from rlharness_core.checking.compare.pairing import Pairing, pair_up
from rlharness_core.checking.compare.replay.blocks import Array, numbers
from rlharness_core.checking.model.trace import Tensor, Trace
from rlharness_core.probe.wire.parts import Part
from rlharness_core.probe.wire.records import VALUES_FILE

_CLOSE = 1e-5


def _left_over(base: Trace, head: Trace, pairing: Pairing) -> tuple[list[Tensor], list[Tensor]]:
    """The trained tensors of each side that have no partner with the same first values."""
    settled = {t for old, new in pairing.tensors if old.initial == new.initial for t in (old, new)}
    olds, news = (
        [t for t in trace.trained if t not in settled and t.rank == trace.ranks[0]]
        for trace in (base, head)
    )
    return olds, news


def may_be_rearranged(base: Trace, head: Trace, pairing: Pairing) -> bool:
    """Whether both sides have as many elements left over, with the same sum of squares."""
    sides = _left_over(base, head, pairing)
    sizes = [sum(math.prod(t.shape) for t in side) for side in sides]
    squares = [sum(t.sketch[0] ** 2 * math.prod(t.shape) for t in side) for side in sides]
    return sizes[0] == sizes[1] > 0 and math.isclose(squares[0], squares[1], rel_tol=_CLOSE)


def find_parts(base: Trace, head: Trace) -> tuple[Part, ...]:
    """From two runs that kept their initial values."""
    traces = base, head
    sides = _left_over(*traces, pair_up(*traces))
    values = {t: _values(trace, t) for trace, side in zip(traces, sides, strict=True) for t in side}
    found: dict[Tensor, list[Part]] = {}
    for wholes, pieces in (sides[::-1], sides):
        # A weight's values tell its parts apart. A bias of zeros must follow its weight.
        for whole in sorted(wholes, key=lambda tensor: -len(tensor.shape)):
            like_weight = _cut_like_its_weight(whole, found)
            used = [piece for piece in pieces if piece not in found]
            parts = like_weight or _tiling(whole, values[whole], [values[piece] for piece in used])
            if len(parts) > 1 or any(part.transposed for part in parts):
                found[whole] = parts
    by_start = {(tuple(t.shape), t.initial): parts for t, parts in found.items()}
    return tuple(part for parts in by_start.values() for part in parts)


def _values(trace: Trace, tensor: Tensor) -> Array:
    data = (trace.folder / f"{VALUES_FILE}-{tensor.initial}").read_bytes()
    return numbers(data, tensor.dtype, len(data) // (math.prod(tensor.shape) or 1))


def _part(whole: Tensor, axis: int, start: int, length: int, transposed: bool) -> Part:
    return Part(tuple(whole.shape), whole.initial, axis, start, length, transposed)


def _cut_like_its_weight(bias: Tensor, found: dict[Tensor, list[Part]]) -> list[Part]:
    for weight, parts in found.items():
        same_layer = (weight.id[0], weight.layer) == (bias.id[0], bias.layer)
        if same_layer and bias.shape == [weight.shape[parts[0].axis]] and not bias.sketch[0]:
            return [_part(bias, 0, part.start, part.length, False) for part in parts]
    return []


def _tiling(whole: Tensor, flat: Array, pieces: Sequence[Array]) -> list[Part]:
    """Slabs along one axis that each hold one piece's values, and together make up the whole."""
    if flat.size != math.prod(whole.shape):
        return []
    values = flat.reshape(whole.shape)
    for axis in range(values.ndim):
        parts, start = [], 0
        while start < values.shape[axis] and (
            slab := next(_slabs(values, axis, start, pieces), None)
        ):
            parts.append(_part(whole, axis, start, *slab))
            start += slab[0]
        if start == values.shape[axis]:
            return parts
    return []


def _slabs(
    values: Array, axis: int, start: int, pieces: Sequence[Array]
) -> Iterator[tuple[int, bool]]:
    """The length of each slab from `start` on that is some piece, and whether it is transposed."""
    for piece in pieces:
        length, rest = divmod(piece.size, values.size // values.shape[axis])
        if length and not rest and start + length <= values.shape[axis]:
            slab = values.take(range(start, start + length), axis)
            for transposed in (False, True)[: values.ndim]:
                turned = slab.swapaxes(-1, -2) if transposed else slab
                if np.allclose(turned.ravel(), piece, rtol=_CLOSE, atol=0):
                    yield length, transposed
