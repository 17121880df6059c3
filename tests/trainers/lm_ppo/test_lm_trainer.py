"""The options of lm-ppo, its state, and what it says to bad input."""

import dataclasses
import json
import math
import sys
from collections import Counter
from statistics import fmean

import pytest
import torch
import transformers
from tokenizers.processors import TemplateProcessing

from rlharness_core.conformance.promises import try_promises
from rlharness_core.experiments.loading import load_experiment
from rlharness_core.experiments.validation import resolve
from rlharness_core.records.errors import UsageError
from rlharness_trainers.lm_ppo import LMPPO, LMPPOConfig
from rlharness_trainers.lm_ppo.prompts import load_prompts, prompts_of_update
from rlharness_trainers.lm_ppo.rewards import Reward
from rlharness_trainers.lm_ppo.tasks import sentiment, walks
from tests.support import CHECKOUT
from tests.trainers import lm_support
from tests.trainers.lm_support import END, HERE, SETTINGS, saved, small, tiny, trainer
from tests.trainers.ppo_support import exact, finish, parameters

CLASSIFIER = "AutoModelForSequenceClassification"


def test_the_walks_preset_learns():
    config = LMPPOConfig(**load_experiment("lm-ppo-walks").settings)
    learner = LMPPO(config, 0)
    assert fmean(learner.evaluate(400)) < 0.2
    history = finish(learner, config)
    assert fmean(learner.evaluate(400)) > 0.85
    assert max(metrics["first_ratio_error"] for metrics in history) < 1e-4
    assert learner.env_steps == sum(metrics["episode_length"] * 128 for metrics in history)


@pytest.mark.parametrize(
    "settings",
    [
        {"critic": "model", "trainable_layers": 1, "learning_rate_schedule": "cosine"},
        {"kl_penalty_target": 0.1, "critic_warmup_updates": 1, "generation_batch_size": 5},
    ],
    ids=["own critic", "head"],
)
def test_it_keeps_every_promise_of_the_protocol(settings):
    experiment = load_experiment({"trainer": "lm-ppo", **SETTINGS, **settings})
    outcomes = {promise.name: promise for promise in try_promises(experiment, updates=3)}
    not_kept = {name: one.status for name, one in outcomes.items() if one.status != "kept"}
    assert not_kept == {"policy": "skipped", "group": "skipped"}, outcomes


@pytest.mark.parametrize("critic", ["head", "model"])
def test_only_the_critic_learns_in_the_warm_up_and_each_has_its_own_epochs(critic):
    learner = trainer(critic=critic, critic_warmup_updates=1, critic_epochs=3)
    actor, values = parameters(learner, "actor"), parameters(learner, "critic")
    assert "policy_loss" not in learner.update()
    assert parameters(learner, "actor") == actor
    assert parameters(learner, "critic") != values
    metrics = learner.update()
    assert parameters(learner, "actor") != actor
    assert (metrics["actor_gradient_steps"], metrics["critic_gradient_steps"]) == (2 * 3, 2 * 9)


def test_the_exported_policy_loads_and_differs_only_in_its_top_layer(tmp_path):
    learner = trainer(model=saved(tiny("gpt2"), tmp_path / "start"), trainable_layers=1)
    learner.update()
    learner.export_policy(tmp_path / "policy")
    start = tiny("gpt2").state_dict()
    end = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "policy").state_dict()
    moved = {name for name in start if not torch.equal(start[name], end[name])}
    assert moved == {name for name in start if name.startswith("transformer.h.1.")}
    state = learner.state_dict()["parameters"]
    assert all(torch.equal(state[f"actor.{name}"], end[name]) for name in moved)
    assert exact(dict(learner._networks["reference"].state_dict())) == exact(dict(start))
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "policy")("b c").input_ids == [
        1,
        2,
    ]


def test_the_kl_penalty_adapts_to_the_tokens_of_each_update():
    learner = trainer(kl_penalty_target=5.0, kl_penalty_horizon=1000)
    first, tokens, second = learner.update(), learner.env_steps, learner.update()
    assert first["kl_penalty"] == 0.1
    assert second["kl_penalty"] == pytest.approx(0.1 * (1 - 0.2 * tokens / 1000))


def test_a_resume_on_other_starting_weights_is_not_called_exact(tmp_path):
    other = trainer(model=saved(tiny("gpt2", initializer_range=0.2), tmp_path))
    other.load_state_dict(trainer().state_dict())
    assert not other.exact_resume


def test_a_padding_token_that_is_the_end_token_changes_nothing(tmp_path):
    words = walks.tokenizer()
    words.pad_token, words.padding_side = words.eos_token, "left"
    folder = saved(tiny("gpt2", pad_token_id=END), tmp_path, words)
    assert trainer(model=folder, critic="model", critic_model=folder).update() == pytest.approx(
        trainer(critic="model").update(), rel=1e-3, abs=1e-5
    )


@pytest.mark.parametrize("label", ["good", None])
def test_a_classifier_scores_a_batch_as_it_does_each_text_alone(label, tmp_path):
    labels = {0: "bad", 1: "good"} if label else {0: "score"}
    model = tiny("gpt2", CLASSIFIER, id2label=labels).eval()
    reward = Reward(small(reward=saved(model, tmp_path), reward_label=label))
    logits = [model(torch.tensor([tokens])).logits[0] for tokens in ([1, 2, 3, 4], [5])]
    expected = [(one.softmax(0)[1] if label else one[0]).item() for one in logits]
    assert reward(["b c", "f"], [" d e", ""]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("problem_type", ["multi_label_classification", "regression", None])
def test_a_label_is_scored_as_by_the_pipeline_of_transformers(problem_type, tmp_path):
    labels = {0: "calm", 1: "rude", 2: "sad"}
    folder = saved(tiny("gpt2", CLASSIFIER, id2label=labels, problem_type=problem_type), tmp_path)
    found = transformers.pipeline("text-classification", folder)("b c d", top_k=None)
    expected = next(one["score"] for one in found if one["label"] == "rude")
    reward = Reward(small(reward=folder, reward_label="rude"))
    assert reward(["b c"], [" d"]) == pytest.approx([expected], abs=1e-5)


def with_start_token():
    """A tokenizer that puts `a` before every text, as Llama's does with its start token."""
    words = walks.tokenizer()
    words.bos_token = "a"
    words.backend_tokenizer.post_processor = TemplateProcessing("a $A", special_tokens=[("a", 0)])
    return words


def test_a_templated_text_has_one_start_token(tmp_path):
    (tmp_path / "p.txt").write_text("a b c\nb c\n")
    prompts = load_prompts(
        str(tmp_path / "p.txt"), "prompts", with_start_token(), max_new_tokens=1, context=None
    )
    assert [prompt.tokens for prompt in prompts] == [[0, 1, 2], [0, 1, 2]]
    model = tiny("gpt2", CLASSIFIER).eval()
    reward = Reward(
        small(reward=saved(model, tmp_path, with_start_token()), reward_label="LABEL_1")
    )
    expected = model(torch.tensor([[0, 1, 2]])).logits.softmax(1)[0, 1].item()
    assert reward(["a b", "b"], [" c", " c"]) == pytest.approx([expected] * 2, abs=1e-5)


@pytest.mark.parametrize(("kind", "ending"), [("gpt2", [END]), ("bert", [])])
def test_a_reward_model_that_is_a_decoder_is_read_at_the_end_token(kind, ending, tmp_path):
    words = walks.tokenizer()
    words.pad_token = "a"
    model = tiny(kind, CLASSIFIER, num_labels=1, pad_token_id=0, intermediate_size=8).eval()
    texts = ([1, 2, 3, *ending], [5, *ending])
    expected = [model(torch.tensor([tokens])).logits.item() for tokens in texts]
    reward = Reward(small(reward=saved(model, tmp_path, words)))
    assert reward(["b c", "f"], [" d", ""]) == pytest.approx(expected, abs=1e-5)


def test_prompts_come_from_text_or_json_lines_and_are_used_equally(tmp_path):
    texts = lm_support.prompts()
    (tmp_path / "p.txt").write_text("\r\n\r\n".join(texts), encoding="utf-8-sig")
    (tmp_path / "p.jsonl").write_text("\n".join(json.dumps({"prompt": text}) for text in texts))
    for name in ("p.txt", "p.jsonl"):
        samples = trainer(eval_prompts=str(tmp_path / name)).text_samples()
        assert [sample["prompt"] for sample in samples] == texts
    for count in (3, 12):
        used = [one for index in range(5) for one in prompts_of_update(texts, 0, index, count)]
        assert Counter(used) == dict.fromkeys(texts, count)
    assert not {*sentiment.training_prompts()} & {*sentiment.held_out_prompts()}
    assert len({*sentiment.held_out_prompts()}) == 64


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "./nowhere"}, "^model: there is no folder ./nowhere"),
        ({"model": "empty"}, "^model: cannot load 'empty'"),
        ({"model": f"{HERE}:prompts"}, r"must return \(model, tokenizer\)"),
        ({"model": "encoder"}, "^model: encoder is not a causal language model"),
        ({"model": "uncached"}, "^model: lm-ppo cannot sample from uncached, .* from a cache"),
        ({"prompts": "blank.txt"}, "^prompts: blank.txt has no prompts"),
        ({"prompts": "absent.txt"}, "^prompts: cannot read absent.txt"),
        ({"prompts": "bad.jsonl"}, "^prompts: line 2 of bad.jsonl is not of the form"),
        ({"eval_prompts": "long.txt"}, "line 2 of long.txt has 15 tokens.* = 10 .* context of 24"),
        ({"ppo_epochs": 4}, "'ppo_epochs' is ambiguous; set actor_epochs or critic_epochs"),
        ({"trainable_layers": 3}, "the model has 2 layers"),
        ({"minibatch_size": 13}, r"larger than rollout_responses \(12\)"),
        ({"temperature": 0}, "temperature must be above 0"),
        ({"critic_model": "lm"}, 'needs critic = "model"'),
        ({"reward": "lm"}, "^reward: lm has no weights for score.weight"),
        ({"reward": "classifier"}, "reward_label must name .* one of LABEL_0, LABEL_1"),
        ({"reward": "nowhere:score"}, "^reward: cannot import"),
        ({"device": "nonsense"}, "cannot be used"),
    ],
)
def test_bad_input_is_refused_before_training(settings, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "blank.txt").write_text("\n \n")
    (tmp_path / "bad.jsonl").write_text('{"prompt": "b"}\n{"text": "b"}\n')
    (tmp_path / "long.txt").write_text(f"{'b ' * 14}\n{'b ' * 15}\n")
    saved(tiny("gpt2"), "lm")
    saved(tiny("bert", intermediate_size=8), "encoder")
    saved(tiny("openai-gpt"), "uncached")
    saved(tiny("gpt2", CLASSIFIER), "classifier")
    with pytest.raises(UsageError, match=message):
        resolve(load_experiment({"trainer": "lm-ppo", **SETTINGS, **settings}))


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ([0.0, math.nan], r"gave nan for sample 1 \(prompt 'c', response ' e'\)"),
        (torch.tensor([math.inf, 0]), r"gave tensor\(inf\) for sample 0"),
        ([0.0, None], "gave None for sample 1"),
        (torch.zeros(2, 2), "for sample 0"),
        ([0.0], r"gave 1 scores for 2 samples, so none for sample 1 \(prompt 'c'"),
        ([0.0] * 3, "gave 3 scores for 2 samples"),
        (0.5, "return a list"),
    ],
)
def test_a_bad_reward_names_its_sample(scores, message, monkeypatch):
    monkeypatch.setattr(lm_support, "share_of_vowels", lambda prompts, responses: scores)
    with pytest.raises(ValueError, match=message):
        Reward(small())(["b", "c"], [" d", " e"])


def test_without_the_extra_one_line_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(UsageError, match=r"^lm-ppo needs transformers; .*install transformers$"):
        resolve(load_experiment("lm-ppo-walks"))


def test_aliases_lead_to_real_keys_and_the_manual_has_them_all():
    keys = {field.name for field in dataclasses.fields(LMPPOConfig)}
    choices = {key for group in LMPPOConfig.ambiguous.values() for key in group}
    assert choices | set(LMPPOConfig.aliases.values()) <= keys
    manual = (CHECKOUT / "docs" / "lm-ppo.md").read_text("utf-8")
    assert [key for key in keys | set(LMPPOConfig.aliases) if f"`{key}`" not in manual] == []
