"""Which files a worker's modules came from, and whether any came from outside its bundle."""

import functools
import hashlib
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from rlharness_core.records.errors import UsageError
from rlharness_core.sources.bundle import CodeBundle

_OURS = ("rlharness_core", "__main__")
_INSTALLED = {"site-packages", "dist-packages", "__pycache__", ".git"}


class Source(NamedTuple):
    file: str
    """Relative to the project where it lies inside, and absolute elsewhere."""
    digest: str


def source_of(tree: Path, file: Path) -> Source:
    shown = file.relative_to(tree) if belongs_to(tree, file) else file
    return Source(shown.as_posix(), hashlib.sha256(file.read_bytes()).hexdigest()[:16])


_loaded_source = functools.cache(source_of)
"""A module stays as it was loaded, whatever becomes of its file."""


def loaded_sources(tree: Path, trainer: str) -> dict[str, Source]:
    """The loaded modules of the project and of the trainer's own package, by module name."""
    package = trainer.partition(":")[0].partition(".")[0]
    sources = {}
    for name, file in _loaded_modules():
        inside = belongs_to(tree, file)
        if (inside or name.partition(".")[0] == package) and file.is_file():
            sources[name] = _loaded_source(tree, file)
    return dict(sorted(sources.items()))


def refuse_edits(tree: Path, trainer: str, expected: Mapping[str, Source]) -> None:
    """Raise if this worker has loaded another version of a file than the one that validated."""
    for name, source in loaded_sources(tree, trainer).items():
        if expected.get(name, source).digest != source.digest:
            raise UsageError(
                f"{source.file} was edited while the command ran; go on with `rlharness resume`"
            )


def refuse_leaks(code: CodeBundle) -> None:
    """Raise if a module of the project was loaded from anywhere but the bundle."""
    tree = code.unpack()
    roots = [tree / root for root in code.source_roots if not Path(root).is_absolute()]
    provided = {file.stem for root in roots for file in root.glob("*.py")}
    provided |= {file.parent.name for root in roots for file in root.glob("*/__init__.py")}
    provided -= sys.stdlib_module_names
    for name, file in _loaded_modules():
        from_origin = code.origin is not None and belongs_to(_path(code.origin), file)
        if (from_origin or name.partition(".")[0] in provided) and not file.is_relative_to(tree):
            raise UsageError(
                f"the module {name} was loaded from {file}, not from the code that was to run; "
                "add its file to git, or its folder to source-roots under [tool.rlharness]"
            )


def _loaded_modules() -> Iterator[tuple[str, Path]]:
    for name, module in list(sys.modules.items()):
        # Asking for the attribute would make a lazy module load itself.
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file[:1] == "/" and name.partition(".")[0] not in _OURS:
            yield name, _path(file)


@functools.cache
def _path(file: str) -> Path:
    return Path(file)


@functools.cache
def belongs_to(tree: Path, file: Path) -> bool:
    """Whether a file is the project's own, and not part of an interpreter that is kept there."""
    if not str(file).startswith(f"{tree}/") or _INSTALLED & set(file.relative_to(tree).parts):
        return False
    return not file.is_relative_to(Path(sys.base_prefix, "lib"))
