import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

import rlharness
from rlharness_core.checking.model.result import Replay
from rlharness_core.tracking.store import open_store
from rlharness_reports.check_report import check_page
from rlharness_reports.writing import write_every_format
from tests.reports.samples import check_result, level_group
from tests.support import cli_json

AWKWARD = "=it's \"a\" <b>name</b>' or '1'='1"


def write_logs(folder, levels):
    folder.mkdir()
    for seed, level in enumerate(levels):
        (folder / f"{seed}.csv").write_text(f"step,reward\n0,0\n500,{level}\n1000,{level}\n")


@pytest.fixture
def logs(tmp_path, monkeypatch):
    write_logs(tmp_path / "before", range(100, 110))
    write_logs(tmp_path / "after it", range(50, 60))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def stored_once(tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    store = open_store(project)
    ids = {
        name: [store.save_history(run, group=name) for run in level_group(name, levels).runs]
        for name, levels in (("plain", [90, 110]), (AWKWARD, [70, 90]))
    }
    page = check_page(check_result(replay=Replay(1e-4, 1e-7, {"gradient": ((1, 1e-7),)})))
    files = write_every_format(page, project / "original")
    for name in ("nightly", "plain"):
        ids[f"check {name}"] = store.save_record("check", name, files=files)
    return project, ids


@pytest.fixture
def stored(stored_once, monkeypatch):
    monkeypatch.chdir(stored_once[0])
    return stored_once[1]


def test_the_command_in_a_report_writes_that_report_again(logs):
    first = rlharness.report("before", "after it", margin="20%", out="pull/first.md")
    text = first.report.read_text()
    assert first.verdict == "regressed"
    assert len(first.files) > 1
    assert str(logs) not in text
    _, subcommand, *words = shlex.split(text.split("```sh\n")[1].split("\n")[0])

    code, answer = cli_json(logs, subcommand, *words, "--out", "again/first.md")
    assert (code, answer["verdict"]) == (0, "regressed")
    assert Path(answer["report"]).read_text() == text


def test_by_default_each_request_has_its_own_page_in_the_state_folder(logs):
    shutil.copytree("after it", "other/before")
    first, second = rlharness.report("before"), rlharness.report(Path("other/before"))
    assert first.report.parent == logs / ".rlharness" / "reports"
    assert (first.verdict, first.files) == (None, (first.report,))
    assert "is 104.5 " in first.report.read_text()
    assert "is 54.5 " in second.report.read_text()


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        ((), {}, "nothing to report on"),
        (("./absent",), {}, "no such file or folder"),
        (("before",), {"out": "report.pdf"}, r"end it in \.html"),
        (("before",), {"metric": "episode_retrun"}, "did you mean 'episode_return'"),
        (("before",), {"margin": 5}, "needs two groups"),
        (("before", "after it"), {"margin": "lots"}, "margin 'lots'"),
        (("before/0.csv",), {"out": "before/0.csv"}, "among the logs"),
        (("before", "after it"), {"out": "after it/numbers.csv"}, "among the logs"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(logs, sources, options, message):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in logs.rglob("*")}

    before = contents()
    with pytest.raises(rlharness.UsageError, match=message):
        rlharness.report(*sources, **options)
    assert contents() == before


def test_stored_groups_of_any_name_are_compared(stored, tmp_path):
    table = pd.read_csv(rlharness.report("plain", AWKWARD, out=tmp_path / "n.csv").report)
    final = table.query("quantity == 'difference' and criterion == 'final'")
    assert final[["group", "value"]].to_numpy().tolist() == [[f"'{AWKWARD}", -20]]


def test_a_run_id_gives_that_run_alone(stored):
    assert rlharness.report(stored["plain"][1]).summary == "Final episode_return is 110, in 1 run."


def test_a_name_means_its_runs_before_a_check(stored):
    assert rlharness.report("plain").summary.endswith("the mean of 2 runs.")


@pytest.mark.parametrize("name", ["report.html", "report.md", "report.csv"])
def test_a_check_comes_back_in_every_format(stored, tmp_path, name):
    for source in ("nightly", stored["check plain"]):
        result = rlharness.report(source, out=tmp_path / source / name)
        assert len(result.files) == (2 if name == "report.md" else 1)
        for file in result.files:
            original = Path("original") / file.relative_to(tmp_path / source)
            assert file.read_bytes() == original.read_bytes()


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        (("nighty",), {}, "did you mean .?nightly"),
        (("nightly",), {"metric": "loss"}, "leave out --metric"),
        (("plain", "nightly"), {}, "is a check"),
    ],
)
def test_a_wrong_stored_name_is_explained(stored, sources, options, message):
    with pytest.raises(rlharness.UsageError, match=message):
        rlharness.report(*sources, **options)
