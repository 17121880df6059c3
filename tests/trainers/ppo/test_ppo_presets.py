import numpy as np
import pytest

from rlharness_core.experiments.configs import build_config
from rlharness_core.experiments.loading import load_experiment
from rlharness_trainers.ppo import PPO
from tests.trainers.ppo_support import finish


def preset(name):
    return build_config(PPO, load_experiment(name).settings)[0]


def test_pendulum_is_solved_within_its_budget():
    config = preset("ppo-pendulum")
    group = PPO.group(config, range(4))
    finish(group, config)
    assert group.env_steps <= 100_000
    assert np.mean(group.evaluate(100)) >= -200


@pytest.mark.parametrize("name", ["ppo-benchmark", "ppo-acrobot", "ppo-lunarlander", "ppo-hopper"])
def test_the_other_presets_train(name):
    config = preset(name)
    metrics = PPO(config, 0).update()
    assert metrics["actor_gradient_steps"] * config.updates == config.plan()["actor_gradient_steps"]
    assert np.isfinite(list(metrics.values())).all()
