"""Record how large each sample's gradient is at the output of a network, for an audit.

A first layer's rows are known by their scripted observations. Later layers inherit that through
the autograd graph, as long as nothing on the way can reorder rows.
"""

import re
import threading
import weakref
from dataclasses import dataclass
from typing import Any

from ..wire.log import Log
from ..wire.records import Samples, TrainedInMode
from ..wire.script import GRID, KEY_COLUMNS, Intervention, key_of, leading
from .autograd import is_real, nodes_from
from .scripted_environments import hold_normalisers
from .steps import StepListener

_ROWS = "rlharness rows"
_KEEPS_ROWS = re.compile(
    r"(Tanh|Relu|LeakyRelu|Elu|Gelu|Silu|Mish|Sigmoid|Softplus|Add|Mul|Div|Cat|Clone|ToCopy|View"
    r"|UnsafeView|ReshapeAlias|Squeeze|Unsqueeze|Native(LayerNorm|BatchNorm|Dropout))Backward"
)
_HAS_A_MODE = re.compile("Dropout|BatchNorm")
_SAME_WEIGHTS = 1e-4
"""Averaging a target network with its equal moves it by rounding."""
_FAINT = 0.1
"""The norm of a layer's typical row. Three layers with a gain of 0.01 hide any observation."""


@dataclass
class _Rows:
    keys: list[int]
    network: float
    feeds_a_layer: bool = False


class _Entering(threading.local):
    rows: _Rows | None = None


class SampleRecorder:
    def __init__(self, torch: Any, log: Log, intervention: Intervention) -> None:
        self._torch, self._log, self._intervention = torch, log, intervention
        self._swapped = {leading(key, intervention.key_columns) for key in intervention.swapped}
        self._numbers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._entering = _Entering()

    def install(self) -> None:
        self._torch.nn.modules.module.register_module_forward_pre_hook(self._before)
        self._torch.nn.modules.module.register_module_forward_hook(self._after)

    def _before(self, module: Any, args: Any) -> Any:
        self._entering.rows, learns = None, self._torch.is_grad_enabled()
        has_work = learns or self._swapped or self._intervention.amplifies
        if not has_work or (weight := self._weight_of(module, args)) is None:
            return None
        if self._intervention.amplifies:
            _amplify(self._torch, weight.detach())
        if not learns and not self._swapped:
            return None
        features = self._unbatched(args[0])
        if learns and (rows := _inherited(features)):
            self._entering.rows = rows
            return None
        network = sum(weight.detach().flatten()[:8].tolist())
        swaps = any(abs(network - each) < _SAME_WEIGHTS for each in self._intervention.networks)
        if not learns and not swaps:
            return None
        table = features.reshape(-1, features.shape[-1])
        first = _first_observed_column(table.detach())
        keys = list(map(key_of, table[:, first : first + KEY_COLUMNS].tolist()))
        if learns and any(keys):
            self._entering.rows = _Rows(keys, network)
        columns = self._intervention.key_columns
        chosen = [at for at, key in enumerate(keys) if leading(key, columns) in self._swapped]
        if not swaps or not chosen:
            return None
        factors = self._torch.ones_like(table)
        factors[chosen, first : first + columns] = -3
        factors, functorch = factors.reshape(features.shape), self._torch._C._functorch
        if features is not args[0]:
            factors = functorch._add_batch_dim(factors, 0, functorch.maybe_get_level(args[0]))
        return (args[0] * factors, *args[1:])

    def _unbatched(self, tensor: Any) -> Any:
        """Under `vmap`, the whole stack that a tensor stands for one slice of."""
        functorch = self._torch._C._functorch
        is_slice = type(tensor) is self._torch.Tensor and functorch.maybe_get_bdim(tensor) == 0
        return functorch.get_unwrapped(tensor) if is_slice else tensor

    def _weight_of(self, module: Any, args: Any) -> Any:
        """None unless it is a layer with parameters that is given real numbers."""
        if self._torch.compiler.is_compiling() or not args:
            return None
        if not all(isinstance(each, self._torch.nn.ParameterList) for each in module.children()):
            return None
        weight = self._unbatched(getattr(module, "weight", next(module.parameters(), None)))
        if not all(is_real(self._torch, tensor) for tensor in (weight, self._unbatched(args[0]))):
            return None
        return weight if args[0].is_floating_point() and args[0].dim() and args[0].numel() else None

    def _after(self, module: Any, args: Any, result: Any) -> None:
        rows, self._entering.rows = self._entering.rows, None
        if self._torch.compiler.is_compiling():
            return
        if not is_real(self._torch, output := self._unbatched(result)) or output.grad_fn is None:
            return
        if _HAS_A_MODE.search(kind := type(module).__name__) and getattr(module, "p", None) != 0:
            mode = TrainedInMode(self._number(module), kind, module.training)
            output.register_hook(lambda _: self._log.write(mode))
        if rows and result.shape[:-1] == args[0].shape[:-1]:
            rows.keys = rows.keys * (output.shape[:-1].numel() // len(rows.keys))  # An ensemble.
            output.grad_fn.metadata[_ROWS] = rows
            layer = self._number(module)
            output.register_hook(lambda gradient: self._record(layer, rows, gradient))

    def _number(self, module: Any) -> int:
        return self._numbers.setdefault(module, len(self._numbers))

    def _record(self, layer: int, rows: _Rows, gradient: Any) -> None:
        if not rows.feeds_a_layer and is_real(self._torch, gradient):
            sizes = gradient.detach().double().abs().sum(-1).flatten().tolist()
            self._log.write(Samples(layer, gradient.shape[-1], rows.network, rows.keys, sizes))


def _amplify(torch: Any, weight: Any) -> None:
    """Add the same noise to a faint layer in every run, and in its target network."""
    if weight.dim() > 1 and weight.norm() ** 2 < _FAINT**2 * weight.shape[:-1].numel():
        noise = torch.arange(weight.numel(), dtype=torch.float64).square().sin()
        weight += (noise / weight.shape[-1] ** 0.5).reshape(weight.shape).to(weight)


def _first_observed_column(table: Any) -> int:
    """A critic may be given the action first. That is seldom on the script's grid."""
    is_on_grid = ((table.float() * GRID) % 2 - 1).abs() < 0.01
    return int((is_on_grid.float().mean(0) > 0.5).int().argmax())


def _inherited(features: Any) -> _Rows | None:
    def passes(node: Any) -> bool:
        return _ROWS not in node.metadata and bool(_KEEPS_ROWS.match(node.name()))

    nodes = nodes_from([features.grad_fn], passes) if features.grad_fn else []
    found = [node.metadata[_ROWS] for node in nodes if _ROWS in node.metadata]
    if not found or any(rows.keys != found[0].keys for rows in found):
        return None
    if len(found[0].keys) * features.shape[-1] != features.numel():
        return None
    for rows in found:
        rows.feeds_a_layer = True
    return _Rows(found[0].keys, found[0].network)


class Freezer(StepListener):
    """Puts the weights back after each step, so that no gradient depends on an earlier one."""

    def __init__(self) -> None:
        self._kept: list[tuple[Any, Any]] = []

    def optimizer_made(self, optimizer: Any) -> None:
        hold_normalisers()

    def gradients_ready(self, optimizer: Any, loss: Any) -> Any:
        held = (each for group in optimizer.param_groups for each in group["params"])
        self._kept = self._kept or [(p, p.detach().clone()) for p in held if p.grad is not None]
        return loss

    def step_done(self, optimizer: Any) -> None:
        for parameter, value in self._kept:
            parameter.data.copy_(value)
        self._kept = []

    step_failed = step_done
