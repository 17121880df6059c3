"""Load Hugging Face models, choose which layers train, and call them on padded tokens."""

import copy
import inspect
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rlharness_trainers.imports import call_users, is_import_path
from rlharness_trainers.lm_ppo.sequences import positions

Model = Any
"""A `transformers.PreTrainedModel`."""
Tokenizer = Any


def load_language_model(source: str, key: str) -> tuple[Model, Tokenizer]:
    """A causal language model in float32, with dropout off. Errors name the config `key`."""
    if is_import_path(source):
        made = call_users(source, key)
        if not (isinstance(made, tuple) and len(made) == 2 and isinstance(made[0], nn.Module)):
            raise ValueError(f"{key}: {source} must return (model, tokenizer), not {made!r:.60}")
        model, tokenizer = made[0].float().eval().requires_grad_(True), made[1]
    else:
        model, tokenizer = load_pretrained("AutoModelForCausalLM", source, key)
    if reads_later_tokens(model, use_cache=False):
        raise ValueError(
            f"{key}: {source} is not a causal language model, since its output for a token depends "
            "on later ones; give a decoder such as distilbert/distilgpt2"
        )
    return model, tokenizer


@torch.no_grad()
def reads_later_tokens(model: Model, **arguments: Any) -> bool:
    """Whether this is an encoder, such as BERT, which the library also loads as a causal model."""
    tokens = torch.tensor([[1, 0], [1, 1]], device=model.device)
    mask = torch.ones_like(tokens)
    first, second = model(input_ids=tokens, attention_mask=mask, **arguments)[0][:, 0]
    return bool((first - second).norm() > 1e-3 * first.norm())


def load_pretrained(auto_class: str, source: str, key: str) -> tuple[Model, Tokenizer]:
    """The model and the tokenizer of a name on the Hub or a folder. None of its code is run."""
    import transformers

    path = Path(source).expanduser()
    if source.startswith((".", "/", "~")) and not path.is_dir():
        raise ValueError(f"{key}: there is no folder {source}; check the path")
    place = str(path) if path.is_dir() else source
    try:
        with quiet_transformers():
            model, loading = getattr(transformers, auto_class).from_pretrained(
                place, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
            tokenizer = transformers.AutoTokenizer.from_pretrained(place, trust_remote_code=False)
    except Exception as error:
        reason = (str(error).strip() or type(error).__name__).splitlines()[0][:200]
        raise ValueError(
            f"{key}: cannot load {source!r} ({reason}); give a model's name on the Hugging Face "
            "Hub, a folder that save_pretrained wrote, or module:function"
        ) from error
    if missing := sorted(loading["missing_keys"]):
        raise ValueError(
            f"{key}: {source} has no weights for {missing[0]}, which would be random; "
            f"give a model that was trained as a {type(model).__name__}"
        )
    return model.eval(), tokenizer


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide the library's progress bars and loading reports, which would break up a run's output."""
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def context_length(model: Model) -> int | None:
    """The most tokens that the model can read, if it has a limit."""
    return getattr(model.config.get_text_config(), "max_position_embeddings", None)


def encode(tokenizer: Tokenizer, texts: list[str], **options: Any) -> list[dict[str, list[int]]]:
    """Each text's `input_ids` and masks. A text that has its start token gets no second one."""
    start = [tokenizer.bos_token_id]
    adds_start = tokenizer("")["input_ids"][:1] == start
    batch = tokenizer(texts, verbose=False, **options)
    encoded = []
    for index, tokens in enumerate(batch["input_ids"]):
        first = 1 if adds_start and tokens[:2] == 2 * start else 0
        encoded.append({name: rows[index][first:] for name, rows in batch.items()})
    return encoded


def end_tokens(model: Model, tokenizer: Tokenizer) -> list[int]:
    """The tokens that end a response. Chat models often have several."""
    given = model.generation_config.eos_token_id
    tokens = {tokenizer.eos_token_id, *(given if isinstance(given, list) else [given])}
    return sorted(tokens - {None})


def train_top_layers_only(model: Model, count: int | None) -> None:
    """Freeze all but the last `count` transformer layers. With None, freeze nothing."""
    if count is None:
        return
    depth = model.config.get_text_config().num_hidden_layers
    if count > depth:
        raise ValueError(f"trainable_layers is {count}, but the model has {depth} layers; lower it")
    stacks = [
        one for one in model.modules() if isinstance(one, nn.ModuleList) and len(one) == depth
    ]
    if not stacks:
        raise ValueError(f"cannot find {type(model).__name__}'s layers; leave trainable_layers out")
    model.requires_grad_(False)
    stacks[0][-count:].requires_grad_(True)


def copy_sharing_frozen(model: Model) -> Model:
    """A copy whose frozen parameters are the original's own, so that they take no more memory."""
    shared = {id(one): one for one in model.parameters() if not one.requires_grad}
    return copy.deepcopy(model, shared)


def trained_parameters(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: one for name, one in module.named_parameters() if one.requires_grad}


def weights_digest(model: Model) -> int:
    digest = 0
    for parameter in model.parameters():
        digest = zlib.crc32(parameter.detach().cpu().contiguous().numpy(), digest)
    return digest


def forward_arguments(model: Model, tokens: Tensor, mask: Tensor, outputs: int) -> dict[str, Any]:
    """A model's arguments for padded tokens, when only its last `outputs` logits are needed.

    A model that takes no positions, such as Bloom, works them out from the mask.
    """
    optional = {"position_ids": positions(mask), "logits_to_keep": outputs}
    accepted = inspect.signature(model.forward).parameters
    taken = {name: value for name, value in optional.items() if name in accepted}
    return {"input_ids": tokens, "attention_mask": mask.long(), **taken}
