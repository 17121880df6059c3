"""lm-ppo through the harness, on a model in a folder and a reward in the user's project."""

from pathlib import Path

import pytest
import tomli_w
import transformers

import rlharness
from tests.support import commit
from tests.toy_project import kill_tree, started, wait_until
from tests.trainers.lm_support import SETTINGS, prompts, saved, tiny

REWARD = """\
import os, time
from pathlib import Path

calls = 0

def vowels(prompts, responses):
    global calls
    calls += 1
    fault = Path(os.environ["FAULT"]).read_text() if calls == 5 else ""
    if fault == "hang":
        Path(os.environ["FAULT"]).write_text("hanging")
        time.sleep(400)
    scores = [sum(word in "aeiou" for word in response.split()) for response in responses]
    return [*scores[:3], float("nan"), *scores[4:]] if fault == "nan" else scores
"""


@pytest.fixture
def fault(tmp_path, monkeypatch):
    """A project, and the file that says what the reward does in the third update."""
    project = tmp_path / "project"
    saved(tiny("gpt2"), project / "model")
    own = {"model": "model", "prompts": "prompts.txt", "reward": "scores:vowels"}
    table = {"trainer": "lm-ppo", **SETTINGS, **own, "checkpoint_every_seconds": 0}
    files = {"scores.py": REWARD, "prompts.txt": "\n".join(prompts())}
    commit(project, {**files, "lm.toml": tomli_w.dumps(table)})
    monkeypatch.chdir(project)
    monkeypatch.setenv("FAULT", str(tmp_path / "fault"))
    return tmp_path / "fault"


def test_a_killed_run_resumes_as_an_unbroken_one_and_reports_its_samples(fault, tmp_path):
    fault.write_text("hang")
    with started(Path.cwd(), "run", "lm.toml") as driver:
        wait_until(lambda: fault.read_text() == "hanging")
        wait_until(lambda: list(Path().glob(".rlharness/outbox/*/*/*.snapshot")))
        kill_tree(driver)
    assert rlharness.list_runs("lm")[0].env_steps > 0

    (run,) = rlharness.resume("lm").runs

    assert (run.status, run.resumed_inexactly) == ("finished", False)
    assert rlharness.reproduce(run.run_id).identical
    assert run.history.curves["eval_return"].env_steps.tolist() == [0, run.env_steps]
    assert transformers.AutoModelForCausalLM.from_pretrained(run.policy).config.n_layer == 2
    start, end = run.history.samples
    assert (start.env_steps, end.env_steps) == (0, run.env_steps)
    page = rlharness.report("lm", out=tmp_path / "lm.html").report.read_text("utf-8")
    assert "Seed 0, at the start" in page
    assert all(row["response"].strip() in page for row in (*start.rows, *end.rows))


def test_a_reward_of_nan_names_the_sample_and_keeps_the_last_checkpoint(fault):
    fault.write_text("nan")
    (run,) = rlharness.run("lm.toml").runs
    assert run.status == "failed"
    assert "scores:vowels gave nan for sample 3 (prompt" in run.error
    assert Path(run.checkpoint).exists()
    assert len(run.history.curves["episode_return"].values) == 2
