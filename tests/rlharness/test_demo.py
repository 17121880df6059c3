"""The demo, in full, on a machine whose git and tracking settings would get in its way."""

import os
from pathlib import Path

import pytest

import rlharness
from tests.support import cli_json, git


def test_the_demo(tmp_path):
    (tmp_path / "ignore").write_text("*.py\n")
    (tmp_path / "gitconfig").write_text(
        f"[commit]\ngpgsign = true\n[core]\nexcludesFile = {tmp_path / 'ignore'}\n"
    )
    team_store = tmp_path / "team.db"
    env = {
        **os.environ,
        "GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig"),
        "MLFLOW_TRACKING_URI": f"sqlite:///{team_store}",
    }

    code, answer = cli_json(tmp_path, "demo", "--out", ".", env=env)

    assert (code, answer["passed"]) == (0, True), answer
    folder, (refactor, bug) = Path(answer["folder"]), answer["checks"]
    assert set(tmp_path.iterdir()) == {tmp_path / "ignore", tmp_path / "gitconfig", folder}
    assert "+        advantages = " in git(folder, "show", "HEAD~1")
    assert (refactor["verdict"], refactor["unexercised"]) == ("identical", [])
    assert (bug["verdict"], bug["warnings"]) == ("changed", [])
    # The bug is silent until an episode first reaches the time limit.
    assert bug["first_divergence"]["signal"] == "gradient" and bug["first_divergence"]["index"] > 1
    lines = (folder / "train.py").read_text().splitlines()
    (named,) = bug["first_divergence"]["changed_lines"]
    assert any("0.0 if done" in lines[number - 1] for number in named["lines"])
    assert bug["causes"][0]["confirmed"] and "0.0 if done" in bug["causes"][0]["text"]
    violated = [p["name"] for p in answer["audit"]["properties"] if p["status"] == "violated"]
    assert violated == ["time-limit"]
    assert [run["eval_return"] > 200 for run in answer["runs"]] == [True] * 4
    for report in (refactor["report"], bug["report"], answer["report"]):
        assert "<html" in Path(report).read_text("utf-8")


def test_a_file_is_no_place_for_it(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(rlharness.UsageError, match="is a file"):
        rlharness.demo(out=tmp_path / "notes")
