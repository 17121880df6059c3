"""Find the shortest way through a graph: a language task that needs no download.

A token is a node, written as a letter. A prompt is the start, and the response should follow edges
to the goal `a`. The model first learns the edges from random walks, and PPO then shortens its
walks. The task is that of the Decision Transformer paper (Chen et al., 2021), at trlx's sizes.
"""

import copy
import functools
from itertools import pairwise
from string import ascii_lowercase

import numpy as np
import torch

from rlharness_trainers.devices import TorchStream
from rlharness_trainers.lm_ppo.models import Model, Tokenizer
from rlharness_trainers.streams import stream

NODES = list(ascii_lowercase[:21])
GOAL, END = NODES[0], "<end>"
EDGE_PROBABILITY = 0.1
MAX_WALK_NODES = 10
RANDOM_WALKS = 1_000

_PRETRAINING_STEPS, _PRETRAINING_BATCH_SIZE, _PRETRAINING_RATE = 200, 50, 5e-3
_IGNORED_LABEL = -100

Graph = dict[str, list[str]]
"""For each node, the nodes that its edges lead to."""


@functools.cache
def graph() -> Graph:
    """The first random graph in which every start can score. It is the same for all seeds."""
    random = stream(0, "walks graph")
    while True:
        has_edge = random.random((len(NODES), len(NODES))) < EDGE_PROBABILITY
        np.fill_diagonal(has_edge, False)
        edges = {
            node: [NODES[index] for index in np.flatnonzero(row)]
            for node, row in zip(NODES, has_edge, strict=True)
        }
        if len(shortest_lengths(edges)) == len(NODES):
            return edges


def shortest_lengths(edges: Graph) -> dict[str, int]:
    """The nodes in a shortest walk to the goal, for the starts where that is under the limit."""
    lengths = {GOAL: 1}
    for length in range(2, MAX_WALK_NODES):
        lengths = {node: length for node in edges if lengths.keys() & edges[node]} | lengths
    return lengths


def prompts() -> list[str]:
    return NODES[1:]


def reward(prompts: list[str], responses: list[str]) -> list[float]:
    """(10 − length) / (10 − shortest length), or 0 for a walk that leaves the edges or the goal.

    A walk ends where it first reaches the goal.
    """
    edges = graph()
    shortest = shortest_lengths(edges)

    def score(walk: list[str]) -> float:
        if GOAL not in walk[:MAX_WALK_NODES]:
            return 0.0
        walk = walk[: walk.index(GOAL) + 1]
        if any(following not in edges[node] for node, following in pairwise(walk)):
            return 0.0
        return (MAX_WALK_NODES - len(walk)) / (MAX_WALK_NODES - shortest[walk[0]])

    pairs = zip(prompts, responses, strict=True)
    return [score([prompt, *response.split()]) for prompt, response in pairs]


def model() -> tuple[Model, Tokenizer]:
    """A small GPT-2 that has been trained on random walks. It is the same for all seeds."""
    return copy.deepcopy(_pretrained_model()), tokenizer()


def tokenizer() -> Tokenizer:
    import tokenizers
    from transformers import PreTrainedTokenizerFast

    vocabulary = {word: index for index, word in enumerate([*NODES, END])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=words, eos_token=END)


@functools.cache
def _pretrained_model() -> Model:
    from transformers import GPT2Config, GPT2LMHeadModel

    end = len(NODES)
    config = GPT2Config(
        vocab_size=end + 1,
        n_positions=MAX_WALK_NODES + 1,
        n_embd=48,
        n_layer=2,
        n_head=2,
        activation_function="gelu",
        bos_token_id=end,
        eos_token_id=end,
    )
    with TorchStream(0).in_use():
        network: Model = GPT2LMHeadModel(config)
    network.eval()
    random = stream(0, "walks pretraining")
    walks = torch.tensor([_random_walk(random) for _ in range(RANDOM_WALKS)])
    optimizer = torch.optim.Adam(network.parameters(), lr=_PRETRAINING_RATE, fused=True)
    for step in range(_PRETRAINING_STEPS):
        batch = walks[random.choice(RANDOM_WALKS, _PRETRAINING_BATCH_SIZE, replace=False)]
        logits = network(batch[:, :-1].clamp(min=0), use_cache=False).logits
        optimizer.param_groups[0]["lr"] = _PRETRAINING_RATE * (1 - step / _PRETRAINING_STEPS)
        torch.nn.functional.cross_entropy(logits.mT, batch[:, 1:]).backward()
        optimizer.step()
        optimizer.zero_grad()
    return network


def _random_walk(random: np.random.Generator) -> list[int]:
    """The tokens of one walk and the end token, padded with a label that the loss ignores."""
    walk = [random.choice(prompts())]
    while walk[-1] != GOAL and len(walk) < MAX_WALK_NODES:
        walk.append(random.choice(graph()[walk[-1]]))
    tokens = [*map(NODES.index, walk), len(NODES)]
    return tokens + [_IGNORED_LABEL] * (MAX_WALK_NODES + 1 - len(tokens))
