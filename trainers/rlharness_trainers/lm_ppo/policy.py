"""A language model as a policy: it samples responses, and gives their tokens' probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlharness_trainers.lm_ppo.config import LMPPOConfig
from rlharness_trainers.lm_ppo.models import Model, forward_arguments
from rlharness_trainers.lm_ppo.sequences import Sequences, left_padded
from rlharness_trainers.maths.distributions import Categorical


class Generation(NamedTuple):
    """Responses, and what the policy computed for each token while it sampled them."""

    sequences: Sequences
    log_probabilities: Tensor  # [B, T]
    entropies: Tensor
    hidden_states: Tensor
    """The last layer's output from which each token was sampled: [B, T, H]."""


@dataclass(frozen=True)
class Policy:
    """π(a_t) = softmax(logits_t / temperature), in sampling and in training alike."""

    model: Model
    config: LMPPOConfig
    end_tokens: Sequence[int]

    def log_probabilities(self, sequences: Sequences) -> Tensor:
        """log π of every unmasked response token, one response after another."""
        length = sequences.responses.shape[1]
        arguments = forward_arguments(self.model, *sequences.inputs(), length)
        logits = self.model(**arguments, use_cache=False).logits[:, -length:]
        policy = Categorical(logits / self.config.temperature)
        return policy.log_probability(sequences.responses)[sequences.response_mask]

    @torch.no_grad()
    def generate(self, prompts: Sequence[Sequence[int]], generator: torch.Generator) -> Generation:
        """Sample one response for each prompt. T is `max_new_tokens`."""
        tokens, mask = left_padded(prompts, self.config.device)
        size = self.config.generation_batch_size
        batches = zip(tokens.split(size), mask.split(size), strict=True)
        sampled = [self._sample(*batch, generator) for batch in batches]
        responses, response_mask, *columns = map(torch.cat, zip(*sampled, strict=True))
        return Generation(Sequences(tokens, mask, responses, response_mask), *columns)

    @torch.no_grad()
    def require_cache(self) -> None:
        """Refuse a model that cannot go on from its cache by one token, as sampling does."""
        tokens, mask = left_padded([[0, 0], [0, 0, 0]], self.config.device)
        try:
            cache = self._forward_with_cache(tokens[:, :-1], mask[:, :-1], None).cache
            self._forward_with_cache(tokens, mask, cache)
        except Exception as error:
            reason = (str(error).strip() or type(error).__name__).splitlines()[0][:200]
            raise ValueError(
                f"model: lm-ppo cannot sample from {self.config.model}, because "
                f"{type(self.model).__name__} does not generate from a cache as it expects "
                f"({reason}); give a decoder such as distilbert/distilgpt2"
            ) from error

    def _sample(self, tokens: Tensor, mask: Tensor, generator: torch.Generator) -> list[Tensor]:
        """The tokens of one batch's responses, their mask, and the rest of a `Generation`."""
        end_tokens = tokens.new_tensor(self.end_tokens)
        unfinished = mask.new_ones(len(tokens))
        cache = None
        steps: list[tuple[Tensor, ...]] = []
        while unfinished.any() and len(steps) < self.config.max_new_tokens:
            outputs = self._forward_with_cache(tokens, mask, cache)
            policy = Categorical(outputs.logits[:, -1] / self.config.temperature)
            token = torch.multinomial(policy.log_p.exp(), 1, generator=generator)[:, 0]
            hidden_state = outputs.hidden_states[-1][:, -1]
            steps.append(
                (token, unfinished, policy.log_probability(token), policy.entropy(), hidden_state)
            )
            tokens, mask = (
                torch.column_stack((tokens, token)),
                torch.column_stack((mask, unfinished)),
            )
            unfinished = unfinished & ~torch.isin(token, end_tokens)
            cache = outputs.cache
        padding = tuple(map(torch.zeros_like, steps[0]))
        steps += [padding] * (self.config.max_new_tokens - len(steps))
        return [torch.stack(column, dim=1) for column in zip(*steps, strict=True)]

    def _forward_with_cache(self, tokens: Tensor, mask: Tensor, cache: Any) -> Any:
        """Read the whole prompt at first, and then only the newest token."""
        arguments = self.model.prepare_inputs_for_generation(
            **forward_arguments(self.model, tokens, mask, 1),
            cache=cache,
            use_cache=True,
            is_first_iteration=cache is None,
            next_sequence_length=None if cache is None else 1,
        )
        return self.model(**arguments, output_hidden_states=True)
