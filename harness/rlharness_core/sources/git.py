"""Read from a git repository without touching its working tree, index, stash or branches."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from rlharness_core.records.errors import UsageError

# Hooks set these, and they would point our commands at the user's own index.
REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")
_SUBMODULE_MODE = "160000"


def git(
    folder: Path, *words: str, env: Mapping[str, str] | None = None, stdin: bytes | None = None
) -> bytes:
    """Run git in `folder` and return its output. A failure is a `UsageError` in git's words."""
    inherited = {key: value for key, value in os.environ.items() if key not in REPOSITORY_VARIABLES}
    try:
        done = subprocess.run(
            ["git", *words],
            cwd=folder,
            env={**inherited, "GIT_OPTIONAL_LOCKS": "0", **(env or {})},
            input=stdin or b"",
            capture_output=True,
        )
    except FileNotFoundError:
        raise UsageError("git was not found; install it and put it on PATH") from None
    if done.returncode:
        reason = " ".join(done.stderr.decode(errors="replace").split())
        raise UsageError(f"git {words[0]} failed in {folder}: {reason}")
    return done.stdout


def repository_root(folder: Path) -> Path | None:
    """The top of the repository that holds `folder`, or None outside of one."""
    try:
        return Path(os.fsdecode(git(folder, "rev-parse", "--show-toplevel").rstrip(b"\n")))
    except UsageError:
        return None


def resolve_commit(repository: Path, revision: str) -> str:
    """The full hash of a revision."""
    try:
        words = ("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        return git(repository, *words).decode().strip()
    except UsageError:
        raise UsageError(
            f"{revision!r} is not a commit of {repository}; commit first, check the name, "
            "or fetch it if the clone is shallow"
        ) from None


def export_commit(repository: Path, commit: str, target: Path) -> None:
    """Write a commit's files, submodules included, into the folder `target`.

    This goes through an index of its own: `git archive` would drop `export-ignore` files.
    """
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="rlharness-index-") as scratch:
        env = {"GIT_INDEX_FILE": str(Path(scratch, "index"))}
        plain = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
        git(repository, *plain, "read-tree", commit, env=env)
        git(repository, *plain, "checkout-index", "--all", f"--prefix={target}/", env=env)
        entries = git(repository, "ls-files", "--stage", "-z", env=env)
    for entry in _split(entries):
        details, path = entry.split("\t", 1)
        mode, submodule_commit, _ = details.split()
        if mode == _SUBMODULE_MODE and (repository / path / ".git").exists():
            export_commit(repository / path, submodule_commit, target / path)


def working_tree_files(repository: Path) -> list[str]:
    """Paths of the tracked and the untracked, unignored files that exist, submodules included.

    Bytecode and Python environments that nobody told git to ignore are left out.
    """
    tracked = _split(git(repository, "ls-files", "-z", "--cached"))
    untracked = _split(git(repository, "ls-files", "-z", "--others", "--exclude-standard"))
    marks = (re.match(r"(.+/)(pyvenv\.cfg$|conda-meta/)", name) for name in untracked)
    environments = tuple({mark[1] for mark in marks if mark})
    own = [n for n in untracked if not n.startswith(environments) and "__pycache__/" not in n]
    files = []
    for name in sorted({name.rstrip("/") for name in (*tracked, *own)}):
        path = repository / name
        if path.is_symlink() or path.is_file():
            files.append(name)
        elif (path / ".git").exists():
            files += [f"{name}/{inner}" for inner in working_tree_files(path)]
    return files


def export_working_tree(repository: Path, target: Path) -> None:
    """Copy `working_tree_files` into the folder `target`."""
    target.mkdir(parents=True, exist_ok=True)
    for name in working_tree_files(repository):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(repository / name, target / name, follow_symlinks=False)


def _split(listing: bytes) -> list[str]:
    return [os.fsdecode(name) for name in listing.split(b"\0") if name]
