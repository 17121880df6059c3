"""Record the first time that each of some lines runs."""

import sys
import threading
from types import CodeType, FrameType
from typing import Any

from .log import Log
from .records import RanLine


class LineTracer:
    """Tracing slows all Python code, so it is on only while a loaded file has lines to find."""

    def __init__(self, log: Log, tree: str, lines: dict[str, list[int]]) -> None:
        self._log = log
        self._unloaded = {
            f"{tree}/{path}": set(numbers) for path, numbers in lines.items() if numbers
        }
        self._wanted: dict[str, tuple[str, set[int]]] = {}
        self._own_lines: dict[CodeType, set[int | None]] = {}

    def file_starts(self, filename: str, real_path: str) -> None:
        """Call before a file's code runs. `filename` is how its code objects spell the path."""
        if real_path in self._unloaded:
            self._wanted[filename] = (real_path, self._unloaded[real_path])
            threading.settrace(self._on_call)
            sys.settrace(self._on_call)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        if code.co_filename not in self._wanted:
            return None
        if code not in self._own_lines:
            self._own_lines[code] = {line for _, _, line in code.co_lines()}
        _, missing = self._wanted[code.co_filename]
        return None if missing.isdisjoint(self._own_lines[code]) else self._on_line

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        path, missing = self._wanted[frame.f_code.co_filename]
        if event == "line" and frame.f_lineno in missing:
            missing.discard(frame.f_lineno)
            self._log.write(RanLine(path, frame.f_lineno))
            if not any(lines for _, lines in self._wanted.values()):
                threading.settrace(None)
                sys.settrace(None)
        return self._on_line
