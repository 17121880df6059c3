"""Read and overwrite torch tensors, without NumPy and out of autograd's sight.

A shard stands for its whole tensor. Reading one gathers it, so every rank must make the same calls.
"""

import ctypes
import math
import os
import sys
import uuid
import zlib
from pathlib import Path
from typing import Any

from ..wire.messages import Packed, SpoolFile

JITTER = 3e-5
_SKETCH_ELEMENTS = 8
_LARGEST_INLINE_BYTES = 1 << 17
_JITTER_PERIOD = 1009


def has_value(tensor: Any) -> bool:
    """A lazy parameter that was never called has none, and neither has one on the meta device."""
    return not sys.modules["torch"].nn.parameter.is_lazy(tensor) and not tensor.is_meta


def is_sharded(tensor: Any) -> bool:
    return hasattr(tensor, "full_tensor")


def is_readable(tensor: Any) -> bool:
    """False for a tensor subclass that keeps its elements where they cannot be found."""
    return not _is_wrapper(tensor) or bool(_inner_tensors(tensor))


def _is_wrapper(tensor: Any) -> bool:
    """Whether it has no memory of its own, as the quantised tensors of torchao have none."""
    torch = sys.modules["torch"]
    if type(tensor) in (torch.Tensor, torch.nn.Parameter) or is_sharded(tensor):
        return False
    return bool(tensor.numel() and tensor.layout == torch.strided and not tensor.data_ptr())


def _inner_tensors(wrapper: Any) -> list[Any]:
    if hasattr(wrapper, "__tensor_flatten__"):
        return [getattr(wrapper, name) for name in wrapper.__tensor_flatten__()[0]]
    slots = [getattr(wrapper, name, None) for name in getattr(wrapper, "__slots__", ())]
    held = (*getattr(wrapper, "__dict__", {}).values(), *slots)
    return [value for value in held if isinstance(value, sys.modules["torch"].Tensor)]


def dense(tensor: Any) -> Any:
    """All of its elements as a plain, contiguous tensor on the CPU. It may be the tensor itself."""
    torch = sys.modules["torch"]
    if is_sharded(tensor):
        tensor = tensor.detach()
        tensor = tensor.full_tensor() if torch.distributed.is_initialized() else tensor.to_local()
        tensor = tensor.wait() if hasattr(tensor, "wait") else tensor
    if _is_wrapper(tensor):
        parts = [dense(inner).detach().flatten() for inner in _inner_tensors(tensor)]
        alike = len({part.dtype for part in parts}) == 1
        return torch.cat(parts if alike else [p.double() for p in parts] or [torch.empty(0)])
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_cpu and tensor.is_contiguous():
        return tensor
    return tensor.detach().cpu().contiguous()


def memory(values: Any) -> Any:
    """The bytes of a `dense` tensor. They are valid only while it is alive."""
    size = values.numel() * values.element_size()
    return (ctypes.c_char * size).from_address(values.data_ptr()) if size else b""


def digest(tensor: Any) -> int:
    values = dense(tensor)
    return zlib.crc32(memory(values))


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def pack(tensor: Any, spool: str | None = None) -> Packed:
    """A large tensor goes into a file under `spool`, so that the driver need not hold it."""
    values = dense(tensor)
    content = memory(values)
    data: bytes | SpoolFile
    if spool is None or len(content) <= _LARGEST_INLINE_BYTES:
        data = bytes(content)
    else:
        data = SpoolFile(f"{spool}{os.sep}{uuid.uuid4().hex}")
        Path(data.path).write_bytes(content)
    return Packed(dtype_name(values), values.numel(), len(content), zlib.crc32(content), data)


def sketch(tensor: Any) -> list[float]:
    """The root mean square and a few elements: enough to know a tensor again after rounding."""
    flat = dense(tensor).detach().flatten()
    if not flat.numel():
        return [0.0]
    if not flat.is_floating_point() or flat.element_size() < 4:
        flat = flat.abs().float() if flat.is_complex() else flat.float()
    some = flat[:: max(flat.numel() // _SKETCH_ELEMENTS, 1)][:_SKETCH_ELEMENTS]
    return [float(flat.norm()) / math.sqrt(flat.numel()), *some.tolist()]


def is_finite(tensor: Any) -> bool:
    values = dense(tensor).detach()
    return bool(values.isfinite().all())


def overwrite(tensor: Any, packed: Packed) -> None:
    torch = sys.modules["torch"]
    values = torch.empty(packed.elements, dtype=getattr(torch, packed.dtype), device="cpu")
    if isinstance(packed.data, bytes):
        ctypes.memmove(values.data_ptr(), packed.data, packed.size_bytes)
    else:
        with Path(packed.data.path).open("rb") as file:
            file.readinto(memory(values))
    _assign(tensor, values)


def _assign(tensor: Any, flat: Any) -> None:
    """The inverse of `dense`. It needs no other rank."""
    torch = sys.modules["torch"]
    if _is_wrapper(tensor):
        inner = _inner_tensors(tensor)
        for part, values in zip(inner, flat.split([dense(p).numel() for p in inner]), strict=True):
            _assign(part, values)
        return
    if flat.numel() != tensor.numel():
        return
    values = flat.reshape(tensor.shape)
    if is_sharded(tensor):
        mesh, sharding = tensor.device_mesh, sys.modules[type(tensor).__module__]
        whole = type(tensor).from_local(
            values.to(tensor.device), mesh, [sharding.Replicate()] * mesh.ndim, run_check=False
        )
        values = whole.redistribute(mesh, tensor.placements).to_local()
        tensor = tensor.detach().to_local()
    if tensor.is_sparse:
        tensor.copy_(values.to_sparse(tensor.sparse_dim()))
    else:
        with torch.inference_mode(tensor.is_inference()):
            tensor.data.copy_(values)


def jitter(tensor: Any, pattern: int) -> bool:
    """θ_i ← θ_i (1 + JITTER · sin(i² mod 1009 + pattern)): the same on both sides.

    It uses no random generator. The result says whether any element moved.
    """
    torch = sys.modules["torch"]
    if not has_value(tensor) or not tensor.is_floating_point() or not tensor.numel():
        return False
    flat = dense(tensor).detach().flatten()
    positions = torch.arange(_JITTER_PERIOD, dtype=torch.float64, device="cpu")
    period = (1 + JITTER * (positions.square() % _JITTER_PERIOD + pattern).sin()).to(flat.dtype)
    jittered = flat * period.repeat(flat.numel() // _JITTER_PERIOD + 1)[: flat.numel()]
    moved = not torch.equal(jittered, flat)
    _assign(tensor, jittered)
    return moved
