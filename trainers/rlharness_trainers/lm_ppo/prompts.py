"""Read prompts from a file or a function, and check that the model can answer each one."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from rlharness_trainers.imports import call_users, is_import_path
from rlharness_trainers.lm_ppo.models import Tokenizer, encode
from rlharness_trainers.streams import stream


class Prompt(NamedTuple):
    text: str
    tokens: list[int]


def load_prompts(
    source: str, key: str, tokenizer: Tokenizer, *, max_new_tokens: int, context: int | None
) -> list[Prompt]:
    """The prompts of the config `key`. An error names the line or the entry that is at fault."""
    texts = _from_function(source, key) if is_import_path(source) else _from_file(source, key)
    if not texts:
        raise ValueError(f"{key}: {source} has no prompts; give at least one")
    for place, text in texts.items():
        if not isinstance(text, str):
            raise ValueError(f"{key}: {place} is {text!r:.60}, not text")
    tokenized = [one["input_ids"] for one in encode(tokenizer, list(texts.values()))]
    for place, tokens in zip(texts, tokenized, strict=True):
        if not tokens:
            raise ValueError(f"{key}: {place} has no tokens; fill it in, and check the tokenizer")
        if context is not None and len(tokens) + max_new_tokens > context:
            raise ValueError(
                f"{key}: {place} has {len(tokens):,} tokens, which with max_new_tokens = "
                f"{max_new_tokens:,} is more than the model's context of {context:,}; "
                "shorten it, or lower max_new_tokens"
            )
    return list(map(Prompt, texts.values(), tokenized))


def prompts_of_update(prompts: list[Prompt], seed: int, index: int, count: int) -> list[Prompt]:
    """The next `count` prompts. Each pass over them has a new order, so all are used equally."""
    first_pass, start = divmod(index * count, len(prompts))
    order: list[int] = []
    while len(order) < start + count:
        number = first_pass + len(order) // len(prompts)
        order += stream(seed, f"prompts {number}").permutation(len(prompts)).tolist()
    return [prompts[position] for position in order[start : start + count]]


def _from_function(source: str, key: str) -> dict[str, Any]:
    texts = call_users(source, key)
    if isinstance(texts, str | set) or not isinstance(texts, Iterable):
        raise ValueError(f"{key}: {source} must return a list of texts, not {texts!r:.60}")
    return {f"prompt {index} of {source}": text for index, text in enumerate(texts)}


def _from_file(source: str, key: str) -> dict[str, Any]:
    path = Path(source).expanduser()
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except OSError as error:
        raise ValueError(
            f"{key}: cannot read {source} ({error.strerror}); give a file or module:function"
        ) from None
    except UnicodeDecodeError:
        raise ValueError(f"{key}: {source} is not UTF-8 text; save it as that") from None
    texts = {f"line {n} of {source}": line for n, line in enumerate(lines, 1) if line.strip()}
    if path.suffix.lower() != ".jsonl":
        return texts
    return {place: _json_prompt(line, f"{key}: {place}") for place, line in texts.items()}


def _json_prompt(line: str, place: str) -> Any:
    try:
        return json.loads(line)["prompt"]
    except (ValueError, KeyError, TypeError):
        raise ValueError(f'{place} is not of the form {{"prompt": "..."}}') from None
