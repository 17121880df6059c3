"""Make torch choose algorithms that repeat themselves."""

from typing import Any

from ..wire.imports import after_import


def pin_algorithms(torch: Any) -> None:
    """An operation that has no deterministic form only warns. A check then measures its noise."""
    # The public switch imports the compiler, which takes a second, and fills new memory with NaN.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    if hasattr(torch._C, "_set_deterministic_fill_uninitialized_memory"):
        torch._C._set_deterministic_fill_uninitialized_memory(False)
    # Benchmarking picks cuDNN's kernels by their speed, which varies between runs.
    torch._C._set_cudnn_deterministic(True)
    torch._C._set_cudnn_benchmark(False)
    type(torch.backends.cudnn).benchmark = property(lambda _: False, lambda _, asked: None)
    after_import("torch._inductor.config", _pin_compiler)


def _pin_compiler(config: Any) -> None:
    if hasattr(config, "deterministic"):
        config.deterministic = True
