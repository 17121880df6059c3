"""Record the state of a repository as a commit and a diff, and build it again from those."""

import os
import shutil
import tempfile
from pathlib import Path

from rlharness_core.records.errors import UsageError
from rlharness_core.records.manifest import CodeState
from rlharness_core.sources.git import export_commit, git, repository_root, resolve_commit

MAX_UNTRACKED_DATA_BYTES = 1_000_000
"""For all untracked files together, Python files aside: every seed's run stores the diff."""

# A user's git config must not turn the diff into something that `git apply` cannot read.
_PLAIN_DIFF = (
    *("--binary", "--no-color", "--no-ext-diff", "--no-textconv", "--no-renames", "--no-relative"),
    *("--unified=3", "--submodule=diff", "--src-prefix=a/", "--dst-prefix=b/"),
)


def working_tree_state(folder: Path) -> CodeState:
    """The state of the repository that holds `folder`. Nothing in it is written to."""
    repository = repository_root(folder)
    if repository is None:
        return CodeState()
    try:
        commit = resolve_commit(repository, "HEAD")
    except UsageError:
        commit = None
    base = commit or git(repository, "hash-object", "-t", "tree", "--stdin").decode().strip()
    included, left_out = _untracked(repository)
    index, objects = (_git_path(repository, name) for name in ("index", "objects"))
    with tempfile.TemporaryDirectory(prefix="rlharness-index-") as scratch:
        if index.exists():
            shutil.copy2(index, Path(scratch, "index"))
        env = {
            "GIT_INDEX_FILE": str(Path(scratch, "index")),
            "GIT_OBJECT_DIRECTORY": scratch,
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{objects}"',
            "GIT_LITERAL_PATHSPECS": "1",
        }
        plain = ("-c", "core.splitIndex=false")
        if included:
            adding = ("add", "--intent-to-add", "--pathspec-from-file=-", "--pathspec-file-nul")
            names = b"\0".join(map(os.fsencode, included))
            git(repository, *plain, *adding, env=env, stdin=names)
        diff = git(repository, *plain, "diff", *_PLAIN_DIFF, base, "--", env=env)
    return CodeState(commit, diff, tuple(left_out))


def has_commit(repository: Path | None, commit: str) -> bool:
    try:
        return repository is not None and bool(resolve_commit(repository, commit))
    except UsageError:
        return False


def rebuild(repository: Path, state: CodeState, target: Path) -> None:
    """Write the recorded tree into the folder `target`."""
    target.mkdir(parents=True, exist_ok=True)
    if state.commit:
        export_commit(repository, state.commit, target)
    if state.diff:
        outside_git = {"GIT_CEILING_DIRECTORIES": str(target.resolve().parent)}
        git(target, "apply", "--whitespace=nowarn", env=outside_git, stdin=state.diff)


def link_unrecorded(repository: Path, state: CodeState, target: Path) -> None:
    """Link what git does not record, such as data and built extensions, into `target`."""
    ignored = _others(repository, "--ignored", "--directory")
    for name in (*sorted(ignored), *state.left_out):
        source, link = repository / name, target / name
        if source.exists() and source.name != "__pycache__" and not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source)


def _git_path(repository: Path, name: str) -> Path:
    return repository / os.fsdecode(git(repository, "rev-parse", "--git-path", name).rstrip(b"\n"))


def _others(repository: Path, *options: str) -> list[str]:
    listed = git(repository, "ls-files", "-z", "--others", "--exclude-standard", *options)
    return [os.fsdecode(name) for name in listed.split(b"\0") if name]


def _untracked(repository: Path) -> tuple[list[str], list[str]]:
    """The untracked files that go into the diff, smallest first, and those that do not."""
    sizes = {}
    for name in _others(repository):
        try:
            sizes[name] = (repository / name).lstat().st_size
        except FileNotFoundError:  # Another program's temporary file.
            continue
    included, left_out, data_bytes = [], [], 0
    for name in sorted(sizes, key=sizes.__getitem__):
        hidden = any(part.startswith(".") for part in Path(name).parts)
        installed = "site-packages" in Path(name).parts
        cost = 0 if name.endswith(".py") else sizes[name]
        if "__pycache__" in Path(name).parts or installed:
            continue
        if hidden or name.endswith("/") or data_bytes + cost > MAX_UNTRACKED_DATA_BYTES:
            left_out.append(name)
        else:
            included.append(name)
            data_bytes += cost
    return included, sorted(left_out)
