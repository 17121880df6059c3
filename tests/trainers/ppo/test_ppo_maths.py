"""Advantages, losses and normalisers against hand-worked values, and gradients against autograd."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import distributions

from rlharness_trainers.maths import advantages as reference_advantages
from rlharness_trainers.ppo.actions import action_head
from rlharness_trainers.ppo.advantages import (
    explained_variance,
    generalized_advantages,
    standardized,
)
from rlharness_trainers.ppo.distributions import Categorical, Gaussian, MultiCategorical
from rlharness_trainers.ppo.epochs import minibatch_indices
from rlharness_trainers.ppo.losses import (
    actor_loss,
    critic_loss,
    with_kl_penalty,
)
from rlharness_trainers.ppo.normalizers import RunningMoments
from rlharness_trainers.ppo.objectives import ActorObjective, CriticObjective
from rlharness_trainers.schedules import adapted_kl_penalty


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [
        # δ = 1 + 2 − 2, 2 + 3 − 4, 3 + 4 − 6 = 1, 1, 1, and γλ = 0.25.
        ([0, 0, 0], [0, 0, 0], [1.3125, 1.25, 1]),
        ([0, 1, 0], [0, 0, 0], [0.5, -2, 1]),
        ([0, 0, 0], [0, 1, 0], [1.25, 1, 1]),
        ([0, 1, 0], [0, 1, 0], [0.5, -2, 1]),
        ([0, 0, 1], [0, 0, 0], [1.0625, 0.25, -3]),
    ],
    ids=["no end", "termination", "time limit", "both at once", "end on the last step"],
)
def test_advantages_by_hand(terminated, truncated, expected):
    rewards, values, next_values = np.array([[1.0, 2, 3], [2, 4, 6], [4, 6, 8]])
    flags = np.array([terminated, truncated], dtype=bool)
    got = generalized_advantages(rewards, values, next_values, *flags, gamma=0.5, gae_lambda=0.5)
    assert got.tolist() == expected
    tensors = map(torch.tensor, (rewards, values, next_values, *flags))
    got = reference_advantages.generalized_advantages(*tensors, gamma=0.5, gae_lambda=0.5)
    assert got.tolist() == expected


def test_shapes_that_would_broadcast_are_refused():
    with pytest.raises(ValueError, match=r"values \[1, 3, 1\], old_values \[1, 3\]"):
        critic_loss(np.zeros((1, 3, 1)), np.zeros((1, 3)), np.zeros((1, 3)), None)


def test_standardizing_is_per_seed_and_leaves_a_single_sample():
    got = standardized(np.array([[1.0, 2, 3], [10, 30, 20], [7, 7, 7]]))
    np.testing.assert_allclose(got, [[-1, 0, 1], [-1, 1, 0], [0, 0, 0]])
    assert standardized(np.array([[4.0]])) == 4


def test_explained_variance_by_hand():
    values, returns = np.array([[0.0, 2], [0, 4], [1, 2]]), np.array([[0.0, 4], [0, 4], [5, 5]])
    assert explained_variance(values, returns).tolist() == [0.75, 1, 0]


def test_actor_loss_by_hand():
    # π = 0.5 for both actions, so the ratios are 2, 2, 0.5, 0.5 and 1.
    old = np.log([[0.25, 0.25, 1, 1, 0.5]])
    advantages = np.array([[1.0, -1, 1, -1, 3]])
    policy, actions = Categorical(np.zeros((1, 2, 5))), np.zeros((1, 1, 5), dtype=int)
    loss = actor_loss(policy, actions, old, advantages, clip_range=0.2, entropy_coefficient=0.1)
    assert loss.metrics["policy_loss"][0] == pytest.approx([-1.2, 2, -0.5, 0.8, -3])
    assert loss.metrics["clip_fraction"][0].tolist() == [1, 1, 1, 1, 0]
    assert loss.metrics["entropy"] == pytest.approx(math.log(2))
    assert loss.metrics["approx_kl"][0, 1::2] == pytest.approx([0.30685282, 0.19314718])
    # −ρ A (1 − π) / n for the chosen logit, where not clipped. Entropy is at its peak.
    assert loss.gradient[0, 0] == pytest.approx([0, 0.2, -0.05, 0, -0.3])


def test_critic_loss_by_hand():
    values, old, returns = np.array([[[3.0, 3, 1.5]], [[1, 1, 1]], [[4, 0, 4]]])
    plain, clipped = (critic_loss(values, old, returns, limit) for limit in (None, 1.0))
    assert plain.metrics["value_loss"].tolist() == [[1, 9, 6.25]]
    assert plain.gradient[0, 0] == pytest.approx([-2 / 3, 2, -5 / 3])
    assert clipped.metrics["value_loss"].tolist() == [[4, 9, 6.25]]
    assert clipped.gradient[0, 0] == pytest.approx([0, 2, -5 / 3])


def test_the_kl_penalty_adapts_by_at_most_a_fifth_per_horizon():
    kl = np.array([0.0, 0.11, 5.0])
    got = adapted_kl_penalty(np.full(3, 2.0), kl, target=0.1, share=0.5)
    assert got == pytest.approx([1.8, 2.1, 2.2])


def torch_categoricals(outputs, sizes):
    return [distributions.Categorical(logits=one.mT) for one in outputs.split(sizes, dim=1)]


FAMILIES = {
    "categorical": (Categorical, lambda outputs: torch_categoricals(outputs, [6])),
    "multi": (
        lambda outputs: MultiCategorical(outputs, [slice(0, 2), slice(2, 6)]),
        lambda outputs: torch_categoricals(outputs, [2, 4]),
    ),
    "gaussian": (
        Gaussian,
        lambda out: [distributions.Normal(out[:, i], out[:, 3 + i].exp()) for i in range(3)],
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_whole_actor_loss_and_its_gradient_match_autograd(family):
    ours, theirs = FAMILIES[family]
    torch.manual_seed(0)
    outputs, reference = torch.randn(2, 2, 6, 40, dtype=torch.float64)
    policy = theirs(outputs.requires_grad_())
    actions = torch.stack([part.sample() for part in policy], dim=1)
    log_probability = sum(part.log_prob(actions[:, i]) for i, part in enumerate(policy))
    old = log_probability.detach() + 0.3 * torch.randn(2, 40)
    advantages, betas = torch.randn(2, 40, dtype=torch.float64), torch.tensor([0.5, 2.0])
    ratio = (log_probability - old).exp()
    surrogate = -torch.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages)
    entropy = sum(part.entropy() for part in policy)
    kl = sum(map(distributions.kl_divergence, policy, theirs(reference)))
    (surrogate - 0.3 * entropy + betas[:, None] * kl).mean(1).sum().backward()

    mine = ours(outputs.detach().numpy())
    arrays = (one.numpy() for one in (actions, old, advantages))
    loss = actor_loss(mine, *arrays, clip_range=0.2, entropy_coefficient=0.3)
    loss = with_kl_penalty(loss, mine, ours(reference.numpy()), betas.double().numpy())
    assert 0.2 < loss.metrics["clip_fraction"].mean() < 0.8
    for name, expected in {
        "policy_loss": surrogate,
        "entropy": entropy,
        "reference_kl": kl,
    }.items():
        np.testing.assert_allclose(loss.metrics[name], expected.detach(), rtol=1e-9)
    np.testing.assert_allclose(loss.gradient, outputs.grad, rtol=1e-9, atol=1e-12)


def test_the_clipped_critic_gradient_matches_autograd():
    torch.manual_seed(0)
    values, old, returns = torch.randn(3, 2, 50, dtype=torch.float64)
    clipped = old + (values.requires_grad_() - old).clamp(-0.7, 0.7)
    torch.max((values - returns) ** 2, (clipped - returns) ** 2).mean(1).sum().backward()
    loss = critic_loss(values.detach().numpy(), old.numpy(), returns.numpy(), 0.7)
    np.testing.assert_allclose(loss.gradient[:, 0], values.grad, atol=1e-12)


def assert_both_forms_agree(objective, outputs, *columns):
    """`outputs` are [S, n, k]."""
    fast = objective.fast_loss(outputs.mT.numpy(), *(column.numpy() for column in columns))
    for seed, rows in enumerate(outputs):
        rows = rows.clone().requires_grad_()
        loss, metrics = objective.loss(seed, rows, *(column[seed] for column in columns))
        loss.backward()
        np.testing.assert_allclose(fast.gradient[seed], rows.grad.T, rtol=1e-9, atol=1e-12)
        assert list(metrics) == list(fast.metrics)
        for name, values in metrics.items():
            np.testing.assert_allclose(fast.metrics[name][seed], values.detach(), atol=1e-9)
    return fast.metrics


@pytest.mark.parametrize("samples", [1, 40])
@pytest.mark.parametrize(
    "space", [spaces.Discrete(6), spaces.MultiDiscrete([2, 4]), spaces.Box(-1, 1, (3,))], ids=str
)
def test_the_fast_actor_objective_matches_the_torch_reference(space, samples):
    torch.manual_seed(0)
    head = action_head(space)
    outputs, reference = torch.randn(2, 2, samples, 6, dtype=torch.float64)
    noise = head.noise(np.random.default_rng(0), 2, samples)
    actions = torch.tensor(head.sample(outputs.mT.numpy(), noise)).mT
    shift, advantages = torch.randn(2, 2, samples, dtype=torch.float64)
    old = head.distribution(outputs).log_probability(actions) + 0.3 * shift
    objective = ActorObjective(head, 0.2, 0.3, True, np.array([0.5, 2.0]))

    assert_both_forms_agree(objective, outputs, actions, old, advantages)
    metrics = assert_both_forms_agree(objective, outputs, actions, old, advantages, reference)
    assert samples == 1 or 0.2 < metrics["clip_fraction"].mean() < 0.8


@pytest.mark.parametrize("clip_range", [None, 0.7])
def test_the_fast_critic_objective_matches_the_torch_reference(clip_range):
    torch.manual_seed(0)
    values, old, returns = torch.randn(3, 2, 50, dtype=torch.float64)
    assert_both_forms_agree(CriticObjective(clip_range), values[..., None], old, returns)


def test_running_moments_equal_those_of_all_rows():
    rows = np.random.default_rng(0).normal(3, 2, (2, 600, 4))
    moments = RunningMoments(2, 4)
    for part in np.split(rows, [1, 50, 300], axis=1):
        moments.add(part)
    np.testing.assert_allclose(moments.mean[:, 0], rows.mean(1), rtol=1e-5)
    np.testing.assert_allclose(moments.variance[:, 0], rows.var(1), rtol=1e-5)
    assert moments.standardize(rows + 1e3).max() == 10


def test_epochs_either_reshuffle_or_repeat_each_minibatch():
    def batches(order):
        steps = minibatch_indices([np.random.default_rng(0)], 10, 4, 2, order)
        return [indices[0].tolist() for indices in steps]

    a, b, c, d, e, f = batches("reshuffle")
    assert [len(one) for one in (a, b, c)] == [4, 4, 2]
    assert sorted(a + b + c) == sorted(d + e + f) == list(range(10))
    assert a + b + c != d + e + f
    assert batches("repeat") == [a, a, b, b, c, c]
