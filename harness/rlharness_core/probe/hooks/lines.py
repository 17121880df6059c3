"""Record the first time that each of some lines runs, or that an event near a line happens."""

import gc
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.machinery import SourceFileLoader
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from ..wire.imports import after_import
from ..wire.log import Log
from ..wire.marks import Mark, body_skipped
from ..wire.records import RanLine


@dataclass
class _Watch:
    """What has not happened yet in one code object."""

    code: CodeType
    path: str
    lines: set[int]
    defaults: dict[Mark, str] = field(default_factory=dict)
    guards: dict[int, range] = field(default_factory=dict)
    """By the line of an `if`, its body."""
    testing: dict[int, int] = field(default_factory=dict)
    """By the id of a frame, the line of the `if` whose condition it is evaluating."""
    functions: list[FunctionType] | None = None


class LineTracer:
    """Watches only the code objects that still have something to show.

    From Python 3.12 on, `sys.monitoring` does that at no cost to other code. Before, any trace
    function slows all code, so it is off while a library is imported and once all has been seen.
    """

    def __init__(self, log: Log, tree: str, marks: Mapping[str, Sequence[Mark]]) -> None:
        self._log, self._tree = log, tree
        self._missing = {f"{tree}/{path}": set(wanted) for path, wanted in marks.items() if wanted}
        self._paths: dict[str, str] = {}
        self._watches: dict[int, _Watch] = {}
        self._monitoring: Any = getattr(sys, "monitoring", None)

    def file_starts(self, filename: str, real_path: str) -> None:
        """Call before a file's code runs. `filename` is how its code objects spell the path."""
        if real_path not in self._missing:
            return
        is_first = not self._paths
        self._paths[filename] = real_path
        if is_first:
            after_import("torch._dynamo.symbolic_convert", self._watch_compiler)
            (self._start_monitoring if self._monitoring else self._pause_in_libraries)()
        if not self._monitoring:
            self._set_trace()

    def _watch_of(self, code: CodeType) -> _Watch:
        if id(code) not in self._watches:  # Hashing a code object is slow.
            path = self._paths[code.co_filename]
            own = {line for _, _, line in code.co_lines() if line}
            watch = _Watch(code, path, {line for line in own if line in self._missing[path]})
            for mark in [mark for mark in list(self._missing[path]) if isinstance(mark, str)]:
                kind, line, *rest = mark.split()
                if kind == "skipped" and int(line) in own:
                    watch.guards[int(line)] = range(*map(int, rest))
                elif int(line) == code.co_firstlineno and rest[0] in code.co_varnames:
                    watch.defaults[mark] = rest[0]
            self._watches[id(code)] = watch
        return self._watches[id(code)]

    def _record(self, path: str, mark: Mark) -> None:
        if mark in self._missing[path]:
            self._missing[path].discard(mark)
            self._log.write(RanLine(path, mark))
            if not self._monitoring:
                self._set_trace()

    def _called(self, watch: _Watch, frame: FrameType) -> None:
        if watch.functions is None:
            referrers = gc.get_referrers(watch.code)
            watch.functions = [each for each in referrers if type(each) is FunctionType]
        for mark, name in list(watch.defaults.items()):
            value = frame.f_locals.get(name)
            if any(value is _default(function, name) for function in watch.functions):
                watch.defaults.pop(mark, None)
                self._record(watch.path, mark)

    def _reached(self, watch: _Watch, frame: FrameType, line: int) -> None:
        """The line is 0 for a return."""
        if line in watch.lines:
            watch.lines.discard(line)
            self._record(watch.path, line)
        start = watch.testing.pop(id(frame), 0)
        if body := watch.guards.get(start):
            if start <= line < body.start:
                watch.testing[id(frame)] = start
            elif line not in body:
                watch.guards.pop(start, None)
                self._record(watch.path, body_skipped(start, body))
        if line in watch.guards:
            watch.testing[id(frame)] = line

    def _watch_compiler(self, module: Any) -> None:
        """`torch.compile` runs no line. It reads those that the call would run, so they count."""
        translator = module.InstructionTranslatorBase
        step = translator.step

        def noting_step(reader: Any) -> Any:
            try:
                return step(reader)
            finally:
                if reader.f_code.co_filename in self._paths:
                    watch = self._watch_of(reader.f_code)
                    guards = [body_skipped(*guard) for guard in watch.guards.items()]
                    for mark in (reader.lineno, *watch.defaults, *guards):
                        self._record(watch.path, mark)

        translator.step = noting_step

    def _start_monitoring(self) -> None:
        monitoring, events = self._monitoring, self._monitoring.events
        tool = next(number for number in (4, 3, 5, 2, 1, 0) if not monitoring.get_tool(number))
        monitoring.use_tool_id(tool, "rlharness")

        def on_start(code: CodeType, offset: int) -> Any:
            if code.co_filename not in self._paths:
                return monitoring.DISABLE
            watch = self._watch_of(code)
            if watch.lines or watch.guards:
                monitoring.set_local_events(tool, code, events.LINE | events.PY_RETURN)
            if watch.defaults:
                self._called(watch, sys._getframe(1))
            return None if watch.defaults else monitoring.DISABLE

        def reached(code: CodeType, line: int, frame: FrameType) -> Any:
            watch = self._watch_of(code)
            self._reached(watch, frame, line)
            return None if watch.guards else monitoring.DISABLE

        callbacks = {
            events.PY_START: on_start,
            events.LINE: lambda code, line: reached(code, line, sys._getframe(1)),
            events.PY_RETURN: lambda code, *_: reached(code, 0, sys._getframe(1)),
        }
        for event, callback in callbacks.items():
            monitoring.register_callback(tool, event, callback)
        monitoring.set_events(tool, events.PY_START)

    def _set_trace(self) -> None:
        wanted = any(self._missing[path] for path in self._paths.values())
        threading.settrace(self._on_call if wanted else None)
        sys.settrace(self._on_call if wanted else None)

    def _pause_in_libraries(self) -> None:
        tracer, execute = self, SourceFileLoader.exec_module

        def execute_paused(loader: SourceFileLoader, module: ModuleType) -> None:
            sys.settrace(None)
            try:
                execute(loader, module)
            finally:
                self._set_trace()

        class Choice:  # A plain wrapper would add a frame to every import in a traceback.
            def __get__(self, loader: Any, owner: Any = None) -> Any:
                is_library = not str(getattr(loader, "path", tracer._tree)).startswith(tracer._tree)
                pauses = is_library and sys.gettrace() == tracer._on_call
                return (execute_paused if pauses else execute).__get__(loader, owner)

        SourceFileLoader.exec_module = Choice()  # type: ignore[method-assign,assignment]

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code.co_filename not in self._paths:
            return None
        watch = self._watch_of(frame.f_code)
        if watch.defaults:
            self._called(watch, frame)
        return self._on_line if watch.lines or watch.guards else None

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        watch = self._watches[id(frame.f_code)]
        if event == "exception":
            watch.testing.pop(id(frame), None)
        else:
            self._reached(watch, frame, frame.f_lineno if event == "line" else 0)
        if not watch.lines and not watch.guards:
            frame.f_trace_lines = False
        return self._on_line


def _default(function: FunctionType, name: str) -> object:
    """The function itself stands for a default that there is not."""
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    defaults = dict(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
    return {**defaults, **(function.__kwdefaults__ or {})}.get(name, function)
