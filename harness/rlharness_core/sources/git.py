"""Run git, and ask it simple questions."""

import os
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from rlharness_core.records.errors import UsageError

# Hooks set these, and they would point our commands at the user's own index.
REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")


def git(
    folder: Path,
    *words: str,
    env: Mapping[str, str] | None = None,
    config: Mapping[str, object] | None = None,
    stdin: bytes | None = None,
) -> bytes:
    """Run git in `folder` and return its output. A failure is a `UsageError` in git's words."""
    options = [word for key, value in (config or {}).items() for word in ("-c", f"{key}={value}")]
    inherited = {key: value for key, value in os.environ.items() if key not in REPOSITORY_VARIABLES}
    try:
        done = subprocess.run(
            ["git", *options, *words],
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
    folder = folder.resolve()
    return next((top for top in (folder, *folder.parents) if (top / ".git").exists()), None)


def resolve_commit(repository: Path, revision: str) -> str:
    """The full hash of a revision."""
    if commit := find_commit(repository, revision):
        return commit
    git(repository, "rev-parse", "--git-dir")  # If git refuses the repository, it says why.
    raise UsageError(
        f"{revision!r} is not a commit of {repository}; commit first, check the name, "
        "or fetch it if the clone is shallow"
    )


def find_commit(repository: Path, revision: str) -> str | None:
    """The full hash of a revision, or None if the repository does not have it."""
    return ask(repository, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")


def ask(repository: Path, *words: str) -> str | None:
    """The answer of a git command that fails where there is none."""
    try:
        return os.fsdecode(git(repository, *words)).rstrip("\n")
    except UsageError:
        return None


def common_folder(repository: Path) -> Path:
    """The `.git` folder that holds a repository's objects, also for a linked worktree."""
    named = git(repository, "rev-parse", "--git-common-dir").rstrip(b"\n")
    return (repository / os.fsdecode(named)).resolve()


def split_names(listing: bytes) -> list[str]:
    """The items of git's output under `-z`."""
    return [os.fsdecode(name) for name in listing.split(b"\0") if name]


def join_names(names: Iterable[str]) -> bytes:
    """The inverse of `split_names`."""
    return b"".join(os.fsencode(name) + b"\0" for name in names)
