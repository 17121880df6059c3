"""`rlharness import` against a real store."""

import math
import shutil
from pathlib import Path

import pytest

import rlharness
from rlharness._cli.main import main
from rlharness_core.logs.groups import read_group
from rlharness_core.tracking.store import open_store
from tests.support import cli, cli_json, commit

LOG = "step,return\n10,1\n20,2\n"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    commit(folder)
    return folder


@pytest.fixture
def write(project, tmp_path, monkeypatch):
    """Each test works in a folder of its own, in a project with one store."""
    (project / tmp_path.name).mkdir()
    monkeypatch.chdir(project / tmp_path.name)

    def write_file(name, text=LOG):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)

    return write_file


def actions(*paths, **options):
    return [run.action for run in rlharness.import_runs(*paths, **options).runs]


def stored_returns(name):
    runs = open_store().load_group(name).runs
    return sorted(run.curves["episode_return"].values.tolist() for run in runs)


def test_every_point_and_name_comes_back_from_the_store(write):
    odd = "kl[0] (=a,b) @5%+ λ"
    rows = "".join(f"{step},{step / 7},{'-inf' if step else 'nan'}\n" for step in range(3000))
    write("exact/seed3.csv", f'step,return,"{odd}"\n{rows}')
    name = "it's <b> OR 1=1"
    (imported,) = rlharness.import_runs("exact", name=name).runs
    (stored,) = open_store().load_group(name).runs
    assert (stored.run_id, stored.seed, imported.env_steps) == (imported.run_id, 3, 2999)
    assert stored.curves["episode_return"].values.tolist() == [step / 7 for step in range(3000)]
    assert math.isnan(stored.curves[odd].values[0])
    assert stored.curves[odd].values[1] == -math.inf
    assert set(stored.curves) == set(read_group("exact").runs[0].curves)


def test_importing_twice_adds_nothing_and_equal_files_stay_separate(write):
    write("twice/a/log.csv")
    write("twice/b/log.csv")
    assert actions("twice") == ["added", "added"]
    assert actions(Path("twice").resolve()) == ["unchanged", "unchanged"]
    assert actions("twice/a/log.csv", "twice/b", "./twice/b/", name="twice") == ["unchanged"] * 2
    assert stored_returns("twice") == [[1, 2], [1, 2]]


def test_a_folder_of_links_imports_once(write):
    write("elsewhere/log.csv")
    Path("links").mkdir()
    Path("links/a").symlink_to(Path("elsewhere").resolve())
    assert [*actions("links"), *actions("links")] == ["added", "unchanged"]


def test_a_grown_log_replaces_its_import_and_an_overwritten_one_is_added(write):
    write("grown.csv")
    assert actions("grown.csv") == ["added"]
    write("grown.csv", LOG + "30,3\n")
    assert actions("grown.csv") == ["updated"]
    assert stored_returns("grown") == [[1, 2, 3]]
    write("grown.csv", "step,return\n10,7\n20,8\n")
    assert actions("grown.csv") == ["added"]
    assert stored_returns("grown") == [[1, 2, 3], [7, 8]]


def test_one_bad_file_stores_nothing(write):
    write("good/a.csv")
    write("bad/a.csv", LOG + "30,oops\n40,4\n")
    with pytest.raises(rlharness.UsageError, match=r"a\.csv, line 4"):
        rlharness.import_runs("good", "bad")
    assert open_store().lookup("good") == []


def test_groups_are_not_mixed_by_an_accident_of_naming(write):
    write("before/logs/a.csv")
    write("after/logs/a.csv")
    with pytest.raises(rlharness.UsageError, match="both be named 'logs'"):
        rlharness.import_runs("before/logs", "after/logs")
    assert actions("before/logs") == ["added"]
    with pytest.raises(rlharness.UsageError, match="already names other logs"):
        rlharness.import_runs("after/logs")
    assert actions("after/logs", name="logs") == ["added"]


def test_files_side_by_side_are_one_group_named_after_their_folder(write):
    write("globbed/a.csv")
    write("globbed/b.csv")
    runs = rlharness.import_runs("globbed/a.csv", "globbed/b.csv").runs
    assert [(run.group, run.label) for run in runs] == [("globbed", "a.csv"), ("globbed", "b.csv")]


def test_one_logger_s_folder_is_one_run(write):
    for folder in ("seed0", "seed1"):
        write(f"{folder}/progress.csv")
        write(f"{folder}/monitor.csv", "r,l,t\n1,10,0.5\n")
        write(f"{folder}/eval/monitor.csv", "r,l,t\n9,10,0.5\n")
    runs = rlharness.import_runs("seed0", "seed1", name="loggers").runs
    assert [(run.label, run.seed) for run in runs] == [("seed0", 0), ("seed1", 1)]
    assert stored_returns("loggers") == [[1, 2], [1, 2]]


def test_a_step_column_of_another_name(write):
    write("samples.csv", "Samples seen,step,profit\n500,1,3\n")
    result = rlharness.import_runs("samples.csv", step_column="samples seen")
    assert result.runs[0].env_steps == 500
    assert "no known return among profit" in result.notes[0]
    with pytest.raises(rlharness.UsageError, match="no column 'typo'"):
        rlharness.import_runs("samples.csv", step_column="typo")


def test_the_command_in_a_project_that_has_moved(write, project, tmp_path):
    write("moved/a.csv")
    (first,) = rlharness.import_runs("moved").runs
    shutil.copytree(project, tmp_path / "copy", symlinks=True)
    code, answer = cli_json(tmp_path / "copy" / Path.cwd().name, "import", "moved")
    assert code == 0
    assert [(run["run_id"], run["action"]) for run in answer["runs"]] == [
        (first.run_id, "unchanged")
    ]


def test_the_command_refuses_bad_input_in_one_line_and_makes_no_store(tmp_path):
    done = cli(tmp_path, "import", "missing")
    assert (done.returncode, done.stderr) == (2, "rlharness: missing: no such file or folder\n")
    assert not list(tmp_path.iterdir())


def test_a_name_that_starts_with_a_dash_follows_two_dashes(write, capsys):
    write("dashed/a.csv")
    assert main(["import", "dashed", "--name=-base"]) == 0
    assert capsys.readouterr().out.endswith("rlharness report -- -base\n")
    assert main(["report", "--out", "dashed.csv", "--", "-base"]) == 0
    assert "'-base" in Path("dashed.csv").read_text()
