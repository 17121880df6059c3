"""A side can neither harm the user's files nor feed another run."""

import sys

import pytest

from tests.core.checking.scripts import COMMENT, outcome
from tests.support import use_mounts

CACHED_RATE = """
    path = {path}
    if not os.path.exists(path):
        open(path, "w").write(str(RATE))
    optimizer.param_groups[0]["lr"] = float(open(path).read())
"""
RATE_FILE = {"rate.txt": "0.01"}
OTHER_RATE = ("RATE, UPDATES = 0.01", "RATE, UPDATES = 0.02")


@pytest.fixture(params=["mounts", "no mounts"])
def has_views(request, monkeypatch, tmp_path):
    return use_mounts(request.param == "mounts", monkeypatch, tmp_path)


def test_lent_files_survive_whatever_a_side_does_to_them(script, has_views, tmp_path):
    project = script(
        setup='assert open("data/table.txt").read() == "precious"',
        end="""
            torch.save(actor.state_dict(), "data/policy.pt")
            os.system("echo more >> data/linked/far.txt; rm data/table.txt")
        """,
    ).edit(*COMMENT)
    (data := project.folder / "data").mkdir()
    (tmp_path / "elsewhere").mkdir()
    (data / "linked").symlink_to(tmp_path / "elsewhere")
    files = [data / "table.txt", data / "policy.pt", data / "linked" / "far.txt"]
    for file in files:
        file.write_text("precious")
    result = project.check(with_ignored=["data"])
    assert outcome(result) == ("identical",)
    assert "data/policy.pt" in result.compared[-1]
    assert [file.read_text() for file in files] == ["precious"] * 3


def test_a_cache_in_the_home_folder_feeds_no_other_run(script, has_views, tmp_path):
    project = script(setup=CACHED_RATE.format(path='os.path.expanduser("~/rate")'))
    result = project.edit(*OTHER_RATE).check(jobs=1)
    assert outcome(result) == ("changed", "training")
    assert not (tmp_path / "home" / "rate").exists()


def test_each_run_has_its_own_temporary_folder(script):
    path = 'os.path.join(__import__("tempfile").gettempdir(), "rate")'
    project = script(setup=CACHED_RATE.format(path=path)).edit(*OTHER_RATE)
    assert outcome(project.check(jobs=1)) == ("changed", "training")


def test_a_file_anywhere_else_is_redirected_and_compared_or_else_refused(
    script, has_views, tmp_path
):
    (policy := tmp_path / "policy.pt").write_text("a week of training")
    project = script(end=f"torch.save(actor.state_dict(), {str(policy)!r})")
    result = project.edit("actor.state_dict()", "critic.state_dict()").check()
    assert outcome(result) == (("changed", "saved") if has_views else ("error",))
    assert str(policy) in result.summary
    assert has_views or "{out}" in result.advice
    assert policy.read_text() == "a week of training"


@pytest.mark.parametrize("file", ["rate.txt", "added.txt"])
def test_a_shell_that_reads_the_repository_by_its_absolute_path_gives_no_pass(
    script, has_views, tmp_path, file
):
    read = f'os.popen("cat {tmp_path}/project/{file} 2> /dev/null || echo 0.01").read()'
    project = script(setup=f'optimizer.param_groups[0]["lr"] = float({read})', files=RATE_FILE)
    (project.folder / file).write_text("0.02")
    result = project.check()
    assert outcome(result) == (("changed", "training") if has_views else ("error",))
    assert has_views or f"the base read {file} from the working tree" in result.summary


def test_the_cached_base_is_dropped_when_a_listed_folder_changes(script, tmp_path):
    (shards := tmp_path / "shards").mkdir()
    (shards / "a").touch()
    project = script(setup=f'optimizer.param_groups[0]["lr"] *= len(os.listdir("{shards}")[:9])')
    project.edit("[:9]", "[:1]")
    assert outcome(project.check()) == ("identical",)
    (shards / "b").touch()
    assert outcome(project.check()) == ("changed", "training")


def test_a_launcher_that_sets_the_import_path_is_probed_and_runs_its_own_code(
    script, has_views, monkeypatch, tmp_path
):
    monkeypatch.setenv("PATH", str(sys.executable).rpartition("/")[0], prepend=":")
    launcher = f'export PYTHONPATH={tmp_path / "project" / "lib"}\npython train.py "$@"\n'
    files = {"run.sh": launcher, "lib/rates.py": "FACTOR = 1\n"}
    project = script(
        files=files, setup='import rates; optimizer.param_groups[0]["lr"] *= rates.FACTOR'
    )
    project.edit("= 1", "= 2", "lib/rates.py")
    assert outcome(project.check(["sh", "run.sh", "{seed}", "{out}"])) == ("changed", "training")


def test_a_variable_that_torch_reads_on_import_still_takes_effect(script):
    project = script(setup='optimizer.param_groups[0]["lr"] *= torch.get_num_threads()')
    threads = 'os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "2"'
    project.edit("import gymnasium", f"{threads}\nimport gymnasium")
    assert outcome(project.check()) == ("changed", "training")


def test_a_projects_own_version_of_a_preloaded_module_is_the_one_that_runs(script):
    setup = 'import bisect; optimizer.param_groups[0]["lr"] *= bisect.FACTOR'
    stand_in = "from _bisect import *\nbisect, insort = bisect_right, insort_right\nFACTOR = 1\n"
    project = script(files={"bisect.py": stand_in}, setup=setup).edit("= 1", "= 2", "bisect.py")
    assert outcome(project.check()) == ("changed", "training")


def test_a_forked_run_writes_out_a_file_that_it_never_closes(script):
    unclosed = "optimizer.log = open(f'{out}/log.csv', 'w'); optimizer.log.write('step,x\\n1,7.5')"
    project = script(end=unclosed).edit("7.5", "8.5")
    assert outcome(project.check()) == ("changed", "metrics")
