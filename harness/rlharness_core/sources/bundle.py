"""A checkout as one picklable value, so that a worker on any machine can run exactly that code."""

import functools
import hashlib
import os
import pickle
import tempfile
import threading
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rlharness_core.records.errors import UsageError
from rlharness_core.sources.checkouts import git_files_without_history
from rlharness_core.sources.files import walk

MAX_BUNDLE_BYTES = 500_000_000
_unpacking = threading.Lock()


@dataclass(frozen=True)
class CodeBundle:
    """Bundles are compared by the digest of their files."""

    digest: str
    content_id: str
    """A digest of the files apart from `.git`, so it is the same for every checkout of them."""
    source_roots: tuple[str, ...]
    """Folders to import from, relative to the tree."""
    folder: str
    """Where a worker stands, relative to the tree."""
    archive: bytes = field(compare=False, repr=False)
    origin: str | None = None
    """The project that this is another revision of: a module from there has leaked in."""
    private_folders: tuple[str, ...] = ()
    """A worker that runs this code writes to these only in a view of its own."""

    @classmethod
    def of(
        cls,
        tree: Path,
        source_roots: Sequence[str],
        folder: str = ".",
        *,
        for_other_machines: bool = False,
    ) -> "CodeBundle":
        """Every file under `tree`. Other machines get only the last commit of its history."""
        files = {path.relative_to(tree).as_posix(): path for path in walk(tree)}
        if not for_other_machines:
            return cls.of_files(files, source_roots, folder)
        files = {name: path for name, path in files.items() if ".git" not in Path(name).parts}
        history = git_files_without_history(tree) if (tree / ".git").is_dir() else {}
        return cls.of_files(files, source_roots, folder, history)

    @classmethod
    def of_files(
        cls,
        files: Mapping[str, Path],
        source_roots: Sequence[str],
        folder: str = ".",
        further: Mapping[str, bytes] | None = None,
    ) -> "CodeBundle":
        """The given files and `further` contents, by name. A symbolic link stays a link."""
        paths = dict(sorted(files.items()))
        sizes = {name: path.lstat().st_size for name, path in paths.items()}
        if sum(sizes.values()) > MAX_BUNDLE_BYTES:
            raise UsageError(
                f"the project is too large to send to workers (over {MAX_BUNDLE_BYTES // 10**6} "
                f"MB; the largest file is {max(sizes, key=sizes.__getitem__)}); have git ignore "
                "large files, and name them by a path that every worker can read"
            )
        entries = [(name, *_content(path)) for name, path in paths.items()]
        entries += [(name, False, content) for name, content in (further or {}).items()]
        content = hashlib.sha256()
        for name, executable, data in entries:
            if ".git" not in Path(name).parts:
                content.update(ascii((name, executable, type(data), len(data))).encode())
                content.update(data if isinstance(data, bytes) else os.fsencode(data))
        # By these times git knows which files are unchanged, also without their history.
        times_ns = {name: path.lstat().st_mtime_ns for name, path in paths.items()}
        packed = pickle.dumps((entries, times_ns), protocol=4)
        digest = hashlib.sha256(packed).hexdigest()[:32]
        archive = zlib.compress(packed, level=1)
        return cls(digest, content.hexdigest(), tuple(source_roots), folder, archive)

    def unpack(self) -> Path:
        """The tree, written once for each process into a folder that goes when the process does."""
        tree = Path(_scratch().name, self.digest).resolve()
        with _unpacking:
            if not tree.exists():
                partial = Path(tempfile.mkdtemp(dir=tree.parent))
                entries, times_ns = pickle.loads(zlib.decompress(self.archive))
                for name, executable, content in entries:
                    _write(partial / name, executable, content)
                for name, time_ns in times_ns.items():
                    os.utime(partial / name, ns=(time_ns, time_ns), follow_symlinks=False)
                partial.rename(tree)
        (tree / self.folder).mkdir(parents=True, exist_ok=True)
        return tree


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="rlharness-code-", ignore_cleanup_errors=True)


def _content(path: Path) -> tuple[bool, bytes | str]:
    """Whether it is executable, and its bytes or, for a link, its target."""
    if path.is_symlink():
        return False, str(path.readlink())
    return bool(path.stat().st_mode & 0o100), path.read_bytes()


def _write(path: Path, executable: bool, content: bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.symlink_to(content)
    else:
        path.write_bytes(content)
        path.chmod(0o755 if executable else 0o644)
