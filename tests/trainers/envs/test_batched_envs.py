"""The batched classic-control environments, step for step against Gymnasium's."""

import gymnasium as gym
import numpy as np
import pytest

from rlharness_trainers.envs.making import EnvConfig
from rlharness_trainers.envs.vector import BatchedEnvs, GymnasiumEnvs, make_envs

SEEDS = [3, 1000, 77]


def pump(velocity_column, forward, backward):
    """Pushes along the velocity, which reaches goals, walls and speed limits."""
    return lambda observation: forward if observation[velocity_column] > 0 else backward


def torque(value):
    return np.array([value], dtype=np.float32)


CASES = {
    # Environment: a policy, a time limit, and whether episodes can terminate.
    "CartPole-v1": (pump(3, 1, 0), 30, True),
    "Pendulum-v1": (pump(2, torque(3), torque(-3)), None, False),
    "Acrobot-v1": (pump(5, 2, 0), 110, True),
    "MountainCar-v0": (pump(1, 2, 0), None, True),
    "MountainCarContinuous-v0": (pump(1, torque(1.5), torque(-1.5)), 150, True),
}


@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.parametrize("env_id", CASES)
def test_every_transition_matches_gymnasiums_vector_env(env_id, batched):
    policy, limit, terminates = CASES[env_id]
    ours = make_envs(EnvConfig(env=env_id, max_episode_steps=limit), SEEDS, batched=batched)
    assert isinstance(ours, BatchedEnvs if batched else GymnasiumEnvs)
    theirs = gym.vector.SyncVectorEnv(
        [lambda: gym.make(env_id, max_episode_steps=limit)] * len(SEEDS),
        autoreset_mode=gym.vector.AutoresetMode.SAME_STEP,
    )
    theirs.action_space.seed(0)
    observations, _ = theirs.reset(seed=SEEDS)
    np.testing.assert_array_equal(ours.reset(seed=SEEDS)[0], observations)
    # Gymnasium keeps this task's state in float32.
    close = {"atol": 1e-4 if env_id == "MountainCarContinuous-v0" else 1e-6, "rtol": 1e-6}
    terminations = truncations = 0
    for _ in range(420):
        actions = theirs.action_space.sample()
        actions[:2] = [policy(observation) for observation in observations[:2]]
        observations, rewards, terminated, truncated, info = theirs.step(actions)
        got = ours.step(actions)
        assert got[0].dtype == np.float32
        np.testing.assert_allclose(got[0], observations, **close)
        np.testing.assert_allclose(got[1], rewards, **close)
        np.testing.assert_array_equal(got[2:4], [terminated, truncated])
        assert bool(got[4]) == ("final_obs" in info)
        for index in np.flatnonzero(terminated | truncated):
            np.testing.assert_allclose(
                got[4]["final_obs"][index], info["final_obs"][index], **close
            )
        terminations += terminated.sum()
        truncations += truncated.sum()
    assert truncations > 0
    assert (terminations > 0) == terminates


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "Pendulum-v1", "env_kwargs": {"g": 3.0}},
        {"wrappers": ("gymnasium.wrappers:FlattenObservation",)},
        {"env": "gymnasium.envs.classic_control:CartPoleEnv"},
        {"env": "FrozenLake-v1"},
    ],
)
def test_anything_but_the_plain_task_goes_through_gymnasium(settings):
    assert isinstance(make_envs(EnvConfig(**settings), SEEDS), GymnasiumEnvs)
