"""The trainer on real environments, online, and what it refuses in either mode."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from rlharness_trainers.pg import PG, PGConfig
from rlharness_trainers.pg.samplers import CategoricalSampler
from tests.support import CHECKOUT


def train(trainer, updates):
    return [trainer.update() for _ in range(updates)]


def same_parameters(one, other):
    one, other = one.state_dict()["parameters"], other.state_dict()["parameters"]
    return all(torch.equal(one[name], other[name]) for name in one)


def test_it_learns_cartpole():
    trainer, returns = PG(PGConfig(total_env_steps=15_000), seed=0), []
    while trainer.env_steps < 15_000:
        returns.append(trainer.update()["episode_return"])
    assert sum(returns) == trainer.env_steps
    assert np.mean(returns[:10]) < 60 and np.mean(returns[-10:]) > 150


class GlobalNoise(gym.Env):
    """Draws from NumPy's global stream, as many hand-written environments do."""

    observation_space = gym.spaces.Dict(noise=gym.spaces.Box(0, 1, (2,), np.float64))
    action_space = gym.spaces.Discrete(2, start=5)

    def __init__(self):
        self.prize = np.random.rand()

    def reset(self, *, seed=None, options=None):
        return {"noise": np.random.rand(2)}, {}

    def step(self, action):
        assert action in (5, 6)
        return {"noise": np.random.rand(2)}, self.prize, np.random.rand() < 0.1, False, {}


@pytest.mark.parametrize(
    "env",
    ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "LunarLander-v3", f"{__name__}:GlobalNoise"],
)
@pytest.mark.parametrize("updates_before", [0, 5])
def test_a_seed_repeats_and_resumes_exactly(env, updates_before):
    config = PGConfig(env=env, max_episode_steps=30, batch_episodes=3, max_episodes=4)
    whole, first_part, second_part = (PG(config, seed=3) for _ in range(3))
    expected = train(whole, updates_before + 4)

    metrics = train(first_part, updates_before)
    state = first_part.state_dict()
    train(first_part, 1)
    second_part.load_state_dict(state)

    assert metrics + train(second_part, 4) == expected
    assert same_parameters(whole, second_part) and second_part.exact_resume
    assert not same_parameters(PG(config, seed=3), PG(config, seed=4))


def test_evaluation_repeats_in_an_environment_that_uses_the_global_stream():
    one, other = (PG.make_env(PGConfig(env=f"{__name__}:GlobalNoise")) for _ in range(2))
    assert list(one.reset(seed=1)[0]["noise"]) == list(other.reset(seed=1)[0]["noise"])
    assert one.step(5)[1] == other.step(5)[1]


def test_a_wrapper_with_a_memory_is_reported_as_not_restored():
    config = PGConfig(wrappers=("gymnasium.wrappers:NormalizeObservation",))
    saved, loaded = PG(config, 0), PG(config, 0)
    train(saved, 3)
    loaded.load_state_dict(saved.state_dict())
    assert not loaded.exact_resume


def test_a_state_from_a_newer_release_is_refused():
    trainer = PG(PGConfig(), 0)
    with pytest.raises(ValueError, match=r"version 99.*upgrade"):
        trainer.load_state_dict({**trainer.state_dict(), "version": 99})


def test_the_policy_is_frozen_and_within_bounds():
    trainer = PG(PGConfig(env="Pendulum-v1", max_episode_steps=20, learning_rate=0.5), 0)
    observation = np.array([1, 0, 0.5], dtype=np.float32)
    policy = trainer.policy()
    before = policy(observation)
    train(trainer, 3)
    assert policy(observation) == before != trainer.policy()(observation)
    assert trainer.policy()(observation) in gym.make("Pendulum-v1").action_space


def test_lag_ratio_fill_and_rate_online():
    config = PGConfig(env="Pendulum-v1", max_episode_steps=10, total_env_steps=35, max_episodes=10)
    metrics = train(PG(config, 0), 5)
    # Update n trains on episodes that were played n, n − 1, … 0 updates ago.
    assert [row["policy_lag"] for row in metrics] == [0, 0.5, 1, 1.5, 2]
    assert [row["buffer_fill"] for row in metrics] == [0.1, 0.2, 0.3, 0.4, 0.5]
    assert metrics[0]["importance_ratio"] == pytest.approx(1, abs=1e-5)
    assert metrics[-1]["importance_ratio"] < 0.999
    rates = [row["learning_rate"] * 35_000 for row in metrics]
    assert rates == pytest.approx([35, 25, 15, 5, 1])


def test_an_episode_without_an_end_is_cut_at_the_budget():
    config = PGConfig(env="gymnasium.envs.classic_control:PendulumEnv", total_env_steps=50)
    assert PG(config, 0).update()["episode_length"] == 50


class NoProbability(CategoricalSampler):
    def sample(self, output, random):
        return self.greedy(output), None


class ActionOnly(CategoricalSampler):
    def sample(self, output, random):
        return self.greedy(output)


class NotALog(CategoricalSampler):
    def sample(self, output, random):
        action, log_probability = super().sample(output, random)
        return action, np.exp(log_probability)


class AlwaysLeft(CategoricalSampler):
    def sample(self, output, random):
        return 0, 0.0

    def log_probabilities(self, outputs, actions):
        return outputs.sum(1) * 0


def test_a_users_sampler_chooses_the_actions():
    trainer = PG(PGConfig(sampler=f"{__name__}:AlwaysLeft"), 0)
    trainer.update()
    assert set(trainer.state_dict()["buffer"]["seen"][0]["actions"].tolist()) == {0}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_episodes": 5}, r"max_episodes \(5\) is less than batch_episodes \(10\)"),
        ({"sampler": "greedy"}, "gives no probability"),
        ({"sampler": f"{__name__}:NoProbability"}, "gives no probability"),
        ({"sampler": f"{__name__}:ActionOnly"}, "gives no probability"),
        ({"sampler": f"{__name__}:NotALog"}, "must give the same log"),
        ({"sampler": "builtins:str"}, "has no `output_size`"),
        ({"sampler": "softmax"}, "auto, categorical, gaussian or module:Class"),
        ({"sampler": "gaussian"}, "needs a Box"),
        ({"sampler": "categorical", "env": "Pendulum-v1"}, "needs Discrete"),
        ({"mode": "async"}, "online or offline"),
        ({"actor_threads": 0}, "actor_threads must be at least 1"),
        ({"gamma": float("nan")}, "gamma must be between 0 and 1"),
        ({"learning_rate": -1e-3}, "not negative"),
        ({"learning_rate_schedule": "operator:neg"}, "never negative"),
    ],
)
def test_what_cannot_train_is_refused_at_the_start(settings, message):
    for start in (PG.make_env, lambda config: PG(config, 0)):
        with pytest.raises(ValueError, match=message):
            start(PGConfig(**settings))


class OneSwitch(gym.ActionWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.action_space = gym.spaces.MultiBinary(2)

    def action(self, action):
        assert action in self.action_space
        return int(action[0])


def test_the_manuals_sampler_trains(tmp_path, monkeypatch):
    page = (CHECKOUT / "docs" / "pg.md").read_text("utf-8")
    (tmp_path / "switches.py").write_text(page.split("```python")[1].split("```")[0], "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    trainer = PG(PGConfig(sampler="switches:Switches", wrappers=(f"{__name__}:OneSwitch",)), 0)
    returns = [row["episode_return"] for row in train(trainer, 60)]
    assert np.mean(returns[-10:]) > 2 * np.mean(returns[:10])
