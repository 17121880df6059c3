"""Write a version of the code into a folder as a real git checkout.

Its `.git` borrows the objects of the user's repository and holds none itself. So a plain copy of
the folder is cheap, is a checkout too, and nothing that is done in it reaches the user's.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rlharness_core.records.secrets import without_credentials
from rlharness_core.sources.git import ask, common_folder, git, join_names, split_names
from rlharness_core.sources.privacy import is_hidden
from rlharness_core.sources.versions import CodeVersion

_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n")
_LARGEST_POINTER_BYTES = 1024


class Missing(NamedTuple):
    """A submodule or an LFS file whose content is not on this machine."""

    path: str
    content_id: str
    message: str


def check_out(version: CodeVersion, target: Path) -> tuple[Missing, ...]:
    """Write the checkout, with HEAD at the version's commit, and return what it lacks."""
    target.mkdir(parents=True, exist_ok=True)
    version.store.write_files(version, target)
    missing = [
        Missing(
            path,
            commit,
            f"the submodule {path} is missing at commit {commit[:10]}; get it with `git submodule "
            f"update --init --recursive`, and if it is shallow, `git -C {path} fetch --unshallow`",
        )
        for path, commit in version.absent_submodules.items()
    ]
    large_files = dict(_lfs_pointers(version, target))
    lfs_folders = list(version.store.lfs_folders()) if large_files else []
    for path, digest in large_files.items():
        if source := _lfs_content(digest, lfs_folders, version.store.repository / path):
            shutil.copyfile(source, target / path)
        else:
            fix = f"get it with `git lfs fetch origin {version.commit}`"
            missing.append(Missing(path, digest, f"the LFS file {path} is missing; {fix}"))
    for path, submodule in version.submodules.items():
        _make_repository(target / path, submodule.repository, submodule.commit, ())
    _make_repository(target, version.store.repository, version.commit, list(large_files))
    return tuple(missing)


def git_files_without_history(checkout: Path) -> dict[str, bytes]:
    """A checkout's `.git` for another machine, by file name: it holds the last commit only.

    Git is told to overlook the hidden files, which are not sent.
    """
    if not (commit := ask(checkout, "rev-parse", "--verify", "HEAD")):
        return {}
    hidden = join_names(filter(is_hidden, split_names(git(checkout, "ls-files", "-z"))))
    git(checkout, "update-index", "--assume-unchanged", "-z", "--stdin", stdin=hidden)
    names = git(checkout, "rev-list", "--objects", "--filter=blob:none", "-1", commit).splitlines()
    # `git diff` needs the committed content of the files that have changed since.
    changed = git(checkout, "diff-index", "--ignore-submodules", "--diff-filter=a", commit)
    names += [line.split()[2] for line in changed.splitlines()]
    refs = git(checkout, "for-each-ref", "--points-at", commit, "--format=%(objectname) %(refname)")
    objects = b"".join(line.split()[0] + b"\n" for line in (*names, *refs.splitlines()))
    stem = checkout / ".git/last-commit"
    pack = git(checkout, "pack-objects", "--quiet", str(stem), stdin=objects).decode().strip()
    files = {name: (checkout / ".git" / name).read_bytes() for name in ("HEAD", "config", "index")}
    files |= {"shallow": f"{commit}\n".encode(), "packed-refs": refs, "refs/.keep": b""}
    for part in stem.parent.glob(f"{stem.name}-{pack}.*"):
        files[f"objects/pack/pack-{pack}{part.suffix}"] = part.read_bytes()
        part.unlink()
    return {f".git/{name}": content for name, content in files.items()}


def _lfs_pointers(version: CodeVersion, target: Path) -> Iterator[tuple[str, str]]:
    """The path and the SHA-256 of each file that Git LFS stands in for."""
    listed = split_names(version.store.git("ls-tree", "-r", "-z", "--name-only", version.tree_id))
    rules = [target / name for name in listed if name.endswith(".gitattributes")]
    if any(path.is_file() and b"filter=lfs" in path.read_bytes() for path in rules):
        for name in listed:
            path = target / name
            small = path.is_file() and path.stat().st_size <= _LARGEST_POINTER_BYTES
            if small and not path.is_symlink() and (found := _LFS_POINTER.match(path.read_bytes())):
                yield name, found[1].decode()


def _lfs_content(digest: str, lfs_folders: Sequence[Path], in_working_tree: Path) -> Path | None:
    for folder in lfs_folders:
        if (stored := folder / "objects" / digest[:2] / digest[2:4] / digest).is_file():
            return stored
    if in_working_tree.is_file():
        with in_working_tree.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == digest:
                return in_working_tree
    return None


def _make_repository(
    target: Path, origin: Path, commit: str | None, large_files: Sequence[str]
) -> None:
    """Give `target` the history, tags, branch name and remotes of `origin`, at `commit`."""
    own, theirs = target / ".git", common_folder(origin)
    hash_name = git(origin, "rev-parse", "--show-object-format").decode().strip()
    target.mkdir(parents=True, exist_ok=True)
    # The references are written below as files, whichever format the user's git prefers.
    init = ("init", "--quiet", "--template=", f"--object-format={hash_name}")
    git(target, *init, env={"GIT_DEFAULT_REF_FORMAT": "files"})
    (own / "objects/info/alternates").write_bytes(os.fsencode(theirs / "objects") + b"\n")
    (own / "refs/.keep").touch()  # Git needs this folder, and a bundle leaves out empty ones.
    for name in ("shallow", "info/exclude"):
        if (theirs / name).exists():
            (own / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(theirs / name, own / name)
    # With these, git still knows that a file is unchanged after the checkout has been copied.
    settings = [("core.checkStat", "minimal"), ("core.trustctime", "false")]
    for line in (ask(origin, "config", "--get-regexp", r"^remote\..*\.url$") or "").splitlines():
        key, _, url = line.partition(" ")
        settings += [
            (key, without_credentials(url)),
            (f"{key.removesuffix('url')}pushurl", os.devnull),
        ]
    for setting in settings:
        git(target, "config", "--", *setting)
    if commit is None:
        return
    kinds = ("refs/heads", "refs/tags", "refs/remotes")
    refs = git(origin, "for-each-ref", "--format=%(objectname) %(refname)", *kinds)
    (own / "packed-refs").write_bytes(refs)
    branch = ask(origin, "symbolic-ref", "--quiet", "HEAD")
    (own / "HEAD").write_bytes(os.fsencode(f"ref: {branch}\n" if branch else f"{commit}\n"))
    quiet = {"core.hooksPath": os.devnull, "core.fsmonitor": False, "core.splitIndex": False}
    git(target, "update-ref", "HEAD", commit, config=quiet)
    git(target, "read-tree", commit, config=quiet)
    # Otherwise Git LFS would put a second copy of each large file into `.git`.
    tracked = set(split_names(git(target, "ls-files", "-z"))) if large_files else set()
    if names := join_names(tracked.intersection(large_files)):
        git(target, "update-index", "--assume-unchanged", "-z", "--stdin", stdin=names)
    git(target, "update-index", "-q", "--refresh", config=quiet)
