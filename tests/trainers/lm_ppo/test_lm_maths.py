"""Token-level PPO against hand-worked values, and against a plain loop without any padding."""

import copy
import statistics

import pytest
import torch
from torch.nn.functional import pad
from torch.optim.optimizer import register_optimizer_step_pre_hook

from rlharness_trainers.lm_ppo import LMPPO
from rlharness_trainers.lm_ppo.advantages import (
    advantages_and_returns,
    explained_variance,
    token_rewards,
)
from rlharness_trainers.lm_ppo.sequences import Sequences
from rlharness_trainers.lm_ppo.tasks import walks
from tests.trainers.lm_support import END, END_TOKENS, tiny, trainer

MASK = torch.tensor([[True, True, True], [True, False, False]])
JUNK = 1e6


def test_rewards_advantages_and_returns_by_hand():
    log_ratios = torch.tensor([[2.0, 0, -2], [4, JUNK, JUNK]])
    rewards = token_rewards(torch.tensor([3.0, 7]), log_ratios, MASK, 0.5)
    assert rewards.tolist() == [[-1, 0, 4], [5, 0, 0]]

    values = torch.tensor([[1.0, 2, 0], [1, JUNK, JUNK]])
    advantages, returns = advantages_and_returns(rewards, values, MASK, gamma=1, gae_lambda=0.5)
    # δ = (0, −2, 4) and (4), so A = (0, 0, 4) and (4), of mean 2 and deviation 4 / √3.
    assert returns[MASK].tolist() == [1, 2, 4, 5]
    assert advantages[MASK].tolist() == pytest.approx([3**0.5 / 2 * s for s in (-1, -1, 1, 1)])
    assert explained_variance(torch.tensor([0.0, 2]), torch.tensor([0.0, 4])) == 0.75


def next_update(learner):
    """An update's rollout, scores and metrics, and the gradients of its optimizer steps."""
    seen, gradients, estimate = [], [], learner._estimate_advantages

    def spy(generation, scores):
        seen.extend((estimate(generation, scores), scores))
        return seen[0]

    def record(optimizer, *_):
        gradients.append([one.grad.clone() for one in optimizer.param_groups[0]["params"]])

    learner._estimate_advantages = spy
    with register_optimizer_step_pre_hook(record):
        metrics = learner.update()
    return *seen, metrics, gradients


def one_at_a_time(networks, prompt, response):
    """Each token's log π, log π_reference and V, from a separate pass over the tokens before it."""
    rows = []
    for t, token in enumerate(response):
        before = torch.tensor([prompt + response[:t]])
        logits = (networks[name](before).logits[0, -1] for name in ("actor", "reference"))
        log_p = [torch.distributions.Categorical(logits=one / 0.8).logits[token] for one in logits]
        state = networks["critic"].transformer(before).last_hidden_state[0, -1]
        rows.append((*log_p, networks["critic"].value(state)[0]))
    return rows


def test_a_whole_update_matches_a_loop_over_single_tokens():
    sizes = {"rollout_responses": 8, "minibatch_size": 8, "micro_batch_size": 3}
    learner = trainer(critic="model", max_gradient_norm=None, value_clip_range=0.02, **sizes)
    learner.update()  # Now the actor differs from the reference, and V from 0.
    networks = copy.deepcopy(learner._networks)
    rollout, scores, metrics, gradients = next_update(learner)
    tokens, prompt_mask, responses, mask = rollout.generation.sequences
    samples = [
        (tokens[row][prompt_mask[row]].tolist(), responses[row][mask[row]].tolist())
        for row in range(8)
    ]
    assert len({len(response) for _, response in samples}) > 2
    for _, response in samples:
        assert not {*response[:-1]} & {*END_TOKENS}
        assert response[-1] in END_TOKENS or len(response) == 10

    old, raw, kl = [], [], 0
    for sample, score in zip(samples, scores, strict=True):
        rows = [[one.item() for one in row] for row in one_at_a_time(networks, *sample)]
        rewards = [-0.1 * (log_p - reference) for log_p, reference, _ in rows]
        rewards[-1] += score
        values = [value for *_, value in rows] + [0]
        deltas = [reward + values[t + 1] - values[t] for t, reward in enumerate(rewards)]
        raw += [sum(0.95**k * d for k, d in enumerate(deltas[t:])) for t in range(len(rows))]
        kl += sum(log_p - reference for log_p, reference, _ in rows) / 8
        old += rows
    whitened = [(one - statistics.mean(raw)) / statistics.stdev(raw) for one in raw]
    assert rollout.advantages[mask].tolist() == pytest.approx(whitened, abs=1e-4)
    assert metrics["reference_kl"] == pytest.approx(kl, abs=1e-4)

    losses, clipped = [], torch.zeros(2)
    for epoch in range(2):
        new = [row for sample in samples for row in one_at_a_time(networks, *sample)]
        terms = []
        for (log_p, _, v), (old_log_p, _, old_v), a, gae in zip(
            new, old, whitened, raw, strict=True
        ):
            ratio, target = (log_p - old_log_p).exp(), gae + old_v
            errors = (v - target) ** 2, (old_v + (v - old_v).clamp(-0.02, 0.02) - target) ** 2
            terms.append(torch.stack([max(-a * ratio, -a * ratio.clamp(0.8, 1.2)), max(errors)]))
            clipped += torch.stack([(ratio - 1).abs() > 0.2, errors[1] > errors[0] + 1e-7])
        losses.append(torch.stack(terms).mean(0))
        networks.zero_grad()
        losses[-1].sum().backward()
        for role, first in (("actor", 0), ("critic", 2)):
            expected = [one.grad for one in networks[role].parameters()]
            torch.testing.assert_close(gradients[first + epoch], expected, atol=2e-5, rtol=1e-3)
            if epoch == 0:
                step_as_trainer(learner, networks, role, gradients[first])
    assert clipped.min() > 0
    expected = torch.stack(losses).mean(0).tolist()
    assert [metrics["policy_loss"], metrics["value_loss"]] == pytest.approx(expected, abs=1e-5)
    assert metrics["clip_fraction"] == pytest.approx(clipped[0].item() / 2 / len(raw))
    assert metrics["first_ratio_error"] < 1e-5


def step_as_trainer(learner, networks, role, gradients):
    """The first Adam step of the second update, from the moments that the first update left."""
    twin = LMPPO(learner.config, 0)
    twin.update()
    optimizer = twin._learners[role]._optimizer
    for parameter, gradient in zip(optimizer.param_groups[0]["params"], gradients, strict=True):
        parameter.grad = gradient
    optimizer.step()
    networks[role].load_state_dict(twin._networks[role].state_dict())


@pytest.mark.parametrize("critic", ["head", "model"])
def test_micro_batches_change_nothing_but_rounding(critic):
    (*_, whole, expected), *others = (
        next_update(trainer(critic=critic, micro_batch_size=size, adam_epsilon=1e-4))
        for size in (None, 1, 3)
    )
    for *_, metrics, gradients in others:
        torch.testing.assert_close(gradients, expected, atol=2e-5, rtol=1e-3)
        assert metrics == pytest.approx(whole, rel=1e-3, abs=1e-5)


def test_padding_on_either_side_changes_nothing_but_rounding(monkeypatch):
    *_, expected_metrics, expected = next_update(trainer(critic="model", adam_epsilon=1e-4))
    select = Sequences.select

    def with_more_padding(sequences, rows):
        prompts, prompt_mask, responses, mask = select(sequences, rows)
        return Sequences(
            pad(prompts.masked_fill(~prompt_mask, END), (3, 0), value=5),
            pad(prompt_mask, (3, 0)),
            pad(responses.masked_fill(~mask, 7), (0, 2), value=END),
            pad(mask, (0, 2)),
        )

    monkeypatch.setattr(Sequences, "select", with_more_padding)
    *_, metrics, gradients = next_update(trainer(critic="model", adam_epsilon=1e-4))
    torch.testing.assert_close(gradients, expected, atol=2e-5, rtol=1e-3)
    assert metrics == pytest.approx(expected_metrics, rel=1e-3, abs=1e-5)


LLAMA_LIKE = {"intermediate_size": 24, "num_key_value_heads": 1, "head_dim": 8}
FAMILIES = {
    "llama": LLAMA_LIKE,
    "qwen3": LLAMA_LIKE,
    "gemma2": LLAMA_LIKE | {"sliding_window": 4},
    "gpt_neox": {"intermediate_size": 24},
    "opt": {"ffn_dim": 24, "word_embed_proj_dim": 8, "init_std": 0.3},
    "bloom": {},
    "mamba": {"state_size": 4},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_sampling_with_a_cache_agrees_with_training_in_other_architectures(family, monkeypatch):
    made = (tiny(family, **FAMILIES[family]), walks.tokenizer())
    monkeypatch.setattr("tests.trainers.lm_support.gpt2", lambda: copy.deepcopy(made))
    for critic in ("head", "model"):
        metrics = trainer(critic=critic, trainable_layers=1, actor_epochs=1).update()
        assert metrics["first_ratio_error"] < 1e-4
        assert abs(metrics["reference_kl"]) < 1e-4
        assert metrics["actor_gradient_norm"] > 0 < metrics["critic_gradient_norm"]


def test_the_walks_score_by_hand(monkeypatch):
    edges = {"a": [], "b": ["a", "c"], "c": ["b"], "d": ["c"]}
    monkeypatch.setattr(walks, "graph", lambda: edges)
    scores = {
        "b: a": 1,
        "b: c b a d": 6 / 8,
        "d: c b c b a": 4 / 6,
        "d: a": 0,
        "b: c b": 0,
        "b:": 0,
        "b: c b c b c b c b c b a": 0,
    }
    starts, responses = zip(*(walk.split(":") for walk in scores), strict=True)
    assert walks.reward(starts, responses) == list(scores.values())
