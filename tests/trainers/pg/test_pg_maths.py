"""The loss, the samplers and the buffer, against values worked out by hand or by torch."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces

from rlharness_trainers.maths.advantages import discounted_returns
from rlharness_trainers.maths.losses import policy_gradient_loss
from rlharness_trainers.pg import PG, PGConfig
from rlharness_trainers.pg.buffer import EpisodeBuffer
from rlharness_trainers.pg.episodes import Choice, Episode, Frame
from rlharness_trainers.pg.learner import Learner
from rlharness_trainers.pg.samplers import CategoricalSampler, GaussianSampler


@pytest.mark.parametrize(
    ("rewards", "closing", "gamma", "expected"),
    [
        ([1, 2, 4], 0, 0.5, [3, 4, 4]),
        ([1, 2, 4], 8, 0.5, [4, 6, 8]),
        ([1, 2, 4], 8, 0, [1, 2, 4]),
        ([-1], 3, 1, [2]),
    ],
)
def test_returns(rewards, closing, gamma, expected):
    assert discounted_returns(torch.tensor(rewards), closing, gamma).tolist() == expected


def test_the_loss_and_its_gradients():
    log_pi = torch.tensor([0.5, 0.2, 0.8]).log().requires_grad_()
    log_mu = torch.tensor([0.5, 0.8, 0.4]).log()
    values = torch.tensor([1.0, 6.0, 3.0], requires_grad=True)

    loss = policy_gradient_loss(log_pi, log_mu, values, torch.tensor([3.0, 4.0, 4.0]))
    (loss.actor + loss.critic).sum().backward()

    # ρ = (1, 1/4, min(1, 2)) and A = (2, −2, 1).
    assert loss.importance_ratios.tolist() == pytest.approx([1, 0.25, 1])
    assert loss.actor.sum().item() == pytest.approx(1.386294 - 0.804719 + 0.223144, abs=1e-5)
    assert loss.critic.sum().item() == 9
    assert log_pi.grad.tolist() == pytest.approx([-2, 0.5, -1])
    assert values.grad.tolist() == [-4, 4, -2]


def test_a_column_is_not_broadcast_against_a_row():
    row = torch.zeros(3)
    with pytest.raises(ValueError, match="shapes"):
        policy_gradient_loss(row, row, torch.zeros(3, 1), row)


def episode(rewards, terminated=True, mus=None, actions=None):
    """The states are (t, 0, 0, 0). `rewards[0]` belongs to the first frame and must not count."""
    count = len(rewards) - 1
    pairs = zip(actions or [0] * count, mus or [0.5] * count, strict=True)
    choices = [*(Choice(action, math.log(mu), 0) for action, mu in pairs), None]
    states = [np.array([[t, 0, 0, 0]], dtype=np.float32) for t in range(len(rewards))]
    return Episode.of(list(map(Frame, states, rewards, choices)), terminated)


@pytest.mark.parametrize(
    ("terminated", "actor_loss", "critic_loss"),
    [
        # V = (1, 3, 5), π(a) = (3/4, 1/4), ρ = (1, 1/2).
        # G = (2, 2), so A = (1, −1).
        (True, -math.log(0.75) + 0.5 * math.log(0.25), 1 + 1),
        # G_T = V(s_T) = 5 gives G = (3.25, 4.5), so A = (2.25, 1.5).
        (False, -2.25 * math.log(0.75) - 0.75 * math.log(0.25), 2.25**2 + 1.5**2),
    ],
)
def test_the_learner_on_a_hand_worked_episode(terminated, actor_loss, critic_loss):
    config = PGConfig(gamma=0.5, hidden_sizes=())
    learner = Learner(config, 0, PG.make_env(config))
    learner.agent.load_state_dict(
        {
            "actor.weights.0": torch.zeros(4, 2),
            "actor.biases.0": torch.tensor([0, math.log(3)]),
            "critic.weights.0": torch.tensor([[2.0], [0], [0], [0]]),
            "critic.biases.0": torch.tensor([1.0]),
        }
    )
    learner.buffer.add(episode([99, 1, 2], terminated, mus=[0.5, 0.5], actions=[1, 0]))

    metrics = learner.learn(learner.take_batch()).metrics

    assert 2 * metrics["policy_loss"] == pytest.approx(actor_loss, abs=1e-5)
    assert 2 * metrics["value_loss"] == pytest.approx(critic_loss)
    assert metrics["importance_ratio"] == pytest.approx(0.75)
    assert (metrics["episode_return"], metrics["episode_length"]) == (3, 2)
    # −2 Σ A: nothing flows into the critic through the advantage or the closing value.
    assert learner.agent.critic.biases[0].grad.item() == (0 if terminated else -7.5)


def test_categorical_draws_with_the_probability_that_it_states():
    sampler, random = CategoricalSampler(spaces.Discrete(3, start=-1)), np.random.default_rng(0)
    probabilities = {-1: 0.1, 0: 0.7, 1: 0.2}
    output = np.log(list(probabilities.values()), dtype=np.float32) + 50
    actions, logs = zip(*(sampler.sample(output, random) for _ in range(5000)), strict=True)

    for action, probability in probabilities.items():
        assert actions.count(action) / 5000 == pytest.approx(probability, abs=0.02)
    assert np.exp(logs) == pytest.approx([probabilities[a] for a in actions], rel=1e-4)
    scored = sampler.log_probabilities(torch.tensor(output).expand(5000, 3), torch.tensor(actions))
    assert scored.numpy() == pytest.approx(logs, abs=1e-4)
    assert sampler.greedy(output) == 0


def test_gaussian_agrees_with_torch():
    sampler, random = GaussianSampler(spaces.Box(-1, 1, (2,))), np.random.default_rng(0)
    output = np.array([0.5, -3, math.log(0.2), math.log(2)], dtype=np.float32)
    actions, logs = zip(*(sampler.sample(output, random) for _ in range(3000)), strict=True)
    actions = torch.tensor(np.array(actions))
    normal = torch.distributions.Normal(torch.tensor([0.5, -3]), torch.tensor([0.2, 2]))
    expected = normal.log_prob(actions).sum(1).tolist()

    assert logs == pytest.approx(expected, abs=1e-4)
    scored = sampler.log_probabilities(torch.tensor(output).expand(3000, 4), actions)
    assert scored.tolist() == pytest.approx(expected, abs=1e-4)
    assert actions.std(0).tolist() == pytest.approx([0.2, 2], rel=0.05)
    assert sampler.greedy(output).tolist() == [0.5, -3]


def numbers(episodes):
    return [int(each.rewards[0]) for each in episodes]


def test_the_buffer_gives_new_ones_first_and_evicts_only_the_oldest_seen():
    buffer, random = EpisodeBuffer(4), np.random.default_rng(0)
    for number in range(4):
        buffer.add(episode([0, number]))
    assert not buffer.has_room()
    with pytest.raises(RuntimeError, match="not been trained on"):
        buffer.add(episode([0, 9]))

    batch = buffer.take(3, random)
    assert (numbers(batch.new), batch.replayed, batch.buffer_backlog) == ([0, 1, 2], [], 4)
    buffer.add(episode([0, 4]))
    batch = buffer.take(4, random)
    assert (numbers(batch.new), sorted(numbers(batch.replayed))) == ([3, 4], [1, 2])
    with pytest.raises(RuntimeError, match="at least one new"):
        buffer.take(4, random)


def test_replay_is_uniform_over_the_seen_episodes():
    buffer, random, ages = EpisodeBuffer(5), np.random.default_rng(0), []
    for number in range(2004):
        buffer.add(episode([0, number]))
        ages += [number - seen for seen in numbers(buffer.take(2, random).replayed)]
    assert np.bincount(ages)[1:] / len(ages) == pytest.approx([0.25] * 4, abs=0.03)
