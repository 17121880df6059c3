"""The actor and the critic, and frozen copies of the actor to act and evaluate with."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn


class Perceptron(nn.Module):
    """Linear layers with tanh between them. It draws nothing from torch's global generator."""

    def __init__(self, sizes: Sequence[int], last_gain: float, random: np.random.Generator) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        gains = [math.sqrt(2)] * (len(sizes) - 2) + [last_gain]
        for (inputs, outputs), gain in zip(pairwise(sizes), gains, strict=True):
            weight = random.normal(0, gain / math.sqrt(inputs), (inputs, outputs))
            self.weights.append(nn.Parameter(torch.tensor(weight, dtype=torch.float32)))
            self.biases.append(nn.Parameter(torch.zeros(outputs)))

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        return list(zip(self.weights, self.biases, strict=True))

    def forward(self, states: Tensor) -> Tensor:
        return _forward(self.layers(), states)


def _forward(layers: Sequence[tuple[Tensor, Tensor]], states: Tensor) -> Tensor:
    for weight, bias in layers[:-1]:
        states = torch.addmm(bias, states, weight).tanh()
    weight, bias = layers[-1]
    return torch.addmm(bias, states, weight)


class Agent(nn.Module):
    """An actor and a critic that share no weights. The actor starts close to uniform."""

    def __init__(self, sizes: Sequence[int], output_size: int, random: np.random.Generator) -> None:
        super().__init__()
        self.actor = Perceptron([*sizes, output_size], 0.01, random)
        self.critic = Perceptron([*sizes, 1], 1.0, random)


class FrozenActor:
    """A copy of the actor after `update_index` updates, which later updates do not touch."""

    def __init__(self, actor: Perceptron, update_index: int) -> None:
        self.update_index = update_index
        self._layers = [(w.detach().clone(), b.detach().clone()) for w, b in actor.layers()]

    def __call__(self, states: NDArray[np.float32]) -> NDArray[np.float32]:
        """[states, state size] -> [states, output size]."""
        return _forward(self._layers, torch.from_numpy(states)).numpy()
