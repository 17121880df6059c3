"""The task's reward: one score for each response, from a function or a sequence classifier."""

import math
from collections.abc import Callable
from typing import Any

import torch

from rlharness_trainers.imports import import_callable, is_import_path
from rlharness_trainers.lm_ppo.config import LMPPOConfig
from rlharness_trainers.lm_ppo.models import (
    Model,
    Tokenizer,
    context_length,
    encode,
    load_pretrained,
    reads_later_tokens,
)

_MULTI_LABEL = "multi_label_classification"


class Reward:
    """Scores responses, and refuses anything but one finite number for each."""

    def __init__(self, config: LMPPOConfig) -> None:
        self._name = config.reward
        self._score: Callable[[list[str], list[str]], Any]
        if not is_import_path(config.reward):
            self._score = _Classifier(config)
        elif config.reward_label is not None:
            raise ValueError(f"reward_label is for a classifier, and {self._name} is a function")
        else:
            self._score = import_callable(config.reward, "reward")

    def __call__(self, prompts: list[str], responses: list[str]) -> list[float]:
        def sample(index: int) -> str:
            return (
                f"sample {index} (prompt {prompts[index]!r:.80}, response {responses[index]!r:.80})"
            )

        given = self._score(list(prompts), list(responses))
        try:
            scores = list(given)
        except TypeError:
            raise ValueError(
                f"reward {self._name} gave {given!r:.40} for {len(prompts)} samples, from "
                f"{sample(0)}; return a list with one number for each"
            ) from None
        if len(scores) != len(prompts):
            short = len(scores) < len(prompts)
            place = (
                f"none for {sample(len(scores))}"
                if short
                else f"more after {sample(len(prompts) - 1)}"
            )
            raise ValueError(
                f"reward {self._name} gave {len(scores)} scores for {len(prompts)} samples, so "
                f"{place}; return one number for each"
            )
        for index, score in enumerate(scores):
            if not _is_finite_number(score):
                raise ValueError(
                    f"reward {self._name} gave {score!r:.40} for {sample(index)}; "
                    "return a finite number for every response, even an empty one"
                )
        return [float(score) for score in scores]


def _is_finite_number(score: Any) -> bool:
    try:
        return math.isfinite(score)
    except (TypeError, ValueError, RuntimeError):
        return False


class _Classifier:
    """Reads the prompt and its response as one text."""

    def __init__(self, config: LMPPOConfig) -> None:
        model, tokenizer = load_pretrained(
            "AutoModelForSequenceClassification", config.reward, "reward"
        )
        self._model, self._tokenizer = model.to(config.device).requires_grad_(False), tokenizer
        self._batch_size = config.generation_batch_size
        self._label = _label_index(model.config.id2label, config)
        self._ending = _ending(self._model, tokenizer)
        self._max_tokens = min(tokenizer.model_max_length, context_length(model) or 2**31)
        # A decoder is read at its last token that is not padding, so both must know that token.
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(0)
        model.config.get_text_config().pad_token_id = tokenizer.pad_token_id
        # A text that is too long loses the start of its prompt, and not its response.
        tokenizer.padding_side, tokenizer.truncation_side = "right", "left"

    @torch.no_grad()
    def __call__(self, prompts: list[str], responses: list[str]) -> list[float]:
        texts = [
            (prompt + response).removesuffix(self._ending) + self._ending
            for prompt, response in zip(prompts, responses, strict=True)
        ]
        encoded = encode(self._tokenizer, texts, truncation=True, max_length=self._max_tokens)
        scores = []
        for first in range(0, len(texts), self._batch_size):
            batch = encoded[first : first + self._batch_size]
            inputs = self._tokenizer.pad(batch, return_tensors="pt", verbose=False)
            logits = self._model(**inputs.to(self._model.device)).logits
            by_label = _label_scores(logits, self._model.config.problem_type)
            scores += by_label[:, self._label].tolist()
        return scores


def _label_scores(logits: torch.Tensor, problem_type: str | None) -> torch.Tensor:
    """As transformers' pipeline scores labels, except that a reward model's output stays raw."""
    if problem_type == _MULTI_LABEL:
        return logits.sigmoid()
    return logits if problem_type == "regression" or logits.shape[1] == 1 else logits.softmax(1)


def _ending(model: Model, tokenizer: Tokenizer) -> str:
    """The end token for a reward model that is a decoder, unless its tokenizer adds that itself.

    TRL's RewardTrainer ends every training text with it, and a decoder is read at its last token.
    """
    config = model.config
    is_reward_model = config.num_labels == 1 and config.problem_type != _MULTI_LABEL
    if not is_reward_model or config.is_encoder_decoder or reads_later_tokens(model.base_model):
        return ""
    added = tokenizer("")["input_ids"]
    if added[:1] == [tokenizer.bos_token_id]:
        added = added[1:]
    return "" if tokenizer.eos_token_id in added else tokenizer.eos_token or ""


def _label_index(labels: dict[int, str], config: LMPPOConfig) -> int:
    if len(labels) == 1 and config.reward_label is None:
        return 0
    if len(labels) == 1:
        raise ValueError(
            f"{config.reward} has one output, which is the reward; remove reward_label"
        )
    for index, label in labels.items():
        if label == config.reward_label:
            return index
    raise ValueError(
        f"reward_label must name the label of {config.reward} to reward, "
        f"one of {', '.join(labels.values())}, not {config.reward_label!r}"
    )
