"""Call the C library, for what Python's own has no function for."""

import ctypes
import os


def call(function: str, *arguments: object) -> int:
    """Text is passed as a path and a number as a long. A failure raises `OSError`."""
    words = [
        os.fsencode(w) if isinstance(w, str) else ctypes.c_long(w) if isinstance(w, int) else w
        for w in arguments
    ]
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result
