"""The project's files that a run used, each with a digest of its content."""

import functools
import hashlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rlharness_core.probe.wire.files import stamp_of
from rlharness_core.sources.files import belongs_to

if TYPE_CHECKING:  # A trainer's own environment loads this module, and may lack psutil.
    from rlharness_core.execution.inputs import Inputs

_OURS = ("rlharness_core", "_rlharness_probe", "sitecustomize", "__main__")
_LARGEST_DIGESTED_BYTES = 5_000_000


class Source(NamedTuple):
    file: str
    """Relative to the project where it lies inside, and absolute elsewhere."""
    digest: str


def content_digest(file: Path) -> str:
    """Of a large file only the size, since every seed would have to read it once more."""
    if not file.is_file():
        return "absent"
    if (size := file.stat().st_size) > _LARGEST_DIGESTED_BYTES:
        return f"{size} bytes"
    return hashlib.sha256(file.read_bytes()).hexdigest()[:16]


@functools.cache
def _source_of(tree: Path, file: Path) -> Source:
    """A module stays as it was loaded, whatever becomes of its file."""
    shown = file.relative_to(tree) if belongs_to(tree, file) else file
    return Source(shown.as_posix(), content_digest(file))


def loaded_sources(tree: Path, trainer: str) -> dict[str, Source]:
    """This process's modules of the project and of the trainer's own package, by module name."""
    package, sources = trainer.partition(":")[0].partition(".")[0], {}
    for name, module in sorted(sys.modules.copy().items()):
        # Asking for the attribute would make a lazy module load itself.
        file, top = getattr(module, "__dict__", {}).get("__file__"), name.partition(".")[0]
        if not isinstance(file, str) or file[:1] != "/" or top in _OURS:
            continue
        if (top == package or belongs_to(tree, file)) and Path(file).is_file():
            sources[name] = _source_of(tree, Path(file))
    return sources


def used_sources(tree: Path, inputs: "Inputs") -> dict[str, Source]:
    """The project's files that a run ran or read and did not write, by their names."""
    sources = {}
    for path in sorted((inputs.ran | inputs.read) - inputs.written):
        if belongs_to(tree, path) and isinstance(stamp := inputs.stamps.get(path), list):
            name = path.removeprefix(f"{tree}/")
            sources[name] = Source(name, _digest_as_used(path, *stamp))
    return sources


@functools.cache
def _digest_as_used(path: str, *stamp: int) -> str:
    """If this is first asked soon after the use, a later edit makes no difference."""
    return content_digest(Path(path)) if stamp_of(path) == list(stamp) else "edited"
