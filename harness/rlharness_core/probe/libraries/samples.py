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
from ..wire.script import KEY_COLUMNS, Intervention, key_of, leading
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
        if not (learns or self._swapped) or (weight := self._weight_of(module, args)) is None:
            return None
        if learns and (rows := _inherited(args[0])):
            self._entering.rows = rows
            return None
        network = sum(weight.detach().flatten()[:8].tolist())
        swaps = any(abs(network - each) < _SAME_WEIGHTS for each in self._intervention.networks)
        if not learns and not swaps:
            return None
        table = args[0].reshape(-1, args[0].shape[-1])
        keys = list(map(key_of, table[:, :KEY_COLUMNS].tolist()))
        if learns and any(keys):
            self._entering.rows = _Rows(keys, network)
        columns = self._intervention.key_columns
        chosen = [at for at, key in enumerate(keys) if leading(key, columns) in self._swapped]
        if not swaps or not chosen:
            return None
        factors = self._torch.ones_like(table)
        factors[chosen, :columns] = -3
        return ((table * factors).reshape(args[0].shape), *args[1:])

    def _weight_of(self, module: Any, args: Any) -> Any:
        """None unless it is a layer with parameters that is given real numbers."""
        if self._torch.compiler.is_compiling() or not args:
            return None
        if not all(isinstance(each, self._torch.nn.ParameterList) for each in module.children()):
            return None
        weight = getattr(module, "weight", next(module.parameters(), None))
        if not all(is_real(self._torch, tensor) for tensor in (weight, args[0])):
            return None
        return weight if args[0].is_floating_point() and args[0].dim() and args[0].numel() else None

    def _after(self, module: Any, args: Any, output: Any) -> None:
        rows, self._entering.rows = self._entering.rows, None
        if self._torch.compiler.is_compiling() or not is_real(self._torch, output):
            return
        if output.grad_fn is None:
            return
        if _HAS_A_MODE.search(kind := type(module).__name__) and getattr(module, "p", None) != 0:
            mode = TrainedInMode(self._number(module), kind, module.training)
            output.register_hook(lambda _: self._log.write(mode))
        if rows and output.shape[:-1] == args[0].shape[:-1]:
            output.grad_fn.metadata[_ROWS] = rows
            layer = self._number(module)
            output.register_hook(lambda gradient: self._record(layer, rows, gradient))

    def _number(self, module: Any) -> int:
        return self._numbers.setdefault(module, len(self._numbers))

    def _record(self, layer: int, rows: _Rows, gradient: Any) -> None:
        if not rows.feeds_a_layer and is_real(self._torch, gradient):
            sizes = gradient.detach().double().abs().sum(-1).flatten().tolist()
            self._log.write(Samples(layer, gradient.shape[-1], rows.network, rows.keys, sizes))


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
