"""The two kinds of critic. Both give V for every unmasked response token, before it was chosen."""

from torch import Tensor, nn

from rlharness_trainers.lm_ppo.config import LMPPOConfig
from rlharness_trainers.lm_ppo.models import (
    Model,
    Tokenizer,
    copy_sharing_frozen,
    forward_arguments,
    load_language_model,
    train_top_layers_only,
)
from rlharness_trainers.lm_ppo.policy import Generation


class HeadCritic(nn.Module):
    """A small network on the hidden states that the actor computed while it sampled.

    No gradient reaches the actor, so the critic's epochs cannot move the policy.
    """

    def __init__(self, features: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.LayerNorm(features, elementwise_affine=False),
            nn.Linear(features, features),
            nn.GELU(),
            _value_layer(features),
        )

    def forward(self, generation: Generation, rows: Tensor) -> Tensor:
        hidden_states = generation.hidden_states[rows][generation.sequences.response_mask[rows]]
        values: Tensor = self.layers(hidden_states).squeeze(-1)
        return values


class ModelCritic(nn.Module):
    """A transformer of its own, with a value in place of the next token's logits."""

    def __init__(self, language_model: Model) -> None:
        super().__init__()
        self.transformer: Model = copy_sharing_frozen(language_model.base_model)
        self.value = _value_layer(_features(language_model))

    def forward(self, generation: Generation, rows: Tensor) -> Tensor:
        sequences = generation.sequences.select(rows)
        length = sequences.responses.shape[1]
        arguments = forward_arguments(self.transformer, *sequences.inputs(), length)
        outputs = self.transformer(**arguments, use_cache=False)
        hidden_states = outputs.last_hidden_state[:, -length:][sequences.response_mask]
        values: Tensor = self.value(hidden_states).squeeze(-1)
        return values


def build_critic(config: LMPPOConfig, actor: Model, tokenizer: Tokenizer) -> nn.Module:
    if config.critic == "head":
        return HeadCritic(_features(actor))
    if config.critic_model is None:
        return ModelCritic(actor)
    model, its_tokenizer = load_language_model(config.critic_model, "critic_model")
    if its_tokenizer.get_vocab() != tokenizer.get_vocab():
        raise ValueError(
            f"critic_model: {config.critic_model} has another vocabulary than {config.model}, "
            "so it cannot read the actor's tokens; choose a model with the same tokenizer"
        )
    train_top_layers_only(model, config.trainable_layers)
    return ModelCritic(model)


def _features(language_model: Model) -> int:
    return int(language_model.get_output_embeddings().weight.shape[1])


def _value_layer(features: int) -> nn.Linear:
    """It starts at V = 0, so that the first advantages are not noise of the critic's making."""
    layer = nn.Linear(features, 1)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
