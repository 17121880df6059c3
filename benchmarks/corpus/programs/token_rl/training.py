"""Every rank draws the same global batch and takes its share, so the layout does not matter."""

import copy
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

VOCABULARY, WIDTH, LENGTH, BATCH, END = 9, 12, 5, 12, 0
RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def spread(policy: nn.Module, layout: str) -> nn.Module:
    if layout == "fsdp":
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        return fully_shard(policy, mesh=init_device_mesh("cpu", (RANKS,)))
    return nn.parallel.DistributedDataParallel(policy) if layout == "ddp" else policy


def sample(policy: nn.Module, noise: torch.Tensor) -> torch.Tensor:
    tokens = torch.ones(len(noise), 1, dtype=torch.long)
    for position in range(LENGTH):
        probabilities = policy(tokens[:, -1]).float().softmax(-1)
        chosen = (probabilities / noise[:, position]).argmax(-1, keepdim=True)
        tokens = torch.cat([tokens, chosen], 1)
    return tokens


def log_probs(policy: nn.Module, tokens: torch.Tensor) -> torch.Tensor:
    return policy(tokens[:, :-1]).float().log_softmax(-1).gather(-1, tokens[:, 1:, None])[..., 0]


def train(seed: int, out: Path, layout: str, dtype: str, pieces: int) -> None:
    if RANKS > 1:
        dist.init_process_group("gloo")
    torch.manual_seed(seed)
    layers = (nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, WIDTH), nn.Tanh())
    network = nn.Sequential(*layers, nn.Linear(WIDTH, VOCABULARY)).to(getattr(torch, dtype))
    reference = copy.deepcopy(network).requires_grad_(False)
    policy = spread(network, layout)
    optimizer = torch.optim.AdamW(network.parameters(), lr=0.01)
    data = torch.Generator().manual_seed(seed)
    for _ in range(8):
        noise = torch.empty(BATCH, LENGTH, VOCABULARY).exponential_(generator=data)
        with torch.no_grad():
            tokens = sample(policy, noise.chunk(RANKS)[RANK])
            reference_log_probs = log_probs(reference, tokens)
        ends = (tokens[:, 1:] == END).long()
        mask = (ends.cumsum(1) - ends == 0).float()
        advantages = 5 * ((tokens[:, 1:] % 2 * mask).sum(1) / mask.sum(1) - 0.5)
        token_count = mask.sum()
        if RANKS > 1:
            dist.all_reduce(token_count)
        optimizer.zero_grad()
        for rows in torch.arange(len(tokens)).chunk(pieces):
            current = log_probs(policy, tokens[rows])
            penalty = (current - reference_log_probs[rows]).square() / 2
            losses = -advantages[rows, None] * current + 0.2 * penalty
            ((losses * mask[rows]).sum() * RANKS / token_count).backward()
        if layout == "manual":
            for parameter in network.parameters():
                dist.all_reduce(parameter.grad)
                parameter.grad /= RANKS
        nn.utils.clip_grad_norm_(network.parameters(), 0.4)
        optimizer.step()
    named = network.named_parameters()
    final = {name: p.full_tensor() if layout == "fsdp" else p for name, p in named}
    if RANK == 0:
        torch.save({name: tensor.detach() for name, tensor in final.items()}, out / "final.pt")
    if RANKS > 1:
        dist.destroy_process_group()
