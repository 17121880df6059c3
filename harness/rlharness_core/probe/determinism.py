"""Make torch choose algorithms that repeat themselves."""

from typing import Any


def pin_algorithms(torch: Any) -> None:
    # The public switch imports the compiler, which takes a second, and fills new memory with NaN.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    if hasattr(torch._C, "_set_deterministic_fill_uninitialized_memory"):
        torch._C._set_deterministic_fill_uninitialized_memory(False)
