"""Python imports this before any user code when its folder is on PYTHONPATH."""

import importlib
import importlib.machinery
import importlib.util
import sys
from pathlib import Path

_HERE = Path(__file__).parent
_PRIVATE_NAME = "_rlharness_probe"


def _run_the_hidden_sitecustomize() -> None:
    others = [entry for entry in sys.path if Path(entry) != _HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


def _start_probe() -> None:
    spec = importlib.machinery.ModuleSpec(_PRIVATE_NAME, None, is_package=True)
    spec.submodule_search_locations = [str(_HERE.parent)]
    sys.modules[_PRIVATE_NAME] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{_PRIVATE_NAME}.install").install()


if _PRIVATE_NAME not in sys.modules:
    _start_probe()
    _run_the_hidden_sitecustomize()
