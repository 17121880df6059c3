import json
import pickle
import sys

import psutil
import pytest

from rlharness_core.running.commands import CommandError, fill, run_command
from rlharness_core.sources.bundle import CodeBundle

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


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_script(script, *words, seed=3, **options):
        (tmp_path / "train.py").write_text(script)
        code = CodeBundle.of(tmp_path, ["."])
        return run_command([sys.executable, "train.py", *words], code, seed, **options)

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
        history = run(script, "{out}/log.csv", "{seed}", "{top}", seed=seed, values={"top": 9})
        assert history.curves["episode_return"].values.tolist() == [seed, 9]
        assert (history.status, history.seed, history.config["top"]) == ("finished", seed, 9)
    assert not (tmp_path / "checkpoint").exists()


def test_without_a_bundle_it_runs_where_the_user_stands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write = "import json, sys; json.dump(sys.argv[1:], open('seen', 'w'))"
    assert not run_command([sys.executable, "-c", write, "{seed}"], None, 5).curves
    assert json.loads((tmp_path / "seen").read_text()) == ["5"]


def test_the_probe_sees_raw_returns_and_a_nan_policy_is_divergence(run):
    history = run(GYM_SCRIPT, "{seed}")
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
    with pytest.raises(CommandError) as caught:
        run(script)
    assert words in str(pickle.loads(pickle.dumps(caught.value)))


def test_a_hang_is_ended(run):
    before = set(psutil.Process().children(recursive=True))
    with pytest.raises(CommandError, match="hung"):
        run("import time; time.sleep(600)", timeout_seconds=0.5)
    assert set(psutil.Process().children(recursive=True)) <= before


def test_a_program_that_is_not_there():
    with pytest.raises(CommandError, match="could not start"):
        run_command(["no-such-trainer"], None, 0)
