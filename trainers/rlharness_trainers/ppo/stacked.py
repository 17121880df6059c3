"""The built-in network: the fast kernel, as torch parameters with a torch optimizer.

A seed's parameters are one row of a matrix, as are its gradients and Adam's moments. The kernel's
arrays and the `nn.Parameter`s are views of the same rows, so tools that watch or change parameters
through torch see, and steer, the real computation.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from rlharness_trainers.arrays import Array, Flags
from rlharness_trainers.ppo.config import PPOConfig
from rlharness_trainers.ppo.objectives import Objective
from rlharness_trainers.ppo.perceptrons import Perceptrons


class StackedAdam(torch.optim.Optimizer):
    """Adam with one fused call for all seeds, each of which counts its own steps."""

    def __init__(
        self, parameters: Sequence[nn.Parameter], rows: dict[str, Array], config: PPOConfig
    ) -> None:
        defaults = {"lr": config.learning_rate, "betas": (0.9, 0.999), "eps": config.adam_epsilon}
        super().__init__(parameters, defaults)
        self._step_counts = rows["step"]
        order = ("parameters", "gradients", "exp_avg", "exp_avg_sq", "step")
        self._tensors = [torch.from_numpy(rows[name]).unbind() for name in order]
        self.active: Flags = np.ones(len(self._step_counts), dtype=bool)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        # The inherited method imports torch's compiler, which takes longer than a short run.
        self.param_groups.append(self.defaults | param_group)

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        self._step_counts += self.active
        tensors = self._tensors
        indices = self.active.nonzero()[0]
        if len(indices) == 0:
            return
        if len(indices) < len(self.active):
            tensors = [tuple(by_seed[index] for index in indices) for by_seed in tensors]
        parameters, gradients, means, squares, step_counts = tensors
        torch._fused_adam_(
            parameters,
            gradients,
            means,
            squares,
            (),
            step_counts,
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            eps=group["eps"],
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )


class StackedNetwork:
    """A `Network` whose parameters are named as those of an `nn.Sequential`, behind a seed axis."""

    def __init__(
        self, config: PPOConfig, first_layers: Sequence[list[Array]], log_std_size: int
    ) -> None:
        self._shapes = [layer.shape for layer in first_layers[0]]
        self._activation = config.activation
        log_std = np.full(log_std_size, config.initial_log_std, dtype=np.float32)
        values = np.array(
            [
                np.concatenate([*(one.T.ravel() for one in layers), log_std])
                for layers in first_layers
            ]
        )
        self._rows = {"parameters": values, "step": np.zeros(len(values), dtype=np.float32)}
        for name in ("gradients", "exp_avg", "exp_avg_sq"):
            self._rows[name] = np.zeros_like(values)
        self._kernel, self._gradients = self._layout("parameters"), self._layout("gradients")
        self.predict = self._kernel.predict
        self.frozen = self._kernel.frozen

        self.module = nn.Module()
        for name, view in self._views("parameters").items():
            _register(self.module, name, nn.Parameter(torch.from_numpy(view)))
        parameters = dict(self.module.named_parameters())
        self._optimizer = StackedAdam(list(parameters.values()), self._rows, config)
        for name, parameter in parameters.items():
            parameter.grad = torch.from_numpy(self._views("gradients")[name])
            self._optimizer.state[parameter] = {
                "step": torch.from_numpy(self._rows["step"]),
                "exp_avg": torch.from_numpy(self._views("exp_avg")[name]),
                "exp_avg_sq": torch.from_numpy(self._views("exp_avg_sq")[name]),
            }

    def compute_gradients(
        self, objective: Objective, observations: Array, columns: Sequence[Array]
    ) -> dict[str, Array]:
        loss = objective.fast_loss(self._kernel.predict(observations), *columns)
        self._kernel.backward(loss.gradient, into=self._gradients)
        return loss.metrics

    def clip_gradients(self, max_norm: float) -> Array:
        gradients = self._rows["gradients"]
        norms: Array = np.sqrt(gradients[:, None] @ gradients[..., None])[:, 0]
        gradients *= np.minimum(max_norm / (norms + 1e-6), 1)
        return norms[:, 0]

    def step(self, learning_rate: float, active: Flags) -> None:
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.active = active
        self._optimizer.step()

    def parameters(self, seed_index: int) -> dict[str, Array]:
        return {name: view[seed_index].copy() for name, view in self._views("parameters").items()}

    def load_parameters(self, seed_index: int, parameters: dict[str, Array]) -> None:
        for name, view in self._views("parameters").items():
            view[seed_index] = parameters[name]

    def learning_state(self, seed_index: int) -> dict[str, Any]:
        return {
            "step": int(self._rows["step"][seed_index]),
            **{
                moment: {
                    name: view[seed_index].copy() for name, view in self._views(moment).items()
                }
                for moment in ("exp_avg", "exp_avg_sq")
            },
        }

    def load_learning_state(self, seed_index: int, state: dict[str, Any]) -> None:
        self._rows["step"][seed_index] = state["step"]
        for moment in ("exp_avg", "exp_avg_sq"):
            for name, view in self._views(moment).items():
                view[seed_index] = state[moment][name]

    def _layout(self, kind: str) -> Perceptrons:
        """The rows of one kind, cut into layers. Each is stored transposed, which acts faster."""
        ends = np.cumsum([outputs * inputs for outputs, inputs in self._shapes])
        *blocks, log_std = np.split(self._rows[kind], ends, axis=1)
        layers = [
            block.reshape(-1, *shape[::-1]).swapaxes(1, 2)
            for block, shape in zip(blocks, self._shapes, strict=True)
        ]
        return Perceptrons(layers, log_std, self._activation)

    def _views(self, kind: str) -> dict[str, Array]:
        layout = self._layout(kind)
        views = {"log_std": layout.log_std} if layout.log_std.size else {}
        for index, layer in enumerate(layout.layers):
            views[f"layers.{2 * index}.weight"] = layer[..., :-1]
            views[f"layers.{2 * index}.bias"] = layer[..., -1]
        return views


def _register(module: nn.Module, dotted_name: str, parameter: nn.Parameter) -> None:
    *path, name = dotted_name.split(".")
    for part in path:
        if not hasattr(module, part):
            module.add_module(part, nn.Module())
        module = module.get_submodule(part)
    module.register_parameter(name, parameter)
