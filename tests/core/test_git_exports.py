from rlharness_core.sources.git import export_commit, export_working_tree
from tests.support import commit


def names(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def test_exports_hold_the_projects_files_and_nothing_else(tmp_path):
    (project := tmp_path / "project").mkdir()
    rules = {".gitignore": "*.log\n", ".gitattributes": "a.py export-ignore\n"}
    first = commit(project, {**rules, "a.py": "old", "gone.py": ""})
    (project / "gone.py").unlink()
    for name in ("new.py", "x.log", "env/pyvenv.cfg", "env/lib/b.py", "__pycache__/a.pyc"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text("new")
    export_commit(project, first, tmp_path / "base")
    export_working_tree(project, tmp_path / "head")
    assert names(tmp_path / "base") == [".gitattributes", ".gitignore", "a.py", "gone.py"]
    assert names(tmp_path / "head") == [".gitattributes", ".gitignore", "a.py", "new.py"]
