"""A version of the code is a git tree id, whether it is a commit, the working tree or a stored run.

The trees are written to a private object directory that borrows the repository's objects, so the
user's repository is only ever read. The files of submodules are part of the tree.
"""

import functools
import os
import shutil
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from rlharness_core.sources.files import untracked_files
from rlharness_core.sources.git import (
    common_folder,
    find_commit,
    git,
    join_names,
    resolve_commit,
    split_names,
)
from rlharness_core.sources.privacy import is_code, is_hidden

_SUBMODULE_MODE = "160000"
_RENAME_LIMIT = 5000
"""Beyond this many files that were both renamed and edited, git takes them as new."""
_PLAIN_PATCH = (
    *("--patch", "--no-color", "--no-ext-diff", "--no-textconv"),
    *("--unified=3", "--src-prefix=a/", "--dst-prefix=b/"),
)

_Entries = dict[str, tuple[str, str]]
"""The mode and the object id of each path."""


class Submodule(NamedTuple):
    repository: Path
    commit: str | None


@dataclass(frozen=True)
class CodeVersion:
    """Two versions are equal if their files are. One is valid while its `store`'s folder exists."""

    tree_id: str
    commit: str | None = field(compare=False)
    """The commit that it is, or that it has uncommitted changes to."""
    store: "VersionStore" = field(compare=False, repr=False)
    submodules: Mapping[str, Submodule] = field(default_factory=dict, compare=False)
    """The submodules whose files are in the tree, by path."""
    absent_submodules: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The commit of each submodule that this machine does not have, by path."""
    untracked_data: frozenset[str] = field(default=frozenset(), compare=False)
    """Of the working tree, the untracked files that are not code, whether or not it holds them."""

    def is_private(self, name: str) -> bool:
        """Whether a file's content must never be stored, shown or sent."""
        return name in self.untracked_data or is_hidden(name)


class ChangedFile(NamedTuple):
    """A path is None on the side where the file does not exist. A moved file has two paths."""

    base_path: str | None
    head_path: str | None
    same_content: bool


class VersionStore:
    """Makes the versions of one repository, and keeps their objects in the empty `folder`."""

    def __init__(self, repository: Path, folder: Path) -> None:
        self.repository, self.folder = repository, folder
        self._lenders = {repository: common_folder(repository)}
        hash_name = git(repository, "rev-parse", "--show-object-format").decode().strip()
        folder.mkdir(parents=True, exist_ok=True)
        git(folder, "init", "--quiet", "--bare", "--template=", f"--object-format={hash_name}")

    def of_commit(self, revision: str) -> CodeVersion:
        commit = resolve_commit(self.repository, revision)
        submodules: dict[str, Submodule] = {}
        entries = self._committed(self.repository, commit, "", submodules)
        return self._version(entries, commit, submodules)

    def of_working_tree(self, include: Callable[[str], bool] = lambda name: True) -> CodeVersion:
        """The tracked files as they are now, and the untracked ones that git does not ignore.

        `include` says which of the untracked ones that are not code to take.
        """
        submodules: dict[str, Submodule] = {}
        data: set[str] = set()

        def choose(name: str) -> bool:
            data.update([] if is_code(name) else [name])
            return name not in data or include(name)

        entries = self._uncommitted(self.repository, "", submodules, choose)
        version = self._version(entries, find_commit(self.repository, "HEAD"), submodules)
        return replace(version, untracked_data=frozenset(data))

    def of_patch(self, commit: str | None, patch: bytes = b"") -> CodeVersion:
        """A commit, or no files at all, with a patch that `patch` wrote."""
        start = self.of_commit(commit) if commit else self._version({}, None, {})
        if not patch:
            return start
        index = self._new_index()
        self.git("read-tree", start.tree_id, index=index)
        self.git("apply", "--cached", "--whitespace=nowarn", index=index, stdin=patch)
        return replace(start, tree_id=self._write_tree(index))

    def with_files_of(
        self, version: CodeVersion, other: CodeVersion, names: Collection[str]
    ) -> CodeVersion:
        """The version with these files as they are in another, where they may be absent."""
        if not names:
            return version
        entries = {
            path: entry for path, entry in self.entries(version).items() if path not in names
        }
        entries |= {path: entry for path, entry in self.entries(other).items() if path in names}
        return replace(version, tree_id=self._version(entries, None, {}).tree_id)

    def entries(self, version: CodeVersion) -> _Entries:
        return _entries_in(self.git("ls-tree", "-r", "-z", version.tree_id))

    def changed_paths(self, base: CodeVersion, head: CodeVersion) -> frozenset[str]:
        """Every file that was added, removed or edited."""
        options = ("-r", "-z", "--name-only", "--no-renames")
        return frozenset(split_names(self.git("diff-tree", *options, base.tree_id, head.tree_id)))

    def changed_files(self, base: CodeVersion, head: CodeVersion) -> list[ChangedFile]:
        """What `git diff -M` finds."""
        options = ("-r", "-z", "--raw", "-M", f"-l{_RENAME_LIMIT}")
        words = iter(split_names(self.git("diff-tree", *options, base.tree_id, head.tree_id)))
        changed = []
        for details in words:
            _, _, base_id, head_id, status = details.split()
            path = next(words)
            head_path = next(words) if status[0] == "R" else None if status == "D" else path
            base_path = None if status == "A" else path
            changed.append(ChangedFile(base_path, head_path, base_id == head_id))
        return changed

    def diff(self, base: CodeVersion, head: CodeVersion) -> str:
        """The difference for people to read."""
        options = (*_PLAIN_PATCH, "-M", f"-l{_RENAME_LIMIT}")
        return self.git("diff-tree", *options, base.tree_id, head.tree_id).decode(errors="replace")

    def patch(self, base: CodeVersion, head: CodeVersion) -> bytes:
        """The difference for `of_patch` to apply."""
        options = (*_PLAIN_PATCH, "--binary", "--no-renames")
        return self.git("diff-tree", *options, base.tree_id, head.tree_id)

    def write_files(self, version: CodeVersion, target: Path) -> None:
        """Write a version's files as the repository's settings ask. LFS files stay pointers."""
        no_lfs = {"filter.lfs.process": "", "filter.lfs.smudge": "", "filter.lfs.required": False}
        words = ("read-tree", "--reset", "-u", "--no-recurse-submodules", version.tree_id)
        env = {"GIT_WORK_TREE": str(target), **self._variables(self._new_index(), borrow=True)}
        git(self.repository, *words, env=env, config={**self._config(), **no_lfs})

    def lfs_folders(self) -> Iterator[Path]:
        """Where Git LFS may have put the contents of large files."""
        yield self.folder / "lfs"
        for repository, lender in self._lenders.items():
            storage = git(repository, "config", "--default=lfs", "lfs.storage").rstrip(b"\n")
            yield lender / os.fsdecode(storage)

    def git(
        self, *words: str, index: Path | None = None, stdin: bytes = b"", borrow: bool = True
    ) -> bytes:
        """Run git on the private objects and, with `borrow`, on the repository's too.

        Writing an object that a lender has would update that file's time, so writers do not borrow.
        """
        env = {"GIT_DIR": str(self.folder), **self._variables(index, borrow=borrow)}
        return git(self.folder, *words, env=env, config=self._config(), stdin=stdin)

    def _variables(self, index: Path | None, *, borrow: bool) -> dict[str, str]:
        lent = [str(lender / "objects") for lender in self._lenders.values()] if borrow else []
        quoted = ('"' + path.replace("\\", "\\\\").replace('"', '\\"') + '"' for path in lent)
        return {
            "GIT_INDEX_FILE": str(index or self.folder / "index"),
            "GIT_OBJECT_DIRECTORY": str(self.folder / "objects"),
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": os.pathsep.join(quoted),
        }

    def _config(self) -> dict[str, object]:
        """Overrides the settings that would write to the user's repository or leave files out."""
        switches = ("splitIndex", "sparseCheckout", "fsmonitor", "ignoreStat", "safecrlf")
        return {
            **{f"core.{switch}": False for switch in switches},
            "core.hooksPath": self.folder / "hooks",
            "core.looseCompression": 0,
            "core.quotePath": False,
            "lfs.storage": self.folder / "lfs",
        }

    def _new_index(self) -> Path:
        return self.folder / f"index-{uuid.uuid4().hex}"

    def _write_tree(self, index: Path) -> str:
        return self.git("write-tree", "--missing-ok", index=index, borrow=False).decode().strip()

    def _version(
        self, entries: _Entries, commit: str | None, submodules: Mapping[str, Submodule]
    ) -> CodeVersion:
        index = self._new_index()
        lines = join_names(f"{mode} {name}\t{path}" for path, (mode, name) in entries.items())
        self.git("update-index", "-z", "--index-info", index=index, stdin=lines, borrow=False)
        absent = {path: name for path, (mode, name) in entries.items() if mode == _SUBMODULE_MODE}
        return CodeVersion(self._write_tree(index), commit, self, submodules, absent)

    def _committed(
        self, repository: Path, commit: str, prefix: str, submodules: dict[str, Submodule]
    ) -> _Entries:
        entries: _Entries = {}
        listed = _entries_in(git(repository, "ls-tree", "-r", "-z", commit))
        for path, (mode, name) in listed.items():
            inner = _submodule_with(repository, path, name) if mode == _SUBMODULE_MODE else None
            if inner:
                self._lenders[inner] = common_folder(inner)
                submodules[prefix + path] = Submodule(inner, name)
                entries |= self._committed(inner, name, f"{prefix}{path}/", submodules)
            else:
                entries[prefix + path] = (mode, name)
        return entries

    def _uncommitted(
        self,
        repository: Path,
        prefix: str,
        submodules: dict[str, Submodule],
        choose: Callable[[str], bool],
    ) -> _Entries:
        # A copy of the user's index knows which files are unchanged, so they are not read.
        index = self._new_index()
        own_index = git(repository, "rev-parse", "--git-path", "index").rstrip(b"\n")
        if (source := repository / os.fsdecode(own_index)).exists():
            shutil.copy2(source, index)

        def run(*words: str, names: Sequence[str] = (), borrow: bool = True) -> list[str]:
            env, stdin = self._variables(index, borrow=borrow), join_names(names)
            return split_names(git(repository, *words, env=env, config=self._config(), stdin=stdin))

        flags = {line[2:]: line[0] for line in run("ls-files", "-z", "-v")}
        untracked = [n.rstrip("/") for n in untracked_files(repository) if choose(prefix + n)]
        files = list(filter(_file_test(repository), (*flags, *untracked)))
        # Git would overlook an edit to a file that is marked in one of these two ways.
        if marked := [name for name in files if flags.get(name, "H") in "hsS"]:
            for unmark in ("--no-assume-unchanged", "--no-skip-worktree"):
                run("update-index", unmark, "-z", "--stdin", names=marked)
        run("update-index", "--add", "--replace", "-z", "--stdin", names=files, borrow=False)

        entries: _Entries = {}
        present, folders = set(files), set(untracked) - set(files)
        for line in run("ls-files", "-z", "--stage"):
            details, path = line.split("\t", 1)
            mode, name, _ = details.split()
            if path in present or (mode != _SUBMODULE_MODE and flags[path] in "sS"):
                entries[prefix + path] = (mode, name)
            elif (repository / path / ".git").exists():
                folders.add(path)
            elif mode == _SUBMODULE_MODE:
                entries[prefix + path] = (mode, name)
        for path in sorted(folders):
            if ((inner := repository / path) / ".git").exists():
                self._lenders[inner] = common_folder(inner)
                submodules[prefix + path] = Submodule(inner, find_commit(inner, "HEAD"))
                entries |= self._uncommitted(inner, f"{prefix}{path}/", submodules, choose)
        return entries


def _entries_in(listing: bytes) -> _Entries:
    """From the output of `ls-tree -z`."""
    lines = (line.split("\t", 1) for line in split_names(listing))
    return {path: (details[:6], details.rpartition(" ")[2]) for details, path in lines}


def _file_test(repository: Path) -> Callable[[str], bool]:
    """Tells whether a name is that of a file or a link, and is not reached through a link."""

    @functools.cache
    def is_real_folder(name: str) -> bool:
        above = name.rpartition("/")[0]
        return not name or (is_real_folder(above) and not (repository / name).is_symlink())

    def is_file(name: str) -> bool:
        path = f"{repository}/{name}"  # There may be very many, and pathlib is slow.
        exists = os.path.isfile(path) or os.path.islink(path)  # noqa: PTH113, PTH114
        return exists and is_real_folder(name.rpartition("/")[0])

    return is_file


def _submodule_with(repository: Path, path: str, commit: str) -> Path | None:
    """The submodule at `path`, if it is initialised and has that commit."""
    inner = repository / path
    return inner if (inner / ".git").exists() and find_commit(inner, commit) else None
