"""`rlharness bisect`: once with real checks, and its other endings with a stand-in for them."""

import json

import pytest

import rlharness
from rlharness._cli.main import main
from rlharness_core.checking.model.result import CheckResult, SideInfo
from tests.support import commit, git

SCRIPT = """
import torch
weight = torch.nn.Parameter(torch.ones(2))
optimizer = torch.optim.SGD([weight], lr=0.1)
weight.square().sum().backward()
optimizer.step()
"""


def test_it_names_the_commit_and_leaves_the_working_tree_alone(tmp_path):
    good = commit(tmp_path, {"train.py": SCRIPT})
    guilty = commit(tmp_path, {"train.py": SCRIPT.replace("lr=0.1", "lr=0.2")}, "Tidy up")
    commit(tmp_path, {"README": "text"})
    (tmp_path / "train.py").write_text("work in progress")
    before = git(tmp_path, "status", "--porcelain", "--branch"), git(tmp_path, "reflog")

    result = rlharness.bisect(good=good, command="python train.py", folder=tmp_path)

    assert (result.verdict, result.passed) == ("changed", False)
    assert (result.first_bad.hash, result.first_bad.subject) == (guilty, "Tidy up")
    assert result.check.head.commit == guilty
    assert result.check.first_divergence.signal == "hyperparameter"
    assert [(cause.place, cause.confirmed) for cause in result.check.causes] == [
        ("train.py:4", True)
    ]
    assert before == (git(tmp_path, "status", "--porcelain", "--branch"), git(tmp_path, "reflog"))


@pytest.fixture
def bisect_over(tmp_path, monkeypatch, capfd):
    """Commit one `trainer` file after another, and bisect from the first to the last."""

    def check(experiment, *, base, head, **options):
        old, new = (git(tmp_path, "show", f"{side}:trainer") for side in (base, head))
        if new == "refused":
            raise rlharness.UsageError("unknown key")
        verdict = new if new in ("error", "inconclusive") else "changed"
        verdict = "identical" if old == new else verdict
        sides = SideInfo(base, base), SideInfo(head, head)
        return CheckResult("c", verdict, old == new, "rounding", "why", *sides, command="")

    def run(*versions, words=("--json",)):
        commits = [commit(tmp_path, {"trainer": v}, f"number {i}") for i, v in enumerate(versions)]
        code = main(["bisect", "--good", commits[0], *words, "--", "train"])
        printed = capfd.readouterr().out
        return code, json.loads(printed) if "--json" in words else printed, commits

    monkeypatch.setattr("rlharness._api.bisect.check", check)
    monkeypatch.chdir(tmp_path)
    return run


def test_broken_commits_are_stepped_around(bisect_over):
    code, answer, commits = bisect_over("a", "a", "error", "refused", "a", "b", "inconclusive", "b")
    assert (code, answer["verdict"], answer["first_bad"]["hash"]) == (1, "changed", commits[5])
    assert answer["check"]["base"]["commit"] == commits[4]
    assert "unknown key" in [step["summary"] for step in answer["steps"]]


def test_a_broken_commit_right_before_the_failure_is_a_candidate(bisect_over):
    code, answer, commits = bisect_over("a", "a", "error", "b", "b")
    assert (code, answer["verdict"], answer["first_bad"]) == (3, "inconclusive", None)
    assert [each["hash"] for each in answer["candidates"]] == commits[2:4]


@pytest.mark.parametrize(("last", "code"), [("a", 0), ("error", 2), ("inconclusive", 3)])
def test_without_a_failing_end_nothing_is_blamed(bisect_over, last, code):
    exit_code, answer, _ = bisect_over("a", "b", last)
    assert (exit_code, answer["passed"], answer["first_bad"]) == (code, code == 0, None)
    assert len(answer["steps"]) == 1


def test_the_answer_comes_first(bisect_over):
    _, text, commits = bisect_over("a", "a", "b", words=())
    assert text.startswith(f"CHANGED  the first bad commit is {commits[2][:10]} number 2\n")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"good": "HEAD"}, "the same commit"),
        ({"good": "HEAD", "bad": "HEAD~1"}, "swap --good and --bad"),
        ({"good": "side"}, "does not descend from side"),
        ({"good": "v9"}, "'v9' is not a commit"),
        ({"good": "HEAD~1", "base": "HEAD"}, "give `good` and `bad`"),
        ({"good": "HEAD~1", "command": None}, "give an experiment, or a command"),
    ],
)
def test_a_wrong_range_is_refused(tmp_path, options, message):
    commit(tmp_path, {"a": "1"})
    git(tmp_path, "switch", "-qc", "side")
    commit(tmp_path, {"b": "1"})
    git(tmp_path, "switch", "-q", "main")
    commit(tmp_path, {"c": "1"})
    with pytest.raises(rlharness.UsageError, match=message):
        rlharness.bisect(**{"command": "train", "folder": tmp_path, **options})
