"""Decide which tensor and which environment of the head stands for which of the base.

Values decide before names do, so renaming, reordering and splitting an optimizer change nothing.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from rlharness_core.checking.model.trace import Stream, Tensor, Trace

T = TypeVar("T")
_NEAR = 1e-3
_MOST_CANDIDATES = 250_000


@dataclass(frozen=True, eq=False)
class Pairing:
    tensors: list[tuple[Tensor, Tensor]]
    streams: list[tuple[Stream, Stream]]
    """Those whose seeds match, then those that were left over, in order."""


def first_mismatch(left: Sequence[Any], right: Sequence[Any]) -> int | None:
    """The first position at which both have an entry and the entries differ."""
    length = min(len(left), len(right))
    if left[:length] == right[:length]:
        return None
    return next(at for at in range(length) if left[at] != right[at])


def pair_up(base: Trace, head: Trace) -> Pairing:
    streams = _pair_streams(base, head)
    paired = {stream for pair in streams for stream in pair}

    def role(trace: Trace) -> list[tuple[Stream, bool]]:
        alone = (stream for stream in trace.streams.values() if stream not in paired)
        return [(stream, stream in trace.training_environments) for stream in alone]

    by_role = _cheapest_pairs(role(base), role(head), lambda s: (s[0].width, s[1]), lambda *_: ())
    streams += [(old, new) for (old, _), (new, _) in by_role]
    return Pairing(_pair_all_tensors(base, head), streams)


def _pair_all_tensors(base: Trace, head: Trace) -> list[tuple[Tensor, Tensor]]:
    """A rank that only the head has must do what the base's first does."""
    return [
        pair
        for rank in head.ranks
        if base.ranks
        for pair in _pair_tensors(base, head, rank if rank in base.ranks else base.ranks[0], rank)
    ]


def pair_as_in(base: Trace, head: Trace, other_run: Trace) -> Pairing:
    """Pair the head's tensors as they are paired in another run of it, as far as that one got."""
    own = pair_up(base, head)
    pairs = [
        (old, head.tensors[new.id])
        for old, new in _pair_all_tensors(base, other_run)
        if new.id in head.tensors
    ]
    taken = {tensor for pair in pairs for tensor in pair}
    return Pairing(pairs + [pair for pair in own.tensors if taken.isdisjoint(pair)], own.streams)


def _cheapest_pairs(
    base: Iterable[T],
    head: Iterable[T],
    group_of: Callable[[T], Hashable],
    cost: Callable[[T, T], tuple[float, ...] | None],
) -> list[tuple[T, T]]:
    """Pair within each group, cheapest first and else in order. A cost of None forbids a pair."""
    groups: dict[Hashable, tuple[list[T], list[T]]] = defaultdict(lambda: ([], []))
    for side, items in enumerate((base, head)):
        for item in items:
            groups[group_of(item)][side].append(item)
    pairs = []
    for olds, news in groups.values():
        reach = max(_MOST_CANDIDATES // max(len(olds), 1) // 2, 1)
        candidates = sorted(
            (price, abs(i - j), i, j)
            for i, old in enumerate(olds)
            for j in range(max(i - reach, 0), min(i + reach + 1, len(news)))
            if (price := cost(old, news[j])) is not None
        )
        free_old, free_new = set(range(len(olds))), set(range(len(news)))
        for *_, i, j in candidates:
            if i in free_old and j in free_new:
                free_old.remove(i)
                free_new.remove(j)
                pairs.append((olds[i], news[j]))
    return pairs


def _distance(left: list[float] | None, right: list[float] | None) -> float:
    """‖a − b‖ / max(‖a‖, ‖b‖) of two sketches."""
    if left == right:
        return 0.0
    if left is None or right is None or len(left) != len(right):
        return math.inf
    distance = math.dist(left, right) / max(math.hypot(*left), math.hypot(*right))
    return math.inf if math.isnan(distance) else distance


def start_apart(old: Tensor, new: Tensor) -> bool:
    """Whether two tensors' first values differ by more than rounding."""
    return old.initial != new.initial and _distance(old.sketch, new.sketch) > _NEAR


def _pair_tensors(
    base: Trace, head: Trace, base_rank: str, head_rank: str
) -> list[tuple[Tensor, Tensor]]:
    layer_sketches = [_layer_sketches(trace) for trace in (base, head)]

    def cost(old: Tensor, new: Tensor) -> tuple[float, ...] | None:
        starts_apart = start_apart(old, new)
        renamed = old.name != new.name
        if starts_apart and renamed and not (old.updates and new.updates):
            return None
        layers = layer_sketches[0][old.id[0], old.layer], layer_sketches[1][new.id[0], new.layer]
        other_layer = _distance(*layers) > _NEAR
        if other_layer and renamed and not old.updates and not new.updates:
            return None
        gradient_distance = _distance(old.first_gradient, new.first_gradient)
        return (
            starts_apart,
            bool(old.updates) != bool(new.updates),
            old.results != new.results,
            other_layer,
            old.final != new.final,
            gradient_distance > _NEAR,
            old.id[0] != new.id[0],
            renamed,
            old.root != new.root,
            gradient_distance if renamed else 0.0,
        )

    olds = [tensor for tensor in base.tensors.values() if tensor.rank == base_rank]
    news = [tensor for tensor in head.tensors.values() if tensor.rank == head_rank]
    pairs = _cheapest_pairs(olds, news, lambda tensor: math.prod(tensor.shape), cost)
    return sorted(pairs, key=lambda pair: pair[1].id)


def _layer_sketches(trace: Trace) -> dict[tuple[str, int], list[float]]:
    """Each layer's largest tensor: a bias of zeros is known by the weight beside it."""
    by_size = sorted(trace.tensors.values(), key=lambda tensor: math.prod(tensor.shape))
    return {(tensor.id[0], tensor.layer): tensor.sketch for tensor in by_size}


def _pair_streams(base: Trace, head: Trace) -> list[tuple[Stream, Stream]]:
    training = {id(stream) for trace in (base, head) for stream in trace.training_environments}

    def cost(old: Stream, new: Stream) -> tuple[float, ...]:
        shorter = min(len(old.times_ns), len(new.times_ns))
        mismatches = map(first_mismatch, old.columns, new.columns)
        agreed = min((at for at in mismatches if at is not None), default=shorter)
        other_role = (id(old) in training) != (id(new) in training)
        return other_role, -agreed, old.id != new.id, abs(len(old.times_ns) - len(new.times_ns))

    sides = base.streams.values(), head.streams.values()
    return _cheapest_pairs(*sides, lambda stream: stream.name, cost)
