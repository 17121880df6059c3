"""Measure the head against the base at every step of a replay."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rlharness_core.checking.difference import Difference, in_stream
from rlharness_core.checking.digests import compared_events
from rlharness_core.checking.replay import distances
from rlharness_core.checking.replay.distances import Array, norm, relative_norm, subtract, unpack
from rlharness_core.checking.replay.follower import Pair, Update
from rlharness_core.checking.tolerances import (
    FLOAT32_TOLERANCE,
    HyperparameterError,
    tolerance_of,
)
from rlharness_core.checking.trace import Stream, Tensor, Trace
from rlharness_core.probe.messages import Packed
from rlharness_core.probe.signals import Signal
from rlharness_core.probe.values import Flat
from rlharness_core.records.text import scientific

Key = tuple[object, int]
"""The base's tensor or stream, and the number of its update or event."""

CLOSE_TOGETHER = (8, 10)
"""So many outliers within so many values of one kind are too many to go on."""
MOST_OUTLIERS = 400
_MOST_STREAM_OUTLIERS = 4
_PLOTTED_POINTS = 500
_KEPT_ELEMENTS = 1 << 14
_DRIFT_FACTOR = 100


@dataclass(frozen=True, eq=False)
class Outlier:
    """A value over the tolerance, of a kind that a flip on a threshold can cause."""

    difference: Difference
    error_metrics: dict[Key, Callable[[Array], float]]
    """For each value of this step, its error as a multiple of the tolerance."""
    worst: Key
    delta: Array
    """`thinned` difference of the worst value."""

    @property
    def size(self) -> float:
        return self.difference.size or 0.0


def thinned(delta: Array) -> Array:
    """Evenly spread elements. The odd stride keeps them from falling into one column."""
    return delta[:: (delta.size // _KEPT_ELEMENTS) | 1].copy()


class ErrorMeter:
    def __init__(self, base: Trace, head: Trace, ignored: Collection[object]) -> None:
        self._base, self._head = base, head
        self._released = set(ignored)
        self.tolerance = tolerance_of([base, head])
        self.optimizer_steps = 0
        self.largest_error = 0.0
        """Of the values within the tolerance."""
        self.errors: dict[str, dict[int, float]] = defaultdict(dict)
        self.outliers: list[Outlier] = []
        self.certain: Difference | None = None
        """A difference that no flip can explain."""
        self.drifted = False
        """Whether `certain` is an environment that rounding carried away bit by bit."""
        self.overwhelmed = False
        self._bucket = max(len(head.step_times_ns) // _PLOTTED_POINTS, 1)
        self._scales: dict[object, distances.RecentScale] = defaultdict(distances.RecentScale)
        self._elements: dict[object, distances.ElementScales] = {}
        self._groups: dict[object, HyperparameterError] = defaultdict(HyperparameterError)
        self._stream_errors: dict[str, float] = defaultdict(float)
        self._recent_outliers: dict[object, list[int]] = defaultdict(list)
        self._compared = {s.id: compared_events(base, s) for s in base.streams.values()}

    @property
    def has_seen_enough(self) -> bool:
        return self.certain is not None or self.overwhelmed

    def forces(self, old: Stream) -> bool:
        return old.id not in self._released

    def _passes(self, signal: Signal, error: float, tolerance: float | None = None) -> bool:
        if self.has_seen_enough:
            return True
        point = math.ceil(self.optimizer_steps / self._bucket) * self._bucket
        self.errors[signal][point] = max(self.errors[signal].get(point, 0.0), error)
        if error > (tolerance or self.tolerance):
            return False
        self.largest_error = max(self.largest_error, error)
        return True

    def _sized(self, difference: Difference, error: float) -> Difference:
        barely = "just over " if scientific(error) == scientific(self.tolerance) else ""
        amount = f" by {barely}{scientific(error)}" if math.isfinite(error) else ""
        limit = f" (rounding would be under {scientific(self.tolerance)})" if amount else ""
        return replace(difference, detail=f"{difference.detail}{amount}{limit}", size=error)

    def _outlier(self, outlier: Outlier, many: int, within: float) -> None:
        self.outliers.append(outlier)
        numbers = self._recent_outliers[
            outlier.difference.stream or next(iter(outlier.error_metrics))[0]
        ]
        numbers.append(outlier.worst[1])
        crowded = len(numbers) >= many and numbers[-1] - numbers[-many] < within
        self.overwhelmed = crowded or len(self.outliers) >= MOST_OUTLIERS

    def event(
        self, old: Stream, new: Stream, event: int, own: Sequence[Flat], base: Sequence[Flat]
    ) -> None:
        is_metric = old.kind == "metric"
        for field, (mine, my_bits), (theirs, their_bits) in zip(old.fields, own, base, strict=True):
            key = (old.id, field.scaled_like or field.name)
            if key not in self._elements:
                self._elements[key] = distances.ElementScales(distances.METRIC_FLOOR * is_metric)
            if theirs:
                self._elements[key].add(theirs)
            if mine == theirs:
                continue
            delta = subtract(np.frombuffer(mine), np.frombuffer(theirs))
            bits = {my_bits, their_bits} - {0}
            error_metric: Callable[[Array], float] = _any_difference
            if bits and len(mine) == len(theirs):
                error_metric = partial(
                    distances.relative_maximum, scales=self._elements[key].scales()
                )
            error = error_metric(delta)
            tolerance = self.tolerance if bits == {64} else FLOAT32_TOLERANCE
            signal = field.signal
            if event >= self._compared[old.id]:
                if error > tolerance:
                    self._released.add(old.id)
                continue
            if self._passes(signal, error, tolerance):
                if signal == "observation":
                    self._stream_errors[old.id] = max(self._stream_errors[old.id], error)
                continue
            difference = self._sized(in_stream(old, new, field, event), error)
            if field.can_flip:
                error_metrics = {(old.id, event): partial(_in_tolerances, error_metric, tolerance)}
                outlier = Outlier(
                    difference, dict(error_metrics.items()), (old.id, event), thinned(delta)
                )
                self._outlier(outlier, _MOST_STREAM_OUTLIERS, math.inf)
            else:
                self.certain = difference
                drift = self._stream_errors[old.id] * _DRIFT_FACTOR
                self.drifted = signal == "observation" and error < drift

    def state(self, old: Tensor, new: Tensor, value: Pair, previous: Packed | None) -> None:
        """error = ‖Δx beyond its last bits‖ / max(‖x − previous x‖, 0.02 ‖x‖)."""
        if value.own == value.base or old.id in self._released:
            return
        base = unpack(value.base)
        moved = norm(base if previous is None else subtract(base, unpack(previous)))
        scale = max(moved, distances.STATE_FLOOR * norm(base))
        delta = distances.beyond_last_bits(subtract(unpack(value.own), base), base)
        error = relative_norm(delta, scale)
        at_start = previous is None and new.is_parameter
        signal: Signal = "initial_parameters" if at_start else "parameters"
        if not self._passes(signal, error):
            name = self._head.label(new)
            what = "starts from values that differ" if at_start else "differs between updates"
            optimizer_step = self.optimizer_steps + (not at_start or bool(self.optimizer_steps))
            at = Difference(signal, f"{name} {what}", optimizer_step, parameter=name)
            self.certain = self._sized(replace(at, subject=None if old.updates else old.id), error)

    def gradients(self, updates: Sequence[Update]) -> None:
        """error = ‖Δg‖ / max(recent ‖g‖, 0.1 · the ‖g‖ that its layer's largest elements give).

        The second term is for a bias whose gradient is zero but for rounding, as before a norm.
        """
        self.optimizer_steps += 1
        bases = [unpack(update.gradient.base) for update in updates]
        scales, per_element = [], defaultdict[int, float](float)
        for update, base in zip(updates, bases, strict=True):
            scales.append(self._scales["gradient", update.old.id](norm(base)))
            if len(update.old.shape) > 1:
                typical = scales[-1] / math.sqrt(max(base.size, 1))
                per_element[update.old.layer] = max(per_element[update.old.layer], typical)
        error_metrics: dict[Key, Callable[[Array], float]] = {}
        worst: tuple[float, Update, Array] | None = None
        for update, base, scale in zip(updates, bases, scales, strict=True):
            if update.old.name.endswith("bias"):
                typical = per_element[update.old.layer] * math.sqrt(base.size)
                scale = max(scale, distances.LAYER_FLOOR * typical)
            key = (update.old.id, update.number)
            error_metrics[key] = partial(relative_norm, scale=scale * self.tolerance)
            if update.gradient.own != update.gradient.base:
                delta = subtract(unpack(update.gradient.own), base)
                error = relative_norm(delta, scale)
                if worst is None or error > worst[0]:
                    worst = (error, update, delta)
        if not self._passes("gradient", worst[0] if worst else 0.0) and worst:
            error, update, delta = worst
            difference = self._at_update(update, "gradient", "the gradient", error)
            outlier = Outlier(
                difference, error_metrics, (update.old.id, update.number), thinned(delta)
            )
            self._outlier(outlier, *CLOSE_TOGETHER)
        for update in updates:
            error, detail = self._groups[update.old.id](*update.hyperparameters)
            if error and not self._passes("hyperparameter", error):
                name = self._head.label(update.new)
                at = Difference("hyperparameter", detail, self.optimizer_steps, parameter=name)
                self.certain = replace(at, size=error)

    def results(self, updates: Sequence[Update], own: Sequence[Packed]) -> None:
        """error = ‖Δ(θ' − θ) beyond the last bits of θ'‖ / recent ‖θ' − θ‖, for equal gradients."""
        for update, result in zip(updates, own, strict=True):
            after = unpack(update.base_result)
            moved = subtract(after, unpack(update.before.base))
            scale = self._scales["update", update.old.id](norm(moved))
            error = 0.0
            if result != update.base_result:
                delta = subtract(unpack(result), after)
                if update.before.own != update.before.base:
                    delta = subtract(subtract(unpack(result), unpack(update.before.own)), moved)
                error = relative_norm(distances.beyond_last_bits(delta, after), scale)
            if not self._passes("parameters", error):
                self.certain = self._at_update(update, "parameters", "the update", error)
                self._blame_switch(update)

    def _blame_switch(self, update: Update) -> None:
        base, head = update.hyperparameters
        for key in base.keys() & head.keys():
            if self.certain and isinstance(base[key], bool) and base[key] != head[key]:
                detail = f"{key} is {head[key]} in the head: {self.certain.detail}"
                self.certain = replace(self.certain, signal="hyperparameter", detail=detail)

    def _at_update(self, update: Update, signal: Signal, what: str, error: float) -> Difference:
        name = self._head.label(update.new)
        at = Difference(signal, f"{what} of {name} differs", self.optimizer_steps, parameter=name)
        return self._sized(at, error)


def _any_difference(delta: Array) -> float:
    return math.inf if delta.any() else 0.0


def _in_tolerances(error_metric: Callable[[Array], float], tolerance: float, delta: Array) -> float:
    return error_metric(delta) / tolerance
