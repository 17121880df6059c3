"""A script that calls one function of this copy of `rlharness_core`, in any interpreter.

The package is loaded by its path. So the interpreter need not have rlharness installed, and a
project cannot shadow it, not even a project that is another revision of rlharness.
"""

import sys

if __name__ == "__main__" and not getattr(sys.flags, "safe_path", False):
    del sys.path[0]  # This folder. The flag -P would leave it out, but Python 3.10 lacks that.

import faulthandler
import importlib
import importlib.machinery
import importlib.util
from pathlib import Path


def own_command(python: str | None, function: str, *arguments: str) -> tuple[str, ...]:
    """The command that calls `function`, given as `package.module:name`, with text arguments."""
    return (python or sys.executable, __file__, function, *arguments)


def _call(function: str, *arguments: str) -> None:
    spec = importlib.machinery.ModuleSpec("rlharness_core", None, is_package=True)
    spec.submodule_search_locations = [str(Path(__file__).parent.parent)]
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    module, _, name = function.partition(":")
    getattr(importlib.import_module(f"{spec.name}.{module}"), name)(*arguments)


if __name__ == "__main__":
    faulthandler.enable()
    _call(*sys.argv[1:])
