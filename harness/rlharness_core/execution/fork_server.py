"""A script that imports torch once, and then forks a process for each run that it is sent.

It runs in the trainer's interpreter, on the standard library alone. The server itself never loads
the user's code, so no run can pass anything on to another. A child is set up as a fresh interpreter
would be: its own variables, folder, import path, random seeds and probe.
"""

import sys

if __name__ == "__main__" and not getattr(sys.flags, "safe_path", False):
    del sys.path[0]  # This folder, whose modules must not hide any of the user's.

import gc
import importlib
import importlib.machinery
import importlib.util
import json
import os
import re
import runpy
import signal
import socket
import tempfile
import types
from pathlib import Path
from typing import Any

IDLE_SECONDS = 120
COLD_MARKER = "needs-cold-start"
_READ_ON_IMPORT = re.compile(
    r"(OMP|MKL|OPENBLAS|GOMP|KMP|ATEN|ONEDNN|DNNL|NPY|NUMPY|TORCH|PYTORCH|TRITON|SYMPY|MPMATH)"
)
"""Variables that have no effect any more once NumPy and torch have been imported."""


def _own(name: str) -> Any:
    """A module of ours, under a name that leaves `rlharness_core` to the run."""
    spec = importlib.machinery.ModuleSpec("_rlharness_core", None, is_package=True)
    spec.submodule_search_locations = [str(Path(__file__).parent.parent)]
    sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec))
    return importlib.import_module(f"{spec.name}.{name}")


def _serve(listener: socket.socket) -> dict[str, Any]:
    """Returns only in a child, with the run that it is to become."""
    before = dict(os.environ)
    gc.disable()
    for name in ("torch", "torch._dynamo"):  # Every optimizer imports the second.
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    files = {vars(module).get("__file__") for module in list(sys.modules.values()) if module}
    files |= set(re.findall(r"(?m) (/.*\.so[.\d]*)$", Path("/proc/self/maps").read_text()))
    paths = sorted({os.path.realpath(f) for f in files if isinstance(f, str) and f != __file__})
    loaded = {
        "packages": sorted({name.partition(".")[0] for name in sys.modules} - {"__main__"}),
    }
    stamps = loaded["files"] = {path: _own("probe.wire.files").stamp_of(path) for path in paths}  # type: ignore[assignment]
    _own("execution.sandbox.entering")
    set_on_import = {key: value for key, value in os.environ.items() if key not in before}
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener.settimeout(IDLE_SECONDS)
    while True:
        try:
            connection, _ = listener.accept()
        except TimeoutError:
            if Path(f"/proc/self/task/{os.getpid()}/children").read_text().strip():
                continue
            os._exit(0)
        with connection, connection.makefile("rw", buffering=1) as driver:
            run = json.loads(driver.readline())
            if run is None:
                print(json.dumps(loaded), file=driver, flush=True)
            elif not os.fork():
                listener.close()
                _supervise(driver)
                return {**run, "env": {**set_on_import, **run["env"]}, "files": stamps}


def _supervise(driver: Any) -> None:
    """Fork again, and return in the child. The parent tells the driver how that one ends."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := os.fork():
        try:
            print(pid, file=driver, flush=True)
            print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), file=driver, flush=True)
        finally:
            os._exit(0)
    os.setsid()


def _become(run: dict[str, Any]) -> None:
    for descriptor, path in ((1, run["printed"]), (2, run["output"])):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    os.chdir(run["cwd"])
    os.environ.clear()
    os.environ.update(run["env"])
    _own("execution.sandbox.entering").enter(_own("execution.sandbox.plan").Plan(*run["plan"]))
    tempfile.tempdir = None
    sys.modules["torch"].default_generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    import_path = [os.path.abspath(entry) for entry in run["env"]["PYTHONPATH"].split(os.pathsep)]  # noqa: PTH100
    sys.path[:] = dict.fromkeys([*import_path, *sys.path])
    sys.path_importer_cache.clear()
    sys.argv, sys.orig_argv = run["argv"][1:], run["argv"]
    runpy.run_path(str(Path(import_path[0], "sitecustomize.py")))
    sys.modules["_rlharness_probe.install"].note_files_that_ran(run["files"])
    _watch_variables(Path(run["output"]).with_name(COLD_MARKER), run["tree"])


def _watch_variables(marker: Path, tree: str) -> None:
    """Give up if the user's code sets a variable that it is too late for."""

    def on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "os.putenv":
            return
        name, value = map(os.fsdecode, arguments)
        frame: Any = sys._getframe(1)
        while frame.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc"):
            frame = frame.f_back
        is_users = (
            frame.f_code.co_filename.startswith(tree)
            or frame.f_globals.get("__name__") == "__main__"
        )
        if is_users and _READ_ON_IMPORT.match(name) and os.environ.get(name) != value:
            marker.touch()
            os._exit(1)

    sys.addaudithook(on_audit_event)


def _run_as_main() -> None:
    sys.modules["__main__"] = main = types.ModuleType("__main__")
    if sys.argv[0] == "-m":
        sys.path.insert(0, str(Path.cwd()))
        runpy._run_module_as_main(sys.argv.pop(1))  # type: ignore[attr-defined]
        return
    main.__file__ = script = str(Path.cwd() / sys.argv[0])
    sys.path.insert(0, str(Path(script).resolve().parent))
    exec(compile(Path(script).read_bytes(), script, "exec", dont_inherit=True), vars(main))


if __name__ == "__main__":
    _own_module = sys.modules["__main__"]  # Its functions need it after it has been replaced.
    _become(_serve(socket.socket(fileno=int(sys.argv[1]))))
    _run_as_main()
