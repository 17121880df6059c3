"""The quick part of the corpus, and the benchmark's own bookkeeping."""

import ast
from dataclasses import replace
from typing import get_args

import pytest

from benchmarks.corpus import table
from benchmarks.corpus.__main__ import PAGE, main
from benchmarks.corpus.cases import Edit, Effect, Kind, load_cases
from benchmarks.corpus.checks import check_case, grade, load_answer, meets_target, save_answer
from benchmarks.corpus.repositories import StaleCaseError, edited, repository_for
from tests.support import git

CASES = {case.name: case for case in load_cases()}
PASSED = {"verdict": "identical", "passed": True}
CHANGED = {"verdict": "changed", "passed": False}
UNREPEATABLE = CHANGED | {"warnings": [{"code": "head_not_repeatable"}]}
ERROR = {"verdict": "error", "passed": False}
INCONCLUSIVE = {"verdict": "inconclusive", "passed": False}


@pytest.fixture(scope="module")
def repositories(tmp_path_factory):
    return tmp_path_factory.mktemp("corpus")


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.quick])
def test_quick_case(repositories, name):
    case = CASES[name]
    answer = check_case(case, repositories)
    verdicts = {"moves": "changed", "never runs": "changed", "rounding": "rounding"}
    assert answer["verdict"] == verdicts.get(case.effect, "identical"), answer
    assert table.is_right(case, answer), answer


def test_every_edit_fits_today_s_source_and_leaves_valid_python(repositories):
    for case in CASES.values():
        assert case.kind in get_args(Kind)
        assert case.effect in get_args(Effect)
        repository = repository_for(case.subject, repositories)
        with edited(case, repository):
            for file in {edit.file for edit in case.edits}:
                ast.parse((repository / case.subject.package / file).read_text("utf-8"))
    assert {git(folder, "status", "--porcelain") for folder in repositories.iterdir()} == {""}


@pytest.mark.parametrize("fragment", ["no such text", "advantages"])
def test_an_edit_that_fits_nowhere_or_twice_is_refused(repositories, fragment):
    case = replace(CASES["ppo-rename"], edits=(Edit("ppo/advantages.py", fragment, ""),))
    repository = repository_for(case.subject, repositories)
    with pytest.raises(StaleCaseError, match="update the case"), edited(case, repository):
        pass


def unexercised(*files):
    return PASSED | {"unexercised": [{"file": file, "lines": [1]} for file in files]}


@pytest.mark.parametrize(
    ("name", "answer", "expected", "is_on_target"),
    [
        ("sb3-sac-tau", CHANGED, "caught", True),
        ("sb3-sac-tau", PASSED, "missed", False),
        ("sb3-sac-tau", UNREPEATABLE, "missed", False),
        ("sb3-dqn-unseeded-actions", UNREPEATABLE, "caught", True),
        ("sb3-sac-tau", ERROR, "missed", False),
        ("sb3-sac-tau", INCONCLUSIVE, "missed", False),
        ("sb3-sac-noise-reset", unexercised("stable_baselines3/sac/sac.py"), "listed", True),
        ("sb3-sac-noise-reset", unexercised("other.py"), "missed", False),
        ("sb3-sac-noise-reset", PASSED, "missed", False),
        ("ppo-advantage-epsilon", PASSED, "missed", True),
        ("ppo-advantage-epsilon", ERROR, "missed", False),
        ("sb3-sac-lerp", PASSED, "passed", True),
        ("sb3-sac-lerp", INCONCLUSIVE, "failed", False),
    ],
)
def test_grades(name, answer, expected, is_on_target):
    assert grade(CASES[name], answer) == expected
    assert meets_target(CASES[name], answer) == is_on_target


def test_kept_answers_are_not_run_again_and_a_miss_stays_in_the_table(tmp_path, capsys):
    save_answer(CASES["sb3-sac-tau"], PASSED, tmp_path)
    save_answer(CASES["sb3-sac-entropy-sign"], CHANGED, tmp_path)
    assert main(["sb3-sac-ent*", "--results", str(tmp_path)]) == 0
    assert main(["sb3-sac-ent*", "sb3-sac-tau", "--results", str(tmp_path)]) == 1
    assert "0 cases to run, 2 answers kept" in capsys.readouterr().out
    scores, misses, *_ = (tmp_path / "table.md").read_text("utf-8").split("###")
    moving = sum(case.effect == "moves" for case in CASES.values())
    assert f"| Bugs that move the run | `changed` | 1 of {moving} |" in scores
    assert f"{len(CASES) - 2} of {len(CASES)} cases have not run" in scores
    assert "`sb3-sac-tau`" in misses
    assert "entropy" not in misses


def test_an_answer_is_dropped_when_its_edit_changes(tmp_path):
    case = CASES["sb3-sac-tau"]
    save_answer(case, CHANGED, tmp_path)
    assert load_answer(case, tmp_path)["verdict"] == "changed"
    assert load_answer(replace(case, edits=()), tmp_path) is None


def test_the_table_replaces_only_its_own_part_of_the_page():
    page = PAGE.read_text("utf-8")
    written = table.with_results(table.with_results(page, "first table\n"), "second table\n")
    assert "first table" not in written
    assert "second table" in written
    assert written.startswith(page.split(table.START)[0])
    assert written.endswith(page.split(table.END)[1])
