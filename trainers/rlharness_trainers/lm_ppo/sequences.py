"""Prompts and their responses as padded tensors.

Prompts are padded on the left and responses on the right, so that every response starts in the
same column. Masks come from lengths and never from token ids, so any token can serve as padding.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


class Sequences(NamedTuple):
    prompts: Tensor  # [B, P]
    prompt_mask: Tensor
    responses: Tensor  # [B, T]
    response_mask: Tensor
    """True up to and including a response's first end token."""

    def select(self, rows: Tensor) -> "Sequences":
        """Some rows, without the columns that are padding in all of them."""
        prompts, prompt_mask, responses, response_mask = (part[rows] for part in self)
        first, end = -int(prompt_mask.sum(1).max()), int(response_mask.sum(1).max())
        return Sequences(
            prompts[:, first:], prompt_mask[:, first:], responses[:, :end], response_mask[:, :end]
        )

    def inputs(self) -> tuple[Tensor, Tensor]:
        """The tokens to give a model, and their mask.

        The output at one position is about the next token. So the last column is left out, and
        the model's last T outputs are those about the response.
        """
        tokens = torch.cat((self.prompts, self.responses), dim=1)
        mask = torch.cat((self.prompt_mask, self.response_mask), dim=1)
        return tokens[:, :-1], mask[:, :-1]


def left_padded(prompts: Sequence[Sequence[int]], device: str) -> tuple[Tensor, Tensor]:
    """Token ids [B, P], and their mask."""
    rows = [torch.tensor(prompt, device=device) for prompt in prompts]
    masks = [torch.ones_like(row, dtype=torch.bool) for row in rows]
    return (
        pad_sequence(rows, batch_first=True, padding_side="left"),
        pad_sequence(masks, batch_first=True, padding_side="left"),
    )


def positions(mask: Tensor) -> Tensor:
    """Each token's place in its own sequence. Padding does not count."""
    return (mask.cumsum(1) - 1).clamp(min=0)
