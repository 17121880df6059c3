"""Our own trainers, audited as experiments."""

import rlharness

CREDIT = ("time-limit", "termination", "boundary")
NETWORK = """
from torch import nn

def network(space, outputs):
    return nn.Sequential(nn.Linear(space.shape[0], 16), nn.Tanh(), nn.Linear(16, outputs))
"""


def held(result):
    assert result.verdict == "sound", result
    return {each.name for each in result.properties if each.status == "holds"}


def test_ppo(tmp_path):
    """With torch modules and Gymnasium's environments, since the NumPy paths cannot be watched."""
    (tmp_path / "mine.py").write_text(NETWORK)
    (tmp_path / "ppo.toml").write_text(
        'trainer = "ppo"\nenv = "CartPole-v1"\ntotal_env_steps = 512\nbatched_env = false\n'
        "num_envs = 4\nrollout_steps = 64\nminibatch_size = 128\nactor_epochs = 1\n"
        "gamma = 0.9\ngae_lambda = 0.5\nnormalize_observations = true\nnormalize_rewards = true\n"
        'actor = "mine:network"\ncritic = "mine:network"\n'
    )
    result = rlharness.audit(tmp_path / "ppo.toml", folder=tmp_path)
    assert held(result) == {*CREDIT, "on-policy", "seeding", "optimizer"}, result.properties
    assert round(result.reach.factor, 3) == 0.45


def test_policy_gradient(tmp_path):
    result = rlharness.audit("pg-cartpole", folder=tmp_path, settings={"total_env_steps": 400})
    assert held(result) == {*CREDIT, "seeding", "optimizer"}, result.properties
