"""Record the files, folders and variables that a run uses, each as it was when first used."""

import functools
import os
import sys
from collections.abc import Callable, Collection
from types import FrameType
from typing import Any

from ..wire.files import SUPERVISED_VARIABLE, FileRecorder
from ..wire.log import Log
from ..wire.records import Used

_PROBE = __name__.partition(".")[0]
_FINDERS_OF_MODULES = {
    *("importlib", "_frozen_importlib_external", "importlib_metadata", "pkgutil", "pkg_resources"),
    "rlharness_core",
}


def watch_files(log: Log, on_code: Callable[[str, str], None]) -> None:
    """Record what only Python knows: which files it runs, and why it lists a folder.

    Where no supervisor sees what every program opens, this also records what Python opens.
    `on_code` gets each file that is about to run, as its code spells it and by its real path.
    """
    opens_too = SUPERVISED_VARIABLE not in os.environ
    recorder, seen = FileRecorder(log), set[tuple[str, str]]()
    real_folder = functools.cache(os.path.realpath)

    def note(how: str, name: str) -> None:
        if (how, absolute := os.path.abspath(name)) in seen:
            return
        seen.add((how, absolute))
        folder, last = os.path.split(absolute)
        path = os.path.join(real_folder(folder), last)
        path = os.path.realpath(path) if os.path.islink(path) else path
        seen.add((how, path))  # Noting a listing lists the folder again.
        recorder.note(how, path)
        if how == "ran":
            on_code(name, path)

    def on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            filename = getattr(arguments[0], "co_filename", "<")
            if not filename.startswith("<"):
                note("ran", filename)
        elif event in ("os.listdir", "os.scandir") and not isinstance(arguments[0], int):
            is_import = package_of(_caller(_FINDERS_OF_MODULES)) in _FINDERS_OF_MODULES
            note("searched" if is_import else "listed", os.fsdecode(arguments[0] or "."))
        elif opens_too and event == "open" and not isinstance(arguments[0], int):
            writes = arguments[2] & (os.O_WRONLY | os.O_RDWR)
            note("wrote" if writes else "read", os.fsdecode(arguments[0]))

    for entry in sys.path:
        note("on the path", entry)
    sys.addaudithook(on_audit_event)


def watch_variables(log: Log, names: Collection[str]) -> None:
    """Record which of these variables the user's own code reads."""
    unread, original = set(names), type(os.environ).__getitem__

    def read(variables: Any, name: Any) -> Any:
        if name in unread and _is_users(_caller(())):
            unread.discard(name)
            log.write(Used("variable", name, None))
        return original(variables, name)

    type(os.environ).__getitem__ = read  # type: ignore[method-assign]


def _caller(wanted: Collection[str]) -> FrameType:
    """The innermost frame that is in a wanted package, or is not in the standard library."""
    frame = sys._getframe(1)
    while frame.f_back and (package := package_of(frame)) not in wanted:
        if package not in sys.stdlib_module_names and package != _PROBE:
            break
        frame = frame.f_back
    return frame


def _is_users(frame: FrameType) -> bool:
    others = (*sys.stdlib_module_names, _PROBE, "rlharness_core")
    return "-packages/" not in frame.f_code.co_filename and package_of(frame) not in others


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
