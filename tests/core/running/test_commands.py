import json
import sys

import pytest

from rlharness_core.execution.command import fill
from rlharness_core.experiments.command import Command
from rlharness_core.records.errors import UsageError
from rlharness_core.running.runner import Runner
from rlharness_core.sources.code import Code
from tests.toy_project import has_ended

# Episodes of 4 steps that pay the seed each step, hidden by a wrapper, then an evaluation.
GYM_SCRIPT = """
import sys, gymnasium as gym, torch
class Env(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(1)
    def reset(self, *, seed=None, options=None):
        return 0, {}
    def step(self, action):
        return 0, float(sys.argv[1]), False, False, {}
env = gym.wrappers.ClipReward(gym.wrappers.TimeLimit(Env(), 4), -1, 1)
optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
for episode in range(3):
    env.reset()
    while not env.step(0)[3]:
        pass
    optimizer.step()
torch.distributions.Categorical(logits=torch.full((5, 2), float("nan")))
"""


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    with Runner(None, jobs=1, start=tmp_path_factory.mktemp("project")) as runner:
        yield runner


@pytest.fixture
def run(runner, tmp_path):
    def run_script(script, *words, seed=3, **options):
        (tmp_path / "train.py").write_text(script)
        command = Command("test", (sys.executable, "train.py", *words), seeds=(seed,), **options)
        return runner.submit(command, code=Code(tmp_path, (".",))).result()[0]

    return run_script


def test_placeholders_stay_text():
    argv = ["--x={x}", '{"json": {seed}}', "{other}"]
    filled = fill(argv, {"x": "a b; $(c) {seed}", "seed": 7})
    assert filled == ["--x=a b; $(c) {seed}", '{"json": 7}', "{other}"]


def test_a_log_under_out_and_a_clean_copy_for_each_run(run, tmp_path):
    script = (
        "import os, sys\n"
        "assert not os.path.exists('checkpoint')\n"
        "open('checkpoint', 'w')\n"
        "open(sys.argv[1], 'w').write(f'step,reward\\n1,{sys.argv[2]}\\n2,{sys.argv[3]}\\n')\n"
    )
    for seed in (3, 4):
        words = ("{out}/log.csv", "{seed}", "{top}")
        history = run(script, *words, seed=seed, settings={"top": 9}).history
        assert history.curves["episode_return"].values.tolist() == [seed, 9]
        assert (history.status, history.seed, history.config["top"]) == ("finished", seed, 9)
    assert not (tmp_path / "checkpoint").exists()


def test_without_a_bundle_it_runs_where_the_user_stands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write = "import json, sys; json.dump(sys.argv[1:], open('seen', 'w'))"
    with Runner(None) as runner:
        future = runner.submit(Command("test", (sys.executable, "-c", write, "{seed}"), seeds=(5,)))
    assert not future.result()[0].history.curves
    assert json.loads((tmp_path / "seen").read_text()) == ["5"]


def test_the_probe_sees_raw_returns_and_a_nan_policy_is_divergence(run):
    history = run(GYM_SCRIPT, "{seed}").history
    curve = history.curves["episode_return"]
    assert (curve.env_steps.tolist(), curve.values.tolist()) == ([4, 8, 12], [12, 12, 12])
    assert history.curves["optimizer_steps"].values.tolist() == [3]
    assert history.status == "diverged"


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("raise KeyError('oops')", "crashed with exit code 1: KeyError: 'oops'"),
        ("raise ValueError('nan before any training')", "crashed with exit code 1"),
        ("import os; os.abort()", "crashed with signal 6"),
    ],
)
def test_a_crash_keeps_its_output(run, script, words):
    result = run(script)
    assert result.status == "failed"
    assert words in result.error


def test_a_hang_is_ended(run, tmp_path):
    pid_file = tmp_path / "pid"
    script = (
        f"import os, time; open({str(pid_file)!r}, 'w').write(str(os.getpid())); time.sleep(600)"
    )
    assert "hung" in run(script, timeout_seconds=3).error
    assert has_ended(int(pid_file.read_text()))


def test_a_program_that_is_not_there(runner):
    with pytest.raises(UsageError, match="cannot find the program"):
        runner.submit(Command("test", ("no-such-trainer",))).result()
