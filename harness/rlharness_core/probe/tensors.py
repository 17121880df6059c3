"""Read and overwrite torch tensors, without NumPy and out of autograd's sight."""

import ctypes
import math
import sys
import zlib
from typing import Any

Packed = tuple[str, bytes]
"""A tensor's dtype, such as `float32`, and its elements."""

JITTER = 3e-5
_SKETCH_ELEMENTS = 8


def _dense(tensor: Any) -> Any:
    if hasattr(tensor, "to_local"):
        tensor = tensor.to_local()
    if tensor.is_sparse:
        tensor = tensor.to_dense()
    if tensor.is_cpu and tensor.is_contiguous():
        return tensor
    return tensor.detach().cpu().contiguous()


def _memory(dense: Any) -> Any:
    """Valid only while `dense` is alive."""
    size = dense.numel() * dense.element_size()
    return (ctypes.c_char * size).from_address(dense.data_ptr()) if size else b""


def digest(tensor: Any) -> int:
    dense = _dense(tensor)
    return zlib.crc32(_memory(dense))


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def pack(tensor: Any) -> Packed:
    dense = _dense(tensor)
    return dtype_name(dense), bytes(_memory(dense))


def sketch(tensor: Any) -> list[float]:
    """The root mean square and a few elements: enough to know a tensor again after rounding."""
    flat = _dense(tensor).detach().flatten()
    if not flat.numel():
        return [0.0]
    if not flat.is_floating_point():
        flat = flat.abs().float() if flat.is_complex() else flat.float()
    some = flat[:: max(flat.numel() // _SKETCH_ELEMENTS, 1)][:_SKETCH_ELEMENTS]
    return [float(flat.norm()) / math.sqrt(flat.numel()), *some.tolist()]


def is_finite(tensor: Any) -> bool:
    return bool(_dense(tensor).detach().isfinite().all())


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
