"""Checks of a plugged-in trainer, named checks, and the command line."""

import json
import sys

import pytest

import rlharness
from rlharness._cli.main import main
from rlharness_core.checking.model.options import build_request, command_line
from rlharness_core.tracking.store import open_store
from tests.core.checking.toy import FILES, QUICK_START, Repository, codes, place

TRAINER = """\
import dataclasses, time
import quick_start, torch

class Fit:
    @dataclasses.dataclass(frozen=True)
    class Config:
        env: str = "CartPole-v1"
        total_env_steps: int = 1000
        rate: float = 0.01

    def __init__(self, config, seed):
        torch.manual_seed(seed)
        self.config, self.env_steps = config, 0
        self.model = torch.nn.Linear(4, 1)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=config.rate)

    def update(self):
        self.env_steps += 1
        late = self.env_steps > 0.9 * self.config.total_env_steps
        loss = (self.model(torch.randn(8, 4)) - 1).square().mean() * (0.5 if late else 1)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"loss": loss.item(), "seconds": time.time()}
"""
PROJECT = {
    "src/fit.py": TRAINER,
    "src/quick_start.py": QUICK_START,
    "fit.toml": 'trainer = "fit:Fit"\ntotal_env_steps = 20\n',
}


@pytest.fixture
def project(tmp_path):
    return Repository(tmp_path / "project", PROJECT)


def test_a_bug_late_in_the_schedule_is_reached_by_shrinking(project):
    project.edit("0.5 if late", "0.1 if late", "src/fit.py")
    options = {"settings": {"total_env_steps": 10**9}, "optimizer_steps": 30}
    assert place(project.check(experiment="fit.toml", **options)) == ("changed", "gradient", 28)


def test_a_renamed_key_lines_up_and_a_new_metric_is_a_warning(project):
    project.edit("rate", "step_size", "src/fit.py").edit(
        '{"loss"', '{"one": 1, "loss"', "src/fit.py"
    )
    result = project.check(experiment="fit.toml", settings={"rate": 0.1})
    assert (result.verdict, "--head-set" in result.advice) == ("error", True)
    settings = {"base_settings": {"rate": 0.1}, "head_settings": {"step_size": 0.1}}
    result = project.check(experiment="fit.toml", **settings)
    assert result.verdict == "identical"
    assert {"metric_added", "no_environment"} <= codes(result)


def test_a_logged_metric_that_is_not_the_one_trained_on_is_changed(project):
    project.edit("loss.item()", "loss.item() * 2", "src/fit.py")
    assert place(project.check(experiment="fit.toml")) == ("changed", "metric", 1)


def test_bare_check_runs_the_named_checks_and_records_them(tmp_path, monkeypatch, capsys):
    checks = f"""\
[tool.rlharness.checks.discrete]
command = [{json.dumps(sys.executable)}, "train.py", "CartPole-v1", "{{seed}}", "1"]
require-exercised = false

[tool.rlharness.checks.continuous]
command = [{json.dumps(sys.executable)}, "train.py", "{{task}}", "{{seed}}", "1"]
set = {{ task = "Pendulum-v1" }}
seeds = "3"
"""
    project = Repository(tmp_path, {**FILES, "pyproject.toml": checks})
    project.edit("[..., 0], 1.0)", "[..., 0], 2.0)")
    monkeypatch.chdir(tmp_path / "toy")
    assert main(["check", "--json", "--report", str(tmp_path / "pr.md")]) == 1
    answer = json.loads(capsys.readouterr().out)
    assert (answer["verdict"], answer["passed"]) == ("changed", False)
    assert answer["first_divergence"].items() >= {"signal": "action", "index": 1, "seed": 3}.items()
    discrete, continuous = answer["checks"]
    assert (discrete["verdict"], discrete["unexercised"]) == ("identical", [])
    assert "changed" in (tmp_path / "pr-continuous.md").read_text().lower()
    store = open_store()
    files = store.read_files(store.find_record(continuous["run_id"]))
    assert json.loads(files["check.json"])["verdict"] == "changed"
    with open(answer["report"], "rb") as report:  # noqa: PTH123
        assert files["report.html"] == report.read()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give an experiment, or a command"),
        ({"command": "python x.py", "base": "nope"}, "'nope' is not a commit"),
        ({"command": "python x.py", "base": "HEAD", "head": ""}, "'' is not a commit"),
        ({"command": "python x.py", "seeds": "0-3"}, "no {seed}"),
        ({"command": "python x.py", "settings": {"lr": 1}}, "does not use lr"),
        ({"command": "python x.py", "optimizer_steps": 0}, "--optimizer-steps must be more than 0"),
        ({"command": "python x.py", "requires": "identical"}, "did you mean"),
        ({"command": "python x.py", "require": "same"}, "require"),
        ({"command": "python x.py", "base_python": "/no/python"}, "not a Python interpreter"),
        ({"command": "python x.py", "source_roots": ["lib"]}, "folder of neither"),
    ],
)
def test_bad_options_are_refused_before_anything_is_stored(project, options, message):
    with pytest.raises(rlharness.UsageError, match=message):
        rlharness.check(folder=project.folder, **options)
    assert not (project.folder / ".rlharness").exists()


def test_the_command_that_repeats_a_check():
    options = {"command": ["python", "a b.py"], "seeds": [1], "cache": False, "timeout_seconds": 5}
    assert command_line(build_request(None, options)) == (
        "rlharness check --seeds 1 --timeout 5.0 --no-cache -- python 'a b.py'"
    )
