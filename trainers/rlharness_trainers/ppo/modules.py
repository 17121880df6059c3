"""Any `nn.Module` as the actor or the critic, on any device, with autograd and torch's Adam.

Each seed has a module of its own, and they are called one after another: stacking arbitrary
layers would make a seed's result depend on its group.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import nn

from rlharness_trainers.arrays import Array, Flags
from rlharness_trainers.devices import TorchStream
from rlharness_trainers.ppo.config import PPOConfig
from rlharness_trainers.ppo.objectives import Objective

_STREAM_KEYS = {"cpu": "torch_stream", "device": "device_stream"}


def sequential(layers: Sequence[Array], activation: str) -> nn.Module:
    """The plain form of the built-in perceptron, from layers whose last column is the bias."""
    modules: list[nn.Module] = []
    for layer in map(torch.from_numpy, layers):
        linear = nn.Linear(layer.shape[1] - 1, layer.shape[0])
        linear.load_state_dict({"weight": layer[:, :-1], "bias": layer[:, -1]})
        modules += [linear, nn.Tanh() if activation == "tanh" else nn.ReLU()]
    return nn.Sequential(*modules[:-1])


def unflattened(space: Space[Any], rows: torch.Tensor) -> Any:
    """Flat observations [n, d] in the structure of their space. Discrete parts stay one-hot."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        members = list(space.values() if isinstance(space, spaces.Dict) else space)
        columns = rows.split([spaces.flatdim(member) for member in members], dim=1)
        parts = tuple(map(unflattened, members, columns))
        return dict(zip(space, parts, strict=True)) if isinstance(space, spaces.Dict) else parts
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return rows.reshape(-1, *space.shape)
    return rows


class SeedModule(nn.Module):
    """One seed's layers and log σ, with its own torch random stream, which dropout draws on."""

    def __init__(
        self,
        make_layers: Callable[[], nn.Module],
        space: Space[Any],
        log_std: Array,
        stream: TorchStream,
    ) -> None:
        super().__init__()
        self.space = space
        self.stream = stream
        with self.stream.in_use():
            self.layers = make_layers()
        self.log_std = nn.Parameter(torch.tensor(log_std)) if log_std.size else None

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        """Outputs [n, k] for flat observations [n, d]."""
        with self.stream.in_use():
            outputs: torch.Tensor = self.layers(unflattened(self.space, rows))
        outputs = outputs.reshape(len(rows), -1).float()
        if self.log_std is not None:
            outputs = torch.cat((outputs, self.log_std.expand(len(rows), -1)), dim=1)
        return outputs


class ModulePredictor:
    def __init__(self, modules: Sequence[SeedModule], device: str) -> None:
        self._modules, self._device = modules, device
        self.module = nn.ModuleList(modules).to(device).eval()

    def predict(self, observations: Array) -> Array:
        with torch.no_grad():
            return _array(torch.stack(self._outputs(observations, training=False)).mT)

    def frozen(self, seeds: slice) -> "ModulePredictor":
        return ModulePredictor(copy.deepcopy(self._modules[seeds]), self._device)

    def _outputs(self, observations: Array, *, training: bool) -> list[torch.Tensor]:
        if self.module.training != training:
            self.module.train(training)
        inputs = self._by_seed(observations)
        return [module(rows) for module, rows in zip(self._modules, inputs, strict=True)]

    def _by_seed(self, array: Array) -> list[torch.Tensor]:
        """A separate copy for each seed, since a result can depend on a slice's alignment."""
        return [torch.tensor(one.copy(), device=self._device) for one in array]


class ModuleNetwork(ModulePredictor):
    """A `Network` that is in training mode only while it learns."""

    def __init__(self, config: PPOConfig, modules: Sequence[SeedModule]) -> None:
        super().__init__(modules, config.device)
        self._optimizer = torch.optim.Adam(
            self.module.parameters(), lr=config.learning_rate, eps=config.adam_epsilon
        )

    def compute_gradients(
        self, objective: Objective, observations: Array, columns: Sequence[Array]
    ) -> dict[str, Array]:
        self._buffers_before = [[one.clone() for one in m.buffers()] for m in self._modules]
        self._streams_before = [module.stream.states for module in self._modules]
        self._optimizer.zero_grad()
        metrics = []
        with torch.enable_grad():
            outputs = self._outputs(observations, training=True)
            for index, minibatch in enumerate(zip(*map(self._by_seed, columns), strict=True)):
                loss, seed_metrics = objective.loss(index, outputs[index], *minibatch)
                loss.backward()
                metrics.append(seed_metrics)
        return {name: _array(torch.stack([one[name] for one in metrics])) for name in metrics[0]}

    def clip_gradients(self, max_norm: float) -> Array:
        norms = [nn.utils.clip_grad_norm_(one.parameters(), max_norm) for one in self._modules]
        return _array(torch.stack(norms))

    def step(self, learning_rate: float, active: Flags) -> None:
        for index in np.flatnonzero(~active).tolist():
            self._undo_forward(index)
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.step()

    def parameters(self, seed_index: int) -> dict[str, Array]:
        return {name: _array(one) for name, one in self._modules[seed_index].state_dict().items()}

    def load_parameters(self, seed_index: int, parameters: dict[str, Array]) -> None:
        tensors = {name: torch.tensor(value) for name, value in parameters.items()}
        self._modules[seed_index].load_state_dict(tensors)

    def learning_state(self, seed_index: int) -> dict[str, Any]:
        module = self._modules[seed_index]
        adam = {
            name: {key: _array(value) for key, value in self._optimizer.state[parameter].items()}
            for name, parameter in module.named_parameters()
            if self._optimizer.state.get(parameter)
        }
        streams = {_STREAM_KEYS[kind]: _array(one) for kind, one in module.stream.states.items()}
        return {"adam": adam, **streams}

    def load_learning_state(self, seed_index: int, state: dict[str, Any]) -> None:
        module = self._modules[seed_index]
        saved = {
            kind: torch.tensor(state[key]) for kind, key in _STREAM_KEYS.items() if key in state
        }
        module.stream.states = module.stream.states | saved
        for name, parameter in module.named_parameters():
            self._optimizer.state[parameter] = {
                key: torch.tensor(value, device="cpu" if key == "step" else self._device)
                for key, value in state["adam"].get(name, {}).items()
            }

    def _undo_forward(self, index: int) -> None:
        """Leave a seed that has stopped early as it would be had no other seed gone on."""
        module = self._modules[index]
        module.zero_grad()
        module.stream.states = self._streams_before[index]
        for buffer, before in zip(module.buffers(), self._buffers_before[index], strict=True):
            buffer.copy_(before)


def _array(tensor: torch.Tensor) -> Array:
    array: Array = tensor.detach().cpu().numpy().copy()
    return array
