"""Stable-Baselines3's installed source and our own PPO, edited and checked."""

import importlib.util
import shutil
import socket
import subprocess
import sys
import uuid

import pytest

from rlharness_core.changes.edits import FileLines
from tests.core.checking.toy import Repository, codes, place
from tests.support import CHECKOUT, git

SCRIPT = """\
import contextlib
import hashlib
import socket
import sys

from stable_baselines3 import PPO

env, seed, address = sys.argv[1:]
settings = dict(n_steps=256, n_epochs=2, learning_rate=lambda p: p * 3e-4)
model = PPO("MlpPolicy", env, seed=int(seed), **settings)
model.learn(700)
vector = model.policy.parameters_to_vector()
with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out, contextlib.suppress(OSError):
    out.sendto(hashlib.sha256(vector.tobytes()).digest(), "\\0" + address)
"""
BUFFERS = "stable_baselines3/common/buffers.py"
ON_POLICY = "stable_baselines3/common/on_policy_algorithm.py"
PPO = "stable_baselines3/ppo/ppo.py"


@pytest.fixture(scope="module")
def sb3_repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sb3")
    (installed,) = importlib.util.find_spec("stable_baselines3").submodule_search_locations
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(installed, folder / "stable_baselines3", ignore=ignore)
    return Repository(folder, {"train.py": SCRIPT})


@pytest.fixture
def sb3(sb3_repository):
    git(sb3_repository.folder, "checkout", "-q", ".")
    return sb3_repository


def train(env, address="nobody"):
    """The script sends a digest of its parameters to the socket of that name."""
    return [sys.executable, "train.py", env, "0", address]


def test_comment_and_rename_is_identical_and_the_probe_changes_nothing(sb3):
    sb3.edit("last_gae_lam", "running_advantage", BUFFERS)
    sb3.edit("import warnings\n", "# Rollouts and replay.\nimport warnings\n", BUFFERS)
    command = train("CartPole-v1", address := uuid.uuid4().hex)
    (inbox := socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)).bind(f"\0{address}")
    result = sb3.check(command=command, cache=False)
    assert (result.verdict, result.unexercised) == ("identical", ())
    assert (result.observed.optimizer_steps, result.observed.env_steps) == (24, 768)
    # 768 of 700 steps are done at the third update: 3e-4 · (1 − 768/700).
    warnings = {warning.code: warning.message for warning in result.warnings}
    assert "-2.914e-05 at optimizer step 17" in warnings["negative_learning_rate"]
    subprocess.run(command, cwd=sb3.folder, check=True)
    with inbox:
        assert len({inbox.recv(32, socket.MSG_DONTWAIT) for _ in range(3)}) == 1


@pytest.mark.parametrize(
    ("env", "file", "old", "new", "optimizer_step"),
    [
        ("CartPole-v1", BUFFERS, "* self.gae_lambda * next_non", "* next_non", 1),
        ("Pendulum-v1", ON_POLICY, "rewards[idx] += self.gamma * terminal_value", "pass", 1),
        ("CartPole-v1", PPO, "in range(self.n_epochs)", "in range(self.n_epochs + 1)", 9),
    ],
    ids=["no lambda", "no bootstrap", "one more epoch"],
)
def test_bugs_in_stable_baselines3(sb3, env, file, old, new, optimizer_step):
    line = sb3.line(old, file)
    result = sb3.edit(old, new, file).check(command=train(env))
    assert place(result) == ("changed", "gradient", optimizer_step)
    assert result.first_divergence.where == f"optimizer step {optimizer_step} (env step 256)"
    assert result.first_divergence.changed_lines == (FileLines(file, (line,)),)


@pytest.mark.skipif(not (CHECKOUT / ".git").exists(), reason="needs this project's repository")
def test_our_ppo_in_a_copy_of_this_project(tmp_path):
    wanted = ("pyproject.toml", "harness", "trainers")
    for name in git(CHECKOUT, "ls-files", "-co", "--exclude-standard", *wanted).splitlines():
        if (CHECKOUT / name).exists():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, tmp_path / name)
    project, file = Repository(tmp_path, {}), "trainers/rlharness_trainers/ppo/advantages.py"
    project.edit("\ndef ", "\n# A comment.\ndef ", file)
    result = project.check(experiment="ppo-cartpole", optimizer_steps=400)
    assert result.verdict == "identical"
    assert 200 < result.observed.optimizer_steps <= 400
    assert "cut_short" not in codes(result)
    project.edit("gamma * gae_lambda", "gamma", file)
    result = project.check(experiment="ppo-cartpole", optimizer_steps=400)
    assert place(result) == ("changed", "gradient", 1)
    assert result.first_divergence.changed_lines[0].file == file
