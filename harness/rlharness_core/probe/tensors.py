"""Read and overwrite torch tensors, without NumPy and out of autograd's sight."""

import ctypes
import math
import sys
import zlib
from typing import Any

from .messages import Packed

JITTER = 3e-5
_SKETCH_ELEMENTS = 8


def has_value(tensor: Any) -> bool:
    """A lazy parameter that was never called has none, and neither has one on the meta device."""
    return not sys.modules["torch"].nn.parameter.is_lazy(tensor) and not tensor.is_meta


def dense(tensor: Any) -> Any:
    if hasattr(tensor, "to_local"):
        tensor = tensor.to_local()
    if tensor.is_sparse:
        tensor = tensor.to_dense()
    if tensor.is_cpu and tensor.is_contiguous():
        return tensor
    return tensor.detach().cpu().contiguous()


def memory(values: Any) -> Any:
    """Valid only while `values`, a `dense` tensor, is alive."""
    size = values.numel() * values.element_size()
    return (ctypes.c_char * size).from_address(values.data_ptr()) if size else b""


def digest(tensor: Any) -> int:
    values = dense(tensor)
    return zlib.crc32(memory(values))


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def pack(tensor: Any) -> Packed:
    values = dense(tensor)
    return Packed(dtype_name(values), bytes(memory(values)))


def sketch(tensor: Any) -> list[float]:
    """The root mean square and a few elements: enough to know a tensor again after rounding."""
    flat = dense(tensor).detach().flatten()
    if not flat.numel():
        return [0.0]
    if not flat.is_floating_point():
        flat = flat.abs().float() if flat.is_complex() else flat.float()
    some = flat[:: max(flat.numel() // _SKETCH_ELEMENTS, 1)][:_SKETCH_ELEMENTS]
    return [float(flat.norm()) / math.sqrt(flat.numel()), *some.tolist()]


def is_finite(tensor: Any) -> bool:
    return bool(dense(tensor).detach().isfinite().all())


def overwrite(tensor: Any, packed: Packed) -> None:
    torch = sys.modules["torch"]
    dtype, data = packed
    target = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    source = torch.empty(target.shape, dtype=getattr(torch, dtype), device="cpu")
    if len(data) != source.numel() * source.element_size():
        return
    ctypes.memmove(source.data_ptr(), data, len(data))
    if target.is_sparse:
        source = source.to_sparse(target.sparse_dim())
        target.copy_(source)
    else:
        with torch.inference_mode(target.is_inference()):
            target.data.copy_(source)


def jitter(tensor: Any, pattern: int) -> None:
    """θ_i ← θ_i (1 + JITTER · sin(i² + pattern)): the same on both sides, with no generator."""
    torch = sys.modules["torch"]
    if tensor.is_floating_point():
        positions = torch.arange(tensor.numel(), dtype=torch.float64, device="cpu")
        factors = 1 + JITTER * (positions.square() % 1009 + pattern).sin()
        tensor.data.mul_(factors.reshape(tensor.shape).to(tensor.device, tensor.dtype))
