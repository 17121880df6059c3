"""Random draws as a signal of a replay: the leader shows its own, and a follower is given them.

A uniform or normal draw is passed on in standard form, so that the follower's own location and
scale still count. Any other draw is passed on only if its parameters are the follower's too.
"""

import linecache
import math
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from ..libraries.environments import current_call
from ..wire import messages
from ..wire.link import Link
from . import tensors
from .identity import rank

_TOLERANCE = 1e-4
_JITTERED_TOLERANCE = 3e-3


class Law(NamedTuple):
    """What a draw is drawn from."""

    family: str
    location: Any = None
    scale: Any = None
    parameters: Callable[[Any], Any] | None = None
    """For a family with no standard form: its parameters, given the values that were drawn."""


def with_parameters(family: str, *parameters: Any) -> Law:
    def flat(values: Any) -> Any:
        torch = sys.modules["torch"]
        given = [as_numbers(each).flatten() for each in parameters if each is not None]
        return torch.cat([*given, torch.zeros(1, dtype=torch.float64)])

    return Law(family, parameters=flat)


def categorical(weights: Any) -> Law:
    """A row of probabilities is summed up by those of its samples and by two projections."""

    def summary(samples: Any) -> Any:
        torch = sys.modules["torch"]
        rows = as_numbers(weights).reshape(-1, as_numbers(weights).shape[-1])
        rows = rows / rows.sum(-1, keepdim=True)
        chosen = samples.long().reshape(len(rows), -1).clamp(0, rows.shape[1] - 1)
        wave = torch.arange(rows.shape[1], dtype=torch.float64).square().sin()
        return torch.cat([rows.gather(1, chosen).flatten(), rows.norm(dim=1), 1 + rows @ wave])

    return Law("categorical", parameters=summary)


def as_numbers(value: Any) -> Any:
    torch = sys.modules["torch"]
    if isinstance(value, torch.Tensor):
        return tensors.dense(value.detach()).to(torch.float64)
    return torch.tensor(value, dtype=torch.float64, device="cpu")


class _Nesting(threading.local):
    inside = False


class Draws:
    def __init__(self, link: Link, tree: str) -> None:
        self._link, self._tree, self._nesting = link, f"{tree}/", _Nesting()
        self.shares_all = link.options.shares_draws
        """Otherwise only a sample that rounding has tipped is passed on."""

    @property
    def is_open(self) -> bool:
        """An environment's own draws follow from its seed, and are left alone."""
        return not (self._nesting.inside or current_call.inside) and "torch" in sys.modules

    def drawn(self, draw: Callable[[], Any], law: Law, state: Callable[[], int]) -> tuple[Any, Any]:
        """The result of `draw`, and the numbers to put in its place if there are any."""
        if not self.is_open:
            return draw(), None
        self._nesting.inside = True
        try:
            before, result = state(), draw()
            return result, self._exchange(result, law, before) if state() != before else None
        finally:
            self._nesting.inside = False

    def _exchange(self, result: Any, law: Law, state: int) -> Any:
        own, spool = as_numbers(result), self._link.options.spool
        if law.parameters is None:
            location, scale = as_numbers(law.location), as_numbers(law.scale)
            shown, parameters = ((own - location) / scale).nan_to_num(0.0), None
        else:
            shown, parameters = own, tensors.pack(law.parameters(own), spool)
        site = self._call_site() if self.shares_all else ()
        draw = messages.Draw(
            law.family, rank(), site, state, tensors.pack(shown, spool), parameters
        )
        if not self._link.follows:
            self._link.tell(draw)
            return None
        base: messages.Draw | None = self._link.ask(draw)
        if base is None or (base.values.digest == draw.values.digest and base.state == state):
            return None
        values = _unpacked(base.values).reshape(own.shape)
        if law.parameters is None:
            return location + scale * values
        error = _error(law.parameters(values), _unpacked(base.parameters))
        if error <= (_JITTERED_TOLERANCE if self._link.options.jitter_pattern else _TOLERANCE):
            return values
        if self.shares_all:
            self._link.tell(messages.DrawnOtherwise(law.family, error))
        return None

    def _call_site(self) -> tuple[str, ...]:
        """The project's lines that led to the draw, which say what it is for."""
        frame: Any = sys._getframe(1)
        lines = []
        while frame is not None:
            if frame.f_code.co_filename.startswith(self._tree):
                lines.append(linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip())
            frame = frame.f_back
        return tuple(lines)


def _unpacked(packed: Any) -> Any:
    torch = sys.modules["torch"]
    values = torch.empty(packed.elements, dtype=torch.float64, device="cpu")
    tensors.overwrite(values, packed)
    return values


def _error(own: Any, base: Any) -> float:
    """max_i |Δ_i| / max(|x_i|, 0.01). Whole numbers, such as the ends of a range, must be equal."""
    if own.shape != base.shape:
        return math.inf
    if bool((base == base.round()).all() and (own == own.round()).all()):
        return math.inf if bool((own != base).any()) else 0.0
    return float(((own - base).abs() / base.abs().clamp(min=0.01)).nan_to_num(math.inf).max())
