"""Token-level PPO itself. Start reading at `update`."""

from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rlharness_trainers.devices import TorchStream, check_device
from rlharness_trainers.lm_ppo import models
from rlharness_trainers.lm_ppo.advantages import (
    advantages_and_returns,
    explained_variance,
    scattered,
    token_rewards,
)
from rlharness_trainers.lm_ppo.config import LMPPOConfig
from rlharness_trainers.lm_ppo.critics import build_critic
from rlharness_trainers.lm_ppo.learner import Learner, mean_over_steps
from rlharness_trainers.lm_ppo.policy import Generation, Policy
from rlharness_trainers.lm_ppo.prompts import Prompt, load_prompts, prompts_of_update
from rlharness_trainers.lm_ppo.rewards import Reward
from rlharness_trainers.maths.losses import clipped_squared_error, clipped_surrogate
from rlharness_trainers.schedules import adapted_kl_penalty, factor_at_env_step
from rlharness_trainers.state_versions import check_version
from rlharness_trainers.streams import derived_seeds

STATE_VERSION = 1
TEXT_SAMPLES = 8


class Rollout(NamedTuple):
    """One update's responses. The tensors are [B, T], and only unmasked entries count."""

    generation: Generation
    reference_log_ratios: Tensor
    values: Tensor
    advantages: Tensor
    returns: Tensor

    @property
    def mask(self) -> Tensor:
        return self.generation.sequences.response_mask

    def tokens(self, column: Tensor, rows: Tensor) -> Tensor:
        """The unmasked entries of some responses, in the order in which the networks give them."""
        return column[rows][self.mask[rows]]


class LMPPO:
    """One run. Call `update` until `env_steps`, the generated tokens, reach `total_env_steps`."""

    Config = LMPPOConfig

    def __init__(self, config: LMPPOConfig, seed: int) -> None:
        check_device(config.device)
        self.config, self._seed = config, seed
        self.env_steps = self._update_index = 0
        self.exact_resume = True
        self._kl_penalty = config.kl_penalty
        self._generator = self._new_generator("responses")
        with TorchStream(derived_seeds(seed, "initialisation", 1)[0], config.device).in_use():
            model, self._tokenizer = models.load_language_model(config.model, "model")
            models.train_top_layers_only(model.to(config.device), config.trainable_layers)
            critic = build_critic(config, model, self._tokenizer).to(config.device)
            self._reward = Reward(config)
        reference = models.copy_sharing_frozen(model).requires_grad_(False)
        self._reference_digest = models.weights_digest(reference)
        # One root for all networks gives their parameters different names. Dropout stays off.
        self._networks = nn.ModuleDict({"actor": model, "critic": critic, "reference": reference})
        self._networks.eval()
        end_tokens = models.end_tokens(model, self._tokenizer)
        self._actor = Policy(model, config, end_tokens)
        self._actor.require_cache()
        self._reference = Policy(reference, config, end_tokens)
        self._critic = critic
        self._learners = {
            role: Learner(role, self._networks[role], config, seed) for role in ("actor", "critic")
        }
        self._prompts = self._load_prompts("prompts")
        self._eval_prompts = (
            self._load_prompts("eval_prompts") if config.eval_prompts else self._prompts
        )

    def update(self) -> dict[str, float]:
        """Sample responses, score them, and train the actor and then the critic on them."""
        config = self.config
        prompts = prompts_of_update(
            self._prompts, self._seed, self._update_index, config.rollout_responses
        )
        generation, _, scores = self._respond(prompts, self._generator)
        rollout = self._estimate_advantages(generation, scores)
        tokens = int(rollout.mask.sum())

        rate_factor = factor_at_env_step(
            config.learning_rate_schedule,
            "learning_rate_schedule",
            self.env_steps,
            config.total_env_steps,
        )
        metrics = self._describe(rollout, scores)
        if self._update_index >= config.critic_warmup_updates:
            metrics |= self._train_actor(rollout, rate_factor)
            self._adapt_kl_penalty(metrics["reference_kl"], tokens)
        metrics |= self._train_critic(rollout, rate_factor)
        for learner in self._learners.values():
            metrics |= learner.progress(rate_factor)

        self._update_index += 1
        self.env_steps += tokens
        return metrics

    def _respond(
        self, prompts: list[Prompt], generator: torch.Generator
    ) -> tuple[Generation, list[str], list[float]]:
        """Sample a response to each prompt, and return them with their texts and their scores."""
        generation = self._actor.generate([prompt.tokens for prompt in prompts], generator)
        sequences = generation.sequences
        responses = zip(sequences.responses.cpu(), sequences.response_mask.cpu(), strict=True)
        texts = [
            self._response_text(prompt, tokens[mask].tolist())
            for prompt, (tokens, mask) in zip(prompts, responses, strict=True)
        ]
        return generation, texts, self._reward([prompt.text for prompt in prompts], texts)

    @torch.no_grad()
    def _estimate_advantages(self, generation: Generation, scores: list[float]) -> Rollout:
        config, sequences = self.config, generation.sequences
        mask = sequences.response_mask

        def for_all_tokens(network: Callable[[Tensor], Tensor]) -> Tensor:
            rows = torch.arange(len(mask), device=mask.device)
            micro_batches = rows.split(config.micro_batch_size or config.minibatch_size)
            return scattered(torch.cat([network(part) for part in micro_batches]), mask)

        values = for_all_tokens(lambda rows: self._critic(generation, rows))
        reference = for_all_tokens(
            lambda rows: self._reference.log_probabilities(sequences.select(rows))
        )
        log_ratios = generation.log_probabilities - reference
        rewards = token_rewards(values.new_tensor(scores), log_ratios, mask, self._kl_penalty)
        advantages, returns = advantages_and_returns(
            rewards, values, mask, gamma=config.gamma, gae_lambda=config.gae_lambda
        )
        return Rollout(generation, log_ratios, values, advantages, returns)

    def _train_actor(self, rollout: Rollout, rate_factor: float) -> dict[str, float]:
        generation = rollout.generation

        def loss_of(rows: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
            surrogate = clipped_surrogate(
                self._actor.log_probabilities(generation.sequences.select(rows)),
                rollout.tokens(generation.log_probabilities, rows),
                rollout.tokens(rollout.advantages, rows),
                clip_range=self.config.clip_range,
            )
            return surrogate.loss, {
                "policy_loss": surrogate.loss,
                "approx_kl": surrogate.approx_kl,
                "clip_fraction": surrogate.clipped,
                "first_ratio_error": (surrogate.ratio - 1).abs(),
            }

        steps = self._learners["actor"].learn(loss_of, rollout.mask, rate_factor)
        first_ratio_error = float(steps[0]["first_ratio_error"].max())
        return mean_over_steps(steps) | {"first_ratio_error": first_ratio_error}

    def _train_critic(self, rollout: Rollout, rate_factor: float) -> dict[str, float]:
        def loss_of(rows: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
            error = clipped_squared_error(
                self._critic(rollout.generation, rows),
                rollout.tokens(rollout.values, rows),
                rollout.tokens(rollout.returns, rows),
                clip_range=self.config.value_clip_range,
            )
            return error.loss, {"value_loss": error.loss, "value_clip_fraction": error.clipped}

        return mean_over_steps(self._learners["critic"].learn(loss_of, rollout.mask, rate_factor))

    def _describe(self, rollout: Rollout, scores: list[float]) -> dict[str, float]:
        mask = rollout.mask
        return {
            "episode_return": fmean(scores),
            "episode_length": int(mask.sum()) / len(mask),
            "reference_kl": float(rollout.reference_log_ratios[mask].sum()) / len(mask),
            "kl_penalty": self._kl_penalty,
            "entropy": float(rollout.generation.entropies[mask].mean()),
            "explained_variance": explained_variance(rollout.values[mask], rollout.returns[mask]),
        }

    def _adapt_kl_penalty(self, kl: float, tokens: int) -> None:
        target, share = self.config.kl_penalty_target, tokens / self.config.kl_penalty_horizon
        if target is not None:
            penalty = np.array(self._kl_penalty)
            self._kl_penalty = float(
                adapted_kl_penalty(penalty, np.array(kl), target=target, share=min(share, 1))
            )

    def evaluate(self, episodes: int) -> list[float]:
        """The task's reward for responses to the evaluation prompts, which are taken in turn.

        They are sampled as in training, from a stream that starts anew in every evaluation.
        """
        prompts = list(islice(cycle(self._eval_prompts), episodes))
        return self._respond(prompts, self._new_generator("evaluation"))[2]

    def text_samples(self) -> list[dict[str, str | float]]:
        """Responses to a few evaluation prompts, for people to read."""
        prompts = self._eval_prompts[:TEXT_SAMPLES]
        _, responses, scores = self._respond(prompts, self._new_generator("text samples"))
        return [
            {"prompt": prompt.text, "response": response, "reward": score}
            for prompt, response, score in zip(prompts, responses, scores, strict=True)
        ]

    def export_policy(self, folder: Path) -> None:
        """Write the trained model and its tokenizer so that `from_pretrained` loads them."""
        with models.quiet_transformers():
            self._actor.model.save_pretrained(folder)
            self._tokenizer.save_pretrained(folder)

    def state_dict(self) -> dict[str, Any]:
        """Frozen weights are left out. As in torch, the tensors are the live ones, not copies."""
        parameters = models.trained_parameters(self._networks)
        return {
            "lm_ppo_version": STATE_VERSION,
            "parameters": {name: parameter.detach() for name, parameter in parameters.items()},
            "learners": {role: learner.state() for role, learner in self._learners.items()},
            "response_stream": self._generator.get_state(),
            "kl_penalty": self._kl_penalty,
            "update_index": self._update_index,
            "env_steps": self.env_steps,
            "reference_digest": self._reference_digest,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        check_version(state["lm_ppo_version"], STATE_VERSION, "this lm-ppo state")
        for name, parameter in models.trained_parameters(self._networks).items():
            parameter.detach().copy_(state["parameters"][name])
        for role, learner in self._learners.items():
            learner.load(state["learners"][role])
        self._generator.set_state(state["response_stream"])
        self._kl_penalty = state["kl_penalty"]
        self._update_index, self.env_steps = state["update_index"], state["env_steps"]
        self.exact_resume = state["reference_digest"] == self._reference_digest

    def _new_generator(self, purpose: str) -> torch.Generator:
        generator = torch.Generator(self.config.device)
        return generator.manual_seed(derived_seeds(self._seed, purpose, 1)[0])

    def _load_prompts(self, key: str) -> list[Prompt]:
        readers = (self._actor.model, getattr(self._critic, "transformer", self._actor.model))
        return load_prompts(
            getattr(self.config, key),
            key,
            self._tokenizer,
            max_new_tokens=self.config.max_new_tokens,
            context=min(filter(None, map(models.context_length, readers)), default=None),
        )

    def _response_text(self, prompt: Prompt, tokens: list[int]) -> str:
        """Decoded together with its prompt, because alone it could lose its leading space."""
        alone, whole = self._tokenizer.decode(
            [prompt.tokens, prompt.tokens + tokens],
            skip_special_tokens=True,
            clean_up_tokenization_spaces=False,
        )
        return str(whole[len(alone) :])
