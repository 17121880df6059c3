"""Progress on stderr: a bar with time left on a terminal, plain lines elsewhere."""

import contextlib
import sys
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Self

from tqdm import tqdm

PLAIN_LINE_EVERY_SECONDS = 10.0
_label = ContextVar("label", default="")


def note(message: str) -> None:
    """Print one line for the person who is waiting, above any bar."""
    with contextlib.suppress(OSError):  # A terminal that has closed must not cost any work.
        tqdm.write(_label.get() + message, file=sys.stderr)


@contextlib.contextmanager
def labelled(label: str) -> Iterator[None]:
    """Begin this thread's notes with a label, for work that goes on beside other work."""
    token = _label.set(label and f"[{label}] ")
    try:
        yield
    finally:
        _label.reset(token)


class Progress:
    """Counts towards `total`, which is None while it is not known. Use it as a context manager."""

    def __init__(self, description: str, total: int | None, unit: str) -> None:
        self.description, self.total, self._unit = description, total, unit
        self._done = self._skipped = 0
        self._started = self._printed = time.monotonic()
        self._bar = None
        if sys.stderr.isatty():
            large = total is None or total > 999
            self._bar = tqdm(
                desc=description, total=total, unit=f" {unit}", unit_scale=large, leave=False
            )

    def advance(self, amount: int = 1) -> None:
        self._done += amount
        now = time.monotonic()
        if self._bar is not None:
            self._bar.total = self.total and max(self.total, self._done)
            self._bar.set_description(self.description, refresh=False)
            self._bar.update(amount)
        elif self._done and now - self._printed >= PLAIN_LINE_EVERY_SECONDS:
            self._printed = now
            note(f"{self.description}: {self._counts(now - self._started)}")

    def skip(self, amount: int) -> None:
        """Say that this much of what was counted took no time, because it had been done before."""
        self._skipped += amount
        if self._bar is not None:
            self._bar.initial += amount

    def _counts(self, elapsed_seconds: float) -> str:
        # A total is only an estimate where the length of a run is not known beforehand.
        if self.total is None or not self._skipped < self._done <= self.total:
            return f"{self._done:,} {self._unit}"
        left = elapsed_seconds * (self.total - self._done) / (self._done - self._skipped)
        return f"{self._done:,} of {self.total:,} {self._unit}, {tqdm.format_interval(left)} left"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
