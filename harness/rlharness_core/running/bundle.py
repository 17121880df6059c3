"""A checkout as one picklable value, so that a worker on any machine can run exactly that code."""

import hashlib
import os
import pickle
import tempfile
import threading
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from rlharness_core.execution.watchdog import lasting_scratch_folder
from rlharness_core.records.errors import UsageError
from rlharness_core.sources.code import Code

MAX_BUNDLE_BYTES = 500_000_000
_unpacking = threading.Lock()


@dataclass(frozen=True)
class CodeBundle:
    """Bundles are compared by the digest of their files."""

    digest: str
    code: Code
    """What it is once unpacked, apart from its `tree`."""
    archive: bytes = field(compare=False, repr=False)

    @classmethod
    def of(
        cls, code: Code, files: Mapping[str, Path], history: Mapping[str, bytes]
    ) -> "CodeBundle":
        """The given files, and those of `.git`, by name. A symbolic link stays a link."""
        paths = dict(sorted(files.items()))
        sizes = {name: path.lstat().st_size for name, path in paths.items()}
        if sum(sizes.values()) > MAX_BUNDLE_BYTES:
            raise UsageError(
                f"the project is too large to send to workers (over {MAX_BUNDLE_BYTES // 10**6} "
                f"MB; the largest file is {max(sizes, key=sizes.__getitem__)}); have git ignore "
                "large files, and name them by a path that every worker can read"
            )
        entries = [(name, *_content(path)) for name, path in paths.items()]
        content = hashlib.sha256()
        for name, executable, data in entries:
            content.update(ascii((name, executable, type(data), len(data))).encode())
            content.update(data if isinstance(data, bytes) else os.fsencode(data))
        entries += [(name, False, data) for name, data in history.items()]
        # By these times git knows which files are unchanged, also without their history.
        # It compares nanoseconds, which `tarfile` would round away.
        times_ns = {name: path.lstat().st_mtime_ns for name, path in paths.items()}
        packed = pickle.dumps((entries, times_ns), protocol=4)
        lent = tuple(name for name in code.lent if name in paths and paths[name].is_symlink())
        sent = replace(code, tree=Path(), content_id=content.hexdigest(), lent=lent)
        return cls(hashlib.sha256(packed).hexdigest()[:32], sent, zlib.compress(packed, level=1))

    def unpack(self) -> Code:
        """The tree is written once for each process, and goes when the process does."""
        with _unpacking:
            tree = lasting_scratch_folder("code-") / self.digest
            if not tree.exists():
                partial = Path(tempfile.mkdtemp(dir=tree.parent))
                entries, times_ns = pickle.loads(zlib.decompress(self.archive))
                for name, executable, content in entries:
                    _write(partial / name, executable, content)
                for name, time_ns in times_ns.items():
                    os.utime(partial / name, ns=(time_ns, time_ns), follow_symlinks=False)
                (partial / self.code.folder).mkdir(parents=True, exist_ok=True)
                partial.rename(tree)
        return replace(self.code, tree=tree)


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
