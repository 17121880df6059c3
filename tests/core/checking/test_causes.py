"""The search for causes in whole checks, and how its answer is worded."""

import sys
import venv
from dataclasses import replace

import pytest

from rlharness_core.changes.edits import Cause
from rlharness_core.checking.explain import causes
from rlharness_core.checking.explain.cause_text import annotations
from rlharness_core.checking.explain.text import check_json, check_text
from rlharness_core.checking.model.result import CheckResult, SideInfo
from tests.core.checking.toy import QUICK_START, Repository
from tests.support import PYTHON

TRAIN = """\
import json, sys, tomllib

import quick_start
import torch

out, scale = sys.argv[1], float(sys.argv[2])
with open("config.toml", "rb") as file:
    config = tomllib.load(file)
torch.manual_seed(0)
net = torch.nn.Linear(3, 1)
optimizer = torch.optim.SGD(net.parameters(), config["lr"])
if sys.argv[3:]:
    net.load_state_dict(torch.load(f"{out}/net.pt"))
for step in range(8):
    inputs = torch.randn(8, 3) * scale
    targets = inputs.sum(1) + 1
    if step > 4:
        targets = targets * 2
    errors = net(inputs)[:, 0] - targets
    loss = (errors**2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    with open(f"{out}/log.jsonl", "a") as log:
        print(json.dumps({"step": step, "loss": loss.item()}), file=log)
torch.save(net.state_dict(), f"{out}/net.pt")
"""
COMMAND = [PYTHON, "train.py", "{out}", "{scale}"]
HARMLESS = ("optimizer.zero_grad()", "net.zero_grad()")
ROUNDING = ("(errors**2).mean()", "(errors * (errors / 3)).sum() * 3 / 8")
BUG = ("inputs.sum(1) + 1", "inputs.sum(1) - 1")


@pytest.fixture
def project(tmp_path):
    files = {"train.py": TRAIN, "quick_start.py": QUICK_START, "config.toml": "a = 1\nlr = 0.1\n"}
    return Repository(tmp_path / "project", files)


def checked(project, *edits, **options):
    for edit in edits:
        project.edit(*edit, "train.py")
    options = {"cause_seconds": 600, "settings": {"scale": 1}, **options}
    result = project.check(command=COMMAND, **options)
    assert result.verdict == "changed", (result.summary, result.output)
    return result


def named(result):
    return [(cause.place, cause.confirmed) for cause in result.causes]


def test_a_bug_beside_rounding_is_named_and_only_the_base_is_cached(project, monkeypatch):
    monkeypatch.setattr("rlharness_core.checking.explain.trials._SECONDS_WORTH_CUTTING", 0)
    result = checked(project, BUG, ROUNDING, HARMLESS)
    assert (
        "  cause (confirmed by undoing it): train.py:16\n"
        "    - targets = inputs.sum(1) + 1\n"
        "    + targets = inputs.sum(1) - 1\n"
        "  with that line undone, the rest of the change is the same but for rounding "
        "in that run\n"
    ) in check_text(result)
    (cause,) = check_json(result)["causes"]
    assert cause.items() >= {"file": "train.py", "lines": [16], "confirmed": True}.items()
    assert len(list((project.folder / ".rlharness" / "cache").iterdir())) == 1


def test_the_only_edit_is_the_cause_with_no_search(project, capsys):
    result = checked(project, BUG, ("import json", "# A comment.\nimport json"))
    assert "  cause (the only edit): train.py:17\n" in check_text(result)
    assert named(result) == [("train.py:17", True)]
    assert "looking for the cause" not in capsys.readouterr().err


def test_a_difference_near_the_tolerance_is_not_laid_to_rounding(project):
    result = checked(project, ROUNDING, ("loss.backward()", "(loss * 1.0005).backward()"))
    assert result.first_divergence.size < 1e-3
    assert named(result) == [("train.py:22", True)]


@pytest.mark.parametrize(
    ("second", "line"), [(("targets * 2", "targets * 3"), 18), (("errors**2", "errors**4"), 20)]
)
def test_two_bugs_are_both_named_whether_they_show_at_once_or_in_turn(project, second, line):
    result = checked(project, BUG, second, HARMLESS)
    assert sorted(named(result)) == [("train.py:16", True), (f"train.py:{line}", True)]
    assert result.verdict_without_causes == "identical"


@pytest.mark.parametrize(
    ("bug", "line", "options"),
    [
        (("loss.item()", "errors.mean().item()"), 25, {}),
        (("save(net.state_dict(),", "save(torch.nn.Linear(3, 1).state_dict(),"), 26, {}),
        (("net.load_state_dict(", "dict("), 13, {"then": [*COMMAND, "resume"]}),
    ],
    ids=["metric", "saved", "resume"],
)
def test_a_difference_outside_of_plain_training_has_a_cause(project, bug, line, options):
    assert named(checked(project, bug, HARMLESS, **options)) == [(f"train.py:{line}", True)]


def test_a_difference_in_an_evaluation_has_a_cause(toy):
    evaluation = """\
    other = gym.make(env_id)
    other.reset(seed=1)
    for _ in range(5):
        other.step(0)
    return agent
"""
    toy.edit("    return agent\n", evaluation).commit().edit("step(0)", "step(1)")
    result = toy.edit("float(reward)", "reward + 0.0").check(updates=2, cause_seconds=600)
    assert result.differences == ("evaluation",)
    assert named(result) == [(f"toy/learning.py:{toy.line('step(1)')}", True)]


def test_a_setting_of_an_experiment_is_a_cause(toy):
    result = toy.check(
        experiment="pg-cartpole",
        settings={"total_env_steps": 1024},
        head_settings={"gamma": 0.5},
        cause_seconds=600,
    )
    (cause,) = result.causes
    assert (cause.kind, cause.text.endswith("+ gamma=0.5"), cause.confirmed) == (
        "setting",
        True,
        True,
    )


def test_a_bug_beside_allowed_draws_is_named_alone(project):
    first, second = "a = torch.rand(8)\n", "b = torch.randn(8)\n"
    project.edit("for step", f"{first}{second}for step", "train.py")
    project.edit("] - targets", "] - targets + a + b", "train.py").commit()
    result = checked(project, BUG, (first + second, second + first), allow=["draws"])
    assert (named(result), result.verdict_without_causes) == ([("train.py:18", True)], "rounding")


def test_a_bug_inside_a_rewrite_is_narrowed_to_its_line(project):
    old = "targets = inputs.sum(1) + 1"
    new = "a = inputs\n    b = a\n    c = b\n    targets = c.sum(1) + 2"
    result = checked(project, (old, new))
    assert (named(result), result.verdict_without_causes) == ([("train.py:19", True)], "identical")


def test_a_line_of_a_config_file_is_a_cause(project):
    project.edit("a = 1\nlr = 0.1", "a = 2\nlr = 0.2", "config.toml")
    assert checked(project).causes == (
        Cause("config.toml", (2,), "- lr = 0.1\n+ lr = 0.2", confirmed=True, kind="file"),
    )


def test_a_setting_is_a_cause(project):
    result = checked(project, head_settings={"scale": 2})
    assert result.causes == (Cause(None, (), "- scale=1\n+ scale=2", True, "setting"),)


def test_a_package_is_a_cause(project, tmp_path):
    pythons = {}
    for side, version in (("base", 1), ("head", 2)):
        environment = tmp_path / f"{side}-environment"
        venv.create(environment, symlinks=True)
        (site,) = environment.glob("lib/*/site-packages")
        (site / "ours.pth").write_text("\n".join(filter(None, sys.path)))
        (site / "offsets").mkdir()
        (site / "offsets" / "__init__.py").write_text(f"OFFSET = {version}")
        (info := site / f"offsets-{version}.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: offsets\nVersion: {version}.0\n")
        pythons[f"{side}_python"] = environment / "bin" / "python"
    project.edit("+ 1", "+ __import__('offsets').OFFSET", "train.py").commit()
    result = checked(project, **pythons)
    assert result.causes == (Cause(None, (), "- offsets 1.0\n+ offsets 2.0", True, "packages"),)


def test_without_time_the_ranked_edits_are_unconfirmed_and_with_none_there_is_no_search(project):
    result = checked(project, BUG, HARMLESS, cause_seconds=1e-9)
    assert named(result) == [("train.py:16", False), ("train.py:21", False)]
    assert "possible causes (unconfirmed)" in check_text(result)
    assert "--cause-seconds" in check_text(result)
    assert "changed lines that ran before it" in check_text(checked(project, cause_seconds=0))


def test_a_search_that_fails_leaves_the_verdict(project, monkeypatch):
    monkeypatch.setattr(causes, "setting_edits", lambda *arguments: 1 / 0)
    result = checked(project, BUG)
    assert (result.causes, "ZeroDivisionError" in result.cause_search_limit) == ((), True)


def test_an_annotation_keeps_the_users_text_from_being_a_command():
    cause = Cause("a,b:c%.py", (3, 4), "+ x % 2\r\n::stop-commands::x", confirmed=True)
    side = SideInfo("HEAD")
    result = CheckResult("n\n::", "changed", False, "rounding", "it differs", side, side, "")
    assert list(annotations(replace(result, causes=(cause,)))) == [
        "::error file=a%2Cb%3Ac%25.py,line=3,endLine=4,"
        "title=rlharness n %3A%3A%3A cause of a change (confirmed by undoing it)"
        "::it differs%0Aa,b:c%25.py:3-4%0A+ x %25 2%0A::stop-commands::x"
    ]
    (guess,) = annotations(replace(result, causes=(replace(cause, confirmed=False),) * 2))
    assert guess.startswith("::warning ")
