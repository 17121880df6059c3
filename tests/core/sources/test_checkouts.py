import shutil
import subprocess
import time
from dataclasses import replace

import pytest

from rlharness_core.changes.finding import Changes
from rlharness_core.checking.gather.sides import prepare_sides
from rlharness_core.checking.model.request import CheckRequest
from rlharness_core.records.errors import UsageError
from rlharness_core.running.shipping import bundle_of
from tests.support import commit, git, skip_or_fail

LOCAL = ("-c", "protocol.file.allow=always")


def find_changes(base, head):
    return Changes(base.version, head.version, (base.tree, head.tree))


@pytest.fixture
def project(tmp_path):
    return tmp_path / "a project: é"


def sides(project, workspace, **options):
    """Both sides, and a check that making them left the repository as it was."""

    def state():
        files = (path for path in project.rglob("*") if path.is_file())
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}

    before = state()
    request = replace(CheckRequest(project, command=("true",)), **options)
    made = prepare_sides(request, None, project, project.parent / workspace)
    assert state() == before
    return made


def names(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(path.as_posix() for path in paths if ".git" not in path.parts)


def test_checkouts_hold_the_projects_files_and_nothing_else(project):
    rules = {".gitignore": "*.log\n", ".gitattributes": "a.py export-ignore\n"}
    commit(project, {**rules, "a.py": "old", "gone.py": ""})
    (project / "gone.py").unlink()
    for name in ("new.py", "x.log", "env/pyvenv.cfg", "env/lib/b.py", "__pycache__/a.pyc"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text("new")
    base, head = sides(project, "work")
    assert names(base.tree) == [".gitattributes", ".gitignore", "a.py", "gone.py"]
    assert names(head.tree) == [".gitattributes", ".gitignore", "a.py", "new.py"]
    assert base.tree_id == git(project, "rev-parse", "HEAD^{tree}").strip()
    git(project, "add", "new.py", "gone.py")
    assert head.tree_id == git(project, "write-tree").strip()


def test_a_copy_of_a_side_answers_git_and_is_independent(project, tmp_path):
    first = commit(project, {"a.py": "1"})
    git(project, "tag", "-am", "one", "v1")
    git(project, "remote", "add", "origin", "https://example.invalid/a.git")
    second = commit(project, {"a.py": "2"})
    (project / "a.py").write_text("3")
    base, head = sides(project, "work", base="v1")
    old, new = (shutil.copytree(side.tree, tmp_path / side.label) for side in (base, head))
    shutil.rmtree(tmp_path / "work")

    assert git(old, "describe", "--dirty") == "v1\n"
    assert git(new, "describe", "--dirty") == f"v1-1-g{second[:7]}-dirty\n"
    assert git(new, "log", "--format=%H").split() == [second, first]
    assert git(new, "status", "--short", "--branch") == "## main\n M a.py\n"
    assert git(new, "remote", "get-url", "origin") == "https://example.invalid/a.git\n"
    commit(new)
    assert git(project, "rev-parse", "HEAD").strip() == second


def test_another_machine_gets_the_last_commit(project):
    commit(project, {"a.py": "1\n"})
    last = commit(project, {"a.py": "2\n", "b/c.py": ""})
    (project / "a.py").write_text("3\n")
    _, head = sides(project, "work")
    bundle = bundle_of(head.code, ())
    assert git(head.tree, "rev-list", "--count", "HEAD") == "2\n"
    shutil.rmtree(project)
    time.sleep(1)  # Git compares the times of files in whole seconds.
    assert git(bundle.unpack().tree, "log", "--format=%H").split() == [last]
    assert git(bundle.unpack().tree, "diff").endswith("-2\n+3\n")


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_git_was_told_to_overlook_counts(project, mark):
    commit(project, {"a.py": "x = 1\n"})
    git(project, "update-index", mark, "a.py")
    (project / "a.py").write_text("x = 2\n")
    assert find_changes(*sides(project, "work")).paths == {"a.py"}


def test_a_moved_file_counts_with_its_edited_lines_only(project):
    text = "".join(f"value_{number} = {number}\n" for number in range(20))
    commit(project, {"old/a.py": text, "old/b.py": "b = 1\n"})
    (project / "old").rename(project / "new")
    (project / "new/a.py").write_text(text.replace("= 2\n", "= -2\n"))
    changes = find_changes(*sides(project, "work"))
    assert changes.paths == {"old/a.py", "old/b.py", "new/a.py", "new/b.py"}
    assert [(e.marks.base_file, e.cause.place) for e in changes.edits] == [
        ("old/a.py", "new/a.py:3")
    ]


def test_submodules_are_there_or_named(project, tmp_path):
    first = commit(tmp_path / "library", {"lib.py": "x = 1\n"})
    commit(project, {"a.py": ""})
    git(project, *LOCAL, "submodule", "add", "-q", str(tmp_path / "library"), "vendor")
    commit(project)
    (project / "vendor/lib.py").write_text("x = 2\n")
    base, head = sides(project, "edited")
    assert [(side.tree / "vendor/lib.py").read_text() for side in (base, head)] == [
        "x = 1\n",
        "x = 2\n",
    ]
    assert git(base.tree / "vendor", "rev-parse", "HEAD").strip() == first
    assert git(base.tree, "status", "--short") == ""
    assert find_changes(base, head).paths == {"vendor/lib.py"}

    commit(project / "vendor")
    commit(project)
    git(project, "submodule", "deinit", "--force", "vendor")
    assert [missing.path for missing in sides(project, "unused")[1].missing] == ["vendor"]
    with pytest.raises(UsageError, match=f"base, the submodule vendor is missing at .*{first[:7]}"):
        sides(project, "bumped", base="HEAD~1")


def test_lfs_files_are_there_or_named(project):
    if subprocess.run(["git", "lfs", "version"], capture_output=True).returncode:
        skip_or_fail("needs git-lfs")
    commit(project, {".gitattributes": "*.bin filter=lfs -text\n"})
    git(project, "lfs", "install", "--local")
    commit(project, {"weights.bin": "old"})
    (project / "weights.bin").write_text("newer")
    base, head = sides(project, "work")
    assert [(side.tree / "weights.bin").read_text() for side in (base, head)] == ["old", "newer"]
    assert git(base.tree, "status", "--short") == ""
    shutil.rmtree(project / ".git/lfs/objects")
    with pytest.raises(UsageError, match=r"base, the LFS file weights\.bin is missing.*lfs fetch"):
        sides(project, "pruned")
