"""A seed's run is the same alone, in any group, and across a save and a load."""

import pytest

from rlharness_core.running.checkpoints import dump_checkpoint, load_checkpoint
from rlharness_trainers.ppo import PPO
from rlharness_trainers.streams import derived_seeds
from tests.trainers.ppo_support import USERS, exact, finish, parameters, small, trained

NORMALIZED = {"normalize_observations": True, "normalize_rewards": True}
MODULES = {"actor": f"{USERS}:Stateful", "critic": f"{USERS}:Stateful"}
ADAPTIVE_KL = {"kl_penalty": 0.5, "kl_penalty_target": 0.01, "kl_penalty_horizon": 50}
VARIANTS = {
    "cartpole": {"max_episode_steps": 15, "entropy_coefficient": 0.01, "value_clip_range": 0.2},
    "pendulum": {"env": "Pendulum-v1", "max_episode_steps": 9, **NORMALIZED},
    "acrobot": {"env": "Acrobot-v1", "activation": "relu", "hidden_sizes": (7, 33, 5)},
    "one env": {"env": "Pendulum-v1", "num_envs": 1, "rollout_steps": 33, "max_episode_steps": 20},
    "many envs": {
        "env": "MountainCarContinuous-v0",
        "num_envs": 21,
        "rollout_steps": 2,
        **NORMALIZED,
    },
    "linear": {"hidden_sizes": (), "epoch_order": "repeat", "critic_minibatch_size": 1},
    "schedules": {"learning_rate_schedule": "cosine", "clip_range_schedule": "linear"},
    "early stop": {"target_kl": 0.002, "actor_epochs": 4},
    "kl penalty": {"initial_checkpoint": "made by the fixture", **ADAPTIVE_KL},
    "modules": {"env": "Pendulum-v1", **MODULES},
    "modules that stop early": {"target_kl": 0.03, **MODULES},
    "one unit": {
        "env": f"{USERS}:Match",
        "device": "cpu:0",
        "hidden_sizes": (1,),
        "minibatch_size": 5,
    },
    "dict": {"env": f"{USERS}:Match", "actor": f"{USERS}:ReadsDict", **NORMALIZED},
    "global streams": {"env": f"{USERS}:GlobalNoise"},
    "toy text": {"env": "Taxi-v4", "max_episode_steps": 20, "hidden_sizes": (8,)},
    "box2d": {"env": "LunarLander-v3", "num_envs": 1, "rollout_steps": 70, "total_env_steps": 280},
    "mujoco": {"env": "Hopper-v5", **NORMALIZED},
}


@pytest.fixture(scope="module", params=VARIANTS)
def alone(request, tmp_path_factory):
    """A config, and the final state and the history of seed 7 on its own."""
    settings = dict(VARIANTS[request.param])
    if "initial_checkpoint" in settings:
        path = tmp_path_factory.mktemp("start") / "checkpoint.pt"
        path.write_bytes(dump_checkpoint(trained(small(), 1)[0].state_dict()))
        settings["initial_checkpoint"] = str(path)
    config = small(**settings)
    trainer, history = trained(config, 7)
    return config, exact(trainer.state_dict()), exact(history)


@pytest.mark.parametrize("seeds", [[7, 2], [0, 1, 2, 7, 3]], ids=str)
def test_a_seed_is_the_same_in_any_group(alone, seeds):
    config, state, history = alone
    group, index = PPO.group(config, seeds), seeds.index(7)
    assert exact([metrics[index] for metrics in finish(group, config)]) == history
    assert exact(group.state_dict(index)) == state
    assert exact(group.state_dict(index - 1)["parameters"]) != state["parameters"]


def test_a_seed_saved_in_a_group_goes_on_exactly_alone(alone):
    config, state, history = alone
    group = PPO.group(config, [3, 7])
    before = [group.update()[1] for _ in range(2)]
    resumed = PPO(config, 7)
    resumed.load_state_dict(load_checkpoint(dump_checkpoint(group.state_dict(1))))
    assert resumed.exact_resume
    assert exact(before + finish(resumed, config)) == history
    assert exact(resumed.state_dict()) == state


def test_a_seed_in_the_users_wrapper_resumes_exactly_from_any_place_in_its_group():
    # Only a group's first environment is asked for its spec, which a wrapper then keeps.
    config = small(wrappers=({"wrapper": f"{USERS}:Poison", "seeds": []},))
    group, resumed = PPO.group(config, [3, 7]), PPO(config, 7)
    group.update()
    resumed.load_state_dict(group.state_dict(1))
    assert resumed.exact_resume


def test_a_saved_state_is_not_changed_by_later_updates(alone):
    trainer = PPO(alone[0], 7)
    trainer.update()
    state = trainer.state_dict()
    saved = exact(state)
    trainer.update()
    assert exact(state) == saved


def test_a_walker_is_restored_exactly_however_many_episodes_its_world_has_seen():
    config = small(env="BipedalWalker-v3", num_envs=1, rollout_steps=97, max_episode_steps=150)
    trainer, states = PPO(config, 100), []
    for _ in range(7):
        trainer.update()
        states.append(trainer.state_dict())
    for saved, later in zip(states, states[2:], strict=False):
        resumed = PPO(config, 100)
        resumed.load_state_dict(saved)
        resumed.update()
        resumed.update()
        assert exact(resumed.state_dict()) == exact(later)


def test_a_large_group_at_the_benchmarks_sizes():
    config = small(num_envs=4, rollout_steps=128, minibatch_size=128, total_env_steps=1024)
    group = PPO.group(config, range(33))
    finish(group, config)
    for seed in (0, 17, 32):
        assert exact(group.state_dict(seed)) == exact(trained(config, seed)[0].state_dict())


@pytest.mark.parametrize(
    "wrapper",
    [
        "gymnasium.wrappers:NormalizeObservation",
        "gymnasium.wrappers:NormalizeReward",
        f"{USERS}:Curriculum",
    ],
)
def test_state_that_outlives_an_episode_is_reported_and_training_goes_on(wrapper):
    # The rollout ends as the episodes do, so there is no step to replay.
    config = small(wrappers=(wrapper,), max_episode_steps=7)
    first, resumed = PPO(config, 0), PPO(config, 0)
    first.update()
    resumed.load_state_dict(first.state_dict())
    assert not resumed.exact_resume
    assert len(finish(resumed, config)) == 3


def test_batched_cartpole_trains_exactly_as_gymnasiums():
    batched, plain = (
        trained(small(batched_env=flag, total_env_steps=800)) for flag in (True, False)
    )
    assert batched[1] == plain[1]
    assert parameters(batched[0]) == parameters(plain[0])


@pytest.mark.parametrize("settings", [{}, {"batched_env": False, **MODULES}, VARIANTS["pendulum"]])
def test_evaluation_is_the_same_in_a_group_and_disturbs_nothing(settings):
    config = small(**settings)
    group, single = PPO.group(config, [3, 7]), PPO.group(config, [7])
    while group.env_steps < config.total_env_steps:
        group.update()
        returns = group.evaluate(3)
    finish(single, config)
    assert exact(group.state_dict(1)) == exact(single.state_dict(0))
    assert [returns[1]] == single.evaluate(3)


def test_the_critics_settings_leave_the_actors_first_update_alone():
    one_update = {"total_env_steps": 42}
    changes = (
        {},
        {"critic_epochs": 5},
        {"critic_minibatch_size": 7},
        {"critic_learning_rate": 0.1},
    )
    trainers = [trained(small(**one_update, **change))[0] for change in changes]
    for other in trainers[1:]:
        assert parameters(other, "actor") == parameters(trainers[0], "actor")
        assert parameters(other, "critic") != parameters(trainers[0], "critic")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_a_seed_that_diverges_does_not_spoil_its_group(env):
    poison = {"wrapper": f"{USERS}:Poison", "seeds": derived_seeds(1, "environments", 3)}
    config = small(env=env, wrappers=(poison,), max_episode_steps=20, **NORMALIZED)
    group = PPO.group(config, [0, 1, 2])
    finish(group, config)
    group.evaluate(2)
    assert group.state_dict(1)["parameters"]["actor.layers.0.weight"].isnan().all()
    assert exact(group.state_dict(2)) == exact(trained(config, 2)[0].state_dict())
