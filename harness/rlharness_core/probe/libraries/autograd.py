"""Find the tensors that get gradients, also those that no optimizer holds."""

import functools
import sys
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

_FIRST_CALLS = 8
"""A line's first graphs are all walked, since it may serve several losses. Later ones thin out."""


class Leaves:
    """Samples the graphs that are differentiated. An input is in one, and a parameter in many."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._calls: Counter[object] = Counter()
        self._seen: dict[int, Any] = {}
        self._lasting: list[Any] = []
        for name, argument in (("backward", "tensors"), ("grad", "outputs")):
            setattr(torch.autograd, name, self._watched(getattr(torch.autograd, name), argument))

    def take(self, *, at_the_end: bool) -> list[Any]:
        """Those that were in two graphs since last asked. At the end, all that are alive."""
        references, self._lasting = [*self._seen.values()] if at_the_end else self._lasting, []
        return [leaf for reference in references if (leaf := reference()) is not None]

    def _watched(self, function: Any, argument: str) -> Any:
        @functools.wraps(function)
        def differentiate(*args: Any, **kwargs: Any) -> Any:
            if not self._torch.compiler.is_compiling():
                self._sample(args[0] if args else kwargs.get(argument))
            return function(*args, **kwargs)

        return differentiate

    def _sample(self, losses: Any) -> None:
        frame: Any = sys._getframe(2)
        while frame.f_back and frame.f_globals.get("__name__") == "torch._tensor":
            frame = frame.f_back
        self._calls[site := (frame.f_code, frame.f_lineno)] += 1
        distributed = self._torch.distributed
        # A sharded model's leaves are gathered copies, whose memory comes and goes.
        if distributed.is_available() and distributed.is_initialized():
            return
        if self._calls[site] <= _FIRST_CALLS or self._calls[site].bit_count() == 1:
            leaves = (node.variable for node in nodes_of(losses) if hasattr(node, "variable"))
            for leaf in (leaf for leaf in leaves if is_real(self._torch, leaf)):
                if id(leaf) in self._seen and self._seen[id(leaf)]() is leaf:
                    self._lasting.append(self._seen[id(leaf)])
                else:
                    self._seen[id(leaf)] = weakref.ref(leaf)


def is_real(torch: Any, tensor: Any) -> bool:
    """The compiler and `torch.func` differentiate stand-ins that have no memory."""
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and not (
        torch._is_functional_tensor(tensor)
        or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


def nodes_of(losses: Any) -> list[Any]:
    roots = losses if isinstance(losses, list | tuple) else [losses]
    return nodes_from([node for root in roots if (node := getattr(root, "grad_fn", None))])


def nodes_from(roots: list[Any], passes: Callable[[Any], bool] = lambda _: True) -> list[Any]:
    """The graph behind these nodes, up to and with those that it cannot pass."""
    nodes, visited = [*roots], set(roots)
    for node in nodes:  # The list grows as it is walked.
        for earlier, _ in node.next_functions if passes(node) else ():
            if earlier is not None and earlier not in visited:
                visited.add(earlier)
                nodes.append(earlier)
    return nodes
