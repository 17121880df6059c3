"""Find the clipped probability ratios in the first losses, and record how far they are from 1."""

import functools
import math
import re
from typing import Any

from ..wire.log import Log
from ..wire.records import Ratios
from .autograd import nodes_of

_MOST_LOSSES = 256
"""A critic may have all of its epochs before the actor's first."""
_RESHAPES = "View|ReshapeAlias|Squeeze|Unsqueeze|Transpose|ToCopy"


def watch_ratio(torch: Any, log: Log) -> None:
    original, losses_left = torch.autograd.backward, _MOST_LOSSES

    @functools.wraps(original)
    def backward(*args: Any, **kwargs: Any) -> Any:
        nonlocal losses_left
        if losses_left and not torch.compiler.is_compiling():
            losses_left -= 1
            for node in nodes_of(args[0] if args else kwargs.get("tensors")):
                if (ratio := _clipped_ratio(node)) is not None:
                    node.next_functions[0][0].register_prehook(functools.partial(record, ratio))
                    break
        return original(*args, **kwargs)

    def record(ratio: Any, gradients: Any) -> None:
        """Without the entries that have no gradient, such as those of padding."""
        if gradients[0] is not None and (gaps := (ratio[gradients[0] != 0] - 1).abs()).numel():
            ordered = gaps.sort().values.tolist()
            log.write(Ratios(len(ordered), ordered[len(ordered) * 9 // 10], ordered[-1]))

    torch.autograd.backward = backward


def _clipped_ratio(node: Any) -> Any:
    """ρ if the node is clip(ρ, 1 − ε, 1 + ε′) or clip(log ρ, log(1 − ε), log(1 + ε))."""
    if not node.name().startswith("ClampBackward"):
        return None
    bounds = node._saved_min, node._saved_max
    if any(each is None or (hasattr(each, "numel") and each.numel() > 1) for each in bounds):
        return None
    (low, high), source = map(float, bounds), node.next_functions[0][0]
    if 0.5 <= low < 1 < high <= 1.5:
        source = _behind(source, _RESHAPES)
        is_quotient = _is(source, "Div") and math.isclose(low + high, 2)
        is_power = _is(source, "Exp") and _is_difference(source.next_functions[0][0])
        return node._saved_self.detach() if is_quotient or is_power else None
    is_log = -1 < low < -high < 0 and abs(math.exp(low) + math.exp(high) - 2) < 1e-6
    return node._saved_self.detach().exp() if is_log and _is_difference(source) else None


def _is_difference(node: Any) -> bool:
    return _is(_behind(node, f"Clamp|Sum|{_RESHAPES}"), "Sub")


def _behind(node: Any, operations: str) -> Any:
    while _is(node, operations):
        node = node.next_functions[0][0]
    return node


def _is(node: Any, operations: str) -> bool:
    return node is not None and bool(re.match(f"({operations})Backward", node.name()))
