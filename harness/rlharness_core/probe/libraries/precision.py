"""Notice arithmetic that is coarser than float32, and replace it by float32 on request."""

import functools
import os
from typing import Any

from ..wire.log import Log
from ..wire.records import CoarseArithmetic

_TF32_OVERRIDE = "NVIDIA_TF32_OVERRIDE"
"""At 0, cuBLAS and cuDNN use no TF32, whatever torch asks of them."""
# These give bytes a meaning, so another dtype would read them wrongly.
_REINTERPRETING = ("view", "frombuffer", "from_file", "set_")


def watch_precision(torch: Any, log: Log, in_float32: bool) -> None:
    original = torch.autocast.__enter__
    seen = set()

    @functools.wraps(original)
    def enter(context: Any) -> Any:
        if in_float32:
            context._enabled = False
        if context._enabled and context.fast_dtype not in seen:
            seen.add(context.fast_dtype)
            log.write(CoarseArithmetic(str(context.fast_dtype).removeprefix("torch.")))
        return original(context)

    torch.autocast.__enter__ = enter
    if in_float32:
        _widen_half_precision(torch)
        os.environ[_TF32_OVERRIDE] = "0"


def uses_tf32(torch: Any, parameters: list[Any]) -> bool:
    """Whether CUDA may multiply these with a mantissa of 10 bits. Convolutions do by default."""
    on_gpu = [parameter for parameter in parameters if parameter.is_cuda]
    if not on_gpu or os.environ.get(_TF32_OVERRIDE) == "0":
        return False
    convolutions = any(parameter.dim() > 2 for parameter in on_gpu)
    try:
        backends = torch.backends
        return bool(backends.cuda.matmul.allow_tf32 or (convolutions and backends.cudnn.allow_tf32))
    except RuntimeError:  # torch refuses the question once `fp32_precision` has been set.
        return True


def _widen_half_precision(torch: Any) -> None:
    """From here on, whatever asks torch for float16 or bfloat16 gets float32."""
    half = (torch.float16, torch.bfloat16)

    def widened(value: Any) -> Any:
        return torch.float32 if isinstance(value, torch.dtype) and value in half else value

    class InFloat32(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            name, kwargs = getattr(function, "__name__", ""), kwargs or {}
            if name in ("half", "bfloat16"):
                return args[0].float()
            if name in _REINTERPRETING:
                return function(*args, **kwargs)
            return function(*map(widened, args), **{k: widened(v) for k, v in kwargs.items()})

    set_default_dtype = torch.set_default_dtype
    torch.set_default_dtype = lambda dtype: set_default_dtype(widened(dtype))
    InFloat32().__enter__()
