"""Patch a library when the trainer imports it, and never import it ourselves."""

import ctypes
import gc
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Patch = Callable[[Any], None]


class _Finder:
    def __init__(self) -> None:
        self.patches: dict[str, list[Patch]] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.patches:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        specs = (finder.find_spec(name, path, target) for finder in others)
        spec = next((spec for spec in specs if spec is not None), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _PatchingLoader(spec.loader, self.patches)  # type: ignore[assignment]
        return spec


class _PatchingLoader:
    def __init__(self, loader: Any, patches: dict[str, list[Patch]]) -> None:
        self._loader, self._patches = loader, patches

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for patch in self._patches.pop(module.__spec__.name, []):
            patch(module)


_finder = _Finder()


def after_import(name: str, patch: Patch) -> None:
    """Call `patch(module)` once the module `name` has been imported."""
    if name in sys.modules:
        patch(sys.modules[name])
        return
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.patches.setdefault(name, []).append(patch)


def replace_attribute(compiled_class: Any, name: str, value: Any) -> None:
    """A class that is written in C refuses `setattr`, so this goes through its dictionary."""
    gc.get_referents(compiled_class.__dict__)[0][name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(compiled_class))
