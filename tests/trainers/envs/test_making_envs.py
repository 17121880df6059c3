import random

import gymnasium as gym
import numpy as np
import pytest

from rlharness_trainers.envs.making import EnvConfig, make_env
from rlharness_trainers.envs.observations import flatten_observations, observation_size
from rlharness_trainers.envs.vector import make_envs
from rlharness_trainers.streams import derived_seeds
from tests.trainers.ppo_support import USERS


def test_a_class_gets_its_arguments_time_limit_and_wrappers_in_order():
    wrappers = (
        {"wrapper": "gymnasium.wrappers:ClipReward", "max_reward": 1.5},
        {"wrapper": f"{USERS}:ScaleReward", "factor": 10},
        f"{USERS}:ScaleReward",
    )
    config = EnvConfig(
        env=f"{USERS}:Counter", env_kwargs={"length": 9}, wrappers=wrappers, max_episode_steps=2
    )
    env = make_env(config)
    env.reset()
    assert [env.step(0)[1:4] for _ in range(2)] == [(20, False, False), (30, False, True)]


def test_a_module_may_register_the_id(tmp_path, monkeypatch):
    source = f"import gymnasium\ngymnasium.register('Own-v0', '{USERS}:Counter')\n"
    (tmp_path / "registers_own.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    try:
        assert make_env(EnvConfig(env="registers_own:Own-v0")).spec.id == "Own-v0"
    finally:
        del gym.registry["Own-v0"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": f"{USERS}:Missing"}, "env: cannot import .*Missing"),
        ({"env": "no_such_module:Maze"}, "env: cannot import .*no_such_module"),
        ({"env": "builtins:dict"}, "gave a dict, not a gymnasium.Env"),
        ({"wrappers": ("ScaleReward",)}, "wrappers must be an import path"),
        ({"wrappers": ({"factor": 2},)}, 'wrapper = "module:Class"'),
        ({"wrappers": ("math:pi",)}, "not a class or a function"),
        ({"max_episode_steps": 0}, "max_episode_steps must be at least 1"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        make_env(EnvConfig(**settings))


def test_dict_observations_flatten_in_the_spaces_order():
    space = gym.spaces.Dict({"b": gym.spaces.Discrete(3), "a": gym.spaces.Box(0, 9, (2, 1))})
    rows = flatten_observations(space, [{"b": 2, "a": np.array([[4], [5]])}])
    assert rows.tolist() == [[4, 5, 0, 0, 1]]
    with pytest.raises(ValueError, match="no fixed size"):
        observation_size(gym.spaces.Sequence(space))


def test_neighbouring_seeds_share_no_environment():
    seeds = [one for seed in range(8) for one in derived_seeds(seed, "environments", 16)]
    assert len(set(seeds + derived_seeds(0, "evaluation", 20))) == 8 * 16 + 20


def test_an_environment_on_the_global_streams_gets_its_own_and_leaves_ours():
    np.random.seed(0)
    random.seed(0)
    expected = np.random.RandomState(0).rand(), random.Random(0).random()
    envs = make_envs(EnvConfig(env=f"{USERS}:GlobalNoise"), [5, 6, 5])
    envs.reset(seed=[5, 6, 5])
    seen = set()
    for _ in range(60):
        observations = envs.step(np.ones(3, dtype=int))[0]
        seen.add(observations[0].tobytes())
        assert (observations[0] == observations[2]).all()
        assert (observations[0] != observations[1]).all()
    assert len(seen) == 60
    assert (np.random.rand(), random.random()) == expected
