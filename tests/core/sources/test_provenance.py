import os

import pytest

from rlharness_core.records.manifest import CodeState
from rlharness_core.running.shipping import recorded_state
from rlharness_core.sources.checkouts import check_out
from rlharness_core.sources.files import walk
from rlharness_core.sources.versions import VersionStore
from tests.support import commit, git


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): (path.read_bytes(), os.access(path, os.X_OK))
        for path in walk(folder)
        if ".git" not in path.parts
    }


def rebuild(repository, state, target):
    versions = VersionStore(repository, target.with_name("objects"))
    check_out(versions.of_patch(state.commit, state.diff), target)


def git_files(repository):
    return {path: path.read_bytes() for path in (repository / ".git").rglob("*") if path.is_file()}


@pytest.fixture
def repository(tmp_path):
    folder = tmp_path / "a repo: é"
    folder.mkdir()
    git(folder, "init", "-q")
    for key, value in (("diff.noprefix", "true"), ("color.ui", "always"), ("diff.context", "0")):
        git(folder, "config", key, value)
    return folder


def test_commit_and_diff_rebuild_the_working_tree(repository, tmp_path):
    head = commit(
        repository, {"a.py": "1\n2\n3\n", "gone.py": "", "run.sh": "", ".gitignore": "*.log"}
    )
    (repository / "staged.py").write_text("staged")
    git(repository, "add", "staged.py")
    (repository / "a.py").write_bytes(b"1\r\n\xe9 \n3")
    (repository / "gone.py").unlink()
    (repository / "run.sh").chmod(0o755)
    (repository / "new").mkdir()
    (repository / "new/__init__.py").touch()
    (repository / "new/[odd] *.bin").write_bytes(bytes(range(256)))
    git(repository, "--literal-pathspecs", "add", "new/[odd] *.bin")
    expected, before = contents(repository), git_files(repository)
    for name, size in (("ignored.log", 1), (".env", 1), ("key.json", 1)):
        (repository / name).write_bytes(b"x" * size)

    state = recorded_state(repository)
    rebuild(repository, state, tmp_path / "again")

    assert (state.commit, state.left_out) == (head, (".env", "key.json"))
    assert contents(tmp_path / "again") == expected
    assert git_files(repository) == before


def test_a_repository_without_commits_is_all_diff(repository, tmp_path):
    (repository / "a.py").write_text("a")
    state = recorded_state(repository)
    rebuild(repository, state, tmp_path / "again")
    assert state.commit is None
    assert contents(tmp_path / "again") == {"a.py": (b"a", False)}


def test_outside_git_there_is_no_state(tmp_path):
    assert recorded_state(tmp_path) == CodeState()
