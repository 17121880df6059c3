"""Tiny random language models and a task for them, which need no download and no pretraining."""

import torch
import transformers

from rlharness_trainers.lm_ppo import LMPPO, LMPPOConfig
from rlharness_trainers.lm_ppo.tasks.walks import NODES, tokenizer

HERE = "tests.trainers.lm_support"
END = len(NODES)
END_TOKENS = [END - 3, END - 2, END - 1, END]
"""With several, a random model's responses differ in length."""
SETTINGS = {
    "model": f"{HERE}:gpt2",
    "prompts": f"{HERE}:prompts",
    "reward": f"{HERE}:share_of_vowels",
    "total_env_steps": 300,
    "rollout_responses": 12,
    "max_new_tokens": 10,
    "temperature": 0.8,
    "actor_epochs": 2,
    "minibatch_size": 5,
    "learning_rate": 3e-3,
    "kl_penalty": 0.1,
}


def tiny(model_type, auto_class="AutoModelForCausalLM", **settings):
    """Its dropout is as the library leaves it, and its weights are large enough to read context."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        model_type,
        **{"vocab_size": END + 1, "max_position_embeddings": 24, "initializer_range": 0.3}
        | {"bos_token_id": END, "eos_token_id": END_TOKENS, "pad_token_id": None}
        | sizes
        | settings,
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return getattr(transformers, auto_class).from_config(config)


def saved(model, folder, words=None):
    model.save_pretrained(folder)
    (words or tokenizer()).save_pretrained(folder)
    return str(folder)


def gpt2():
    return tiny("gpt2"), tokenizer()


def prompts():
    return ["b", "c d", "e f g h", "i j k", "l m n o p q"]


def share_of_vowels(prompts, responses):
    return [sum(word in "aeiou" for word in response.split()) / 10 for response in responses]


def small(**settings):
    return LMPPOConfig(**SETTINGS | settings)


def trainer(seed=0, **settings):
    return LMPPO(small(**settings), seed)
