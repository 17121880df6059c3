"""Keep Python's garbage collector out of large imports."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Importing torch or MLflow makes little garbage, yet looking for it takes much of the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            if not gc.get_freeze_count():
                # Moves what was made to the oldest generation, without a pass over it.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
