import dataclasses
import math

import pytest

from rlharness_trainers.ppo import PPOConfig
from tests.support import CHECKOUT
from tests.trainers.ppo_support import USERS, small, trained


def test_the_critic_follows_the_actor_unless_it_is_told_otherwise():
    config = PPOConfig(actor_epochs=3, learning_rate=0.1, minibatch_size=32)
    assert (config.critic_epochs, config.critic_learning_rate) == (3, 0.1)
    assert config.critic_minibatch_size == 32
    assert PPOConfig(actor_epochs=3, critic_epochs=8).critic_epochs == 8


def test_the_plan_by_hand_is_what_then_happens():
    # 100 steps are 3 rollouts of 42, in 3 minibatches for the actor and 5 for the critic.
    critic = {"critic_epochs": 3, "critic_minibatch_size": 10, "critic_learning_rate": 0.6}
    config = small(total_env_steps=100, learning_rate_schedule="linear", **critic)
    assert config.plan() == pytest.approx(
        {
            "env_steps": 126,
            "updates": 3,
            "actor_gradient_steps": 18,
            "critic_gradient_steps": 45,
            "optimizer_steps": 63,
            "first_learning_rate": 3e-3,
            "last_learning_rate": 1e-3,
            "first_critic_learning_rate": 0.6,
            "last_critic_learning_rate": 0.2,
        }
    )
    trainer, history = trained(config)
    assert trainer.env_steps == 126
    assert [one["learning_rate"] for one in history] == pytest.approx([3e-3, 2e-3, 1e-3])
    assert [one["critic_learning_rate"] for one in history] == pytest.approx([0.6, 0.4, 0.2])
    assert (history[-1]["actor_gradient_steps"], history[-1]["critic_gradient_steps"]) == (18, 45)
    assert [trainer.update()["learning_rate"] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [("cosine", [1, 0.853553, 0.5, 0.146447]), (f"{USERS}:warm_up", [0, 0.5, 1, 1])],
)
def test_schedules_follow_progress(schedule, factors):
    history = trained(small(learning_rate_schedule=schedule))[1]
    assert [one["learning_rate"] / 3e-3 for one in history] == pytest.approx(factors, abs=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"actor_epochs": 0}, "^actor_epochs must be at least 1, not 0"),
        ({"critic_epochs": 0}, "^critic_epochs must be at least 1"),
        ({"total_env_steps": 0}, "total_env_steps must be at least 1"),
        ({"learning_rate": -1e-3}, "^learning_rate must be above 0"),
        ({"learning_rate": math.nan}, "^learning_rate must be above 0"),
        ({"gamma": 1.01}, "gamma must be between 0 and 1"),
        ({"hidden_sizes": (64, 0)}, "hidden_sizes must be"),
        ({"epoch_order": "sorted"}, "reshuffle or repeat"),
        ({"minibatch_size": 4096}, "larger than a rollout .* = 2048"),
        ({"kl_penalty": 0.1}, "needs initial_checkpoint"),
        ({"kl_penalty_target": 0.1}, "needs a kl_penalty above 0"),
        ({"actor": "MyActor"}, "actor must be an import path"),
        ({"entropy_schedule": "linaer"}, "must be constant, linear, cosine or module:function"),
        ({"learning_rate_schedule": f"{USERS}:overshoots"}, "gives -0.02041 at progress 0.8163"),
        ({"clip_range_schedule": "math:log"}, "clip_range_schedule: math:log fails at progress 0"),
    ],
)
def test_impossible_values_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        PPOConfig(**settings)


def test_aliases_lead_to_real_keys_and_the_manual_has_them_all():
    keys = {field.name for field in dataclasses.fields(PPOConfig)}
    choices = {key for group in PPOConfig.ambiguous.values() for key in group}
    assert choices | set(PPOConfig.aliases.values()) <= keys
    manual = (CHECKOUT / "docs" / "ppo.md").read_text()
    assert [key for key in keys | set(PPOConfig.aliases) if f"`{key}`" not in manual] == []
