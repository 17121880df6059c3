"""Measure the head against the base at every step of a replay."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from rlharness_core.checking.compare.difference import Difference, in_stream, shorter_evaluation
from rlharness_core.checking.compare.evaluations import evaluation_length, first_evaluation_event
from rlharness_core.checking.compare.replay import distances
from rlharness_core.checking.compare.replay.blocks import Array, row_width, spans, unpack
from rlharness_core.checking.compare.replay.distances import norm, relative_norm, subtract
from rlharness_core.checking.compare.replay.flips import Key, Measure, Outlier, Pattern
from rlharness_core.checking.compare.replay.follower import Observer, Pair, Update
from rlharness_core.checking.compare.replay.gradients import GradientMeter
from rlharness_core.checking.compare.tolerances import FLOAT32_TOLERANCE, HyperparameterError
from rlharness_core.checking.model.trace import Stream, Tensor, Trace
from rlharness_core.probe.wire.messages import Packed
from rlharness_core.probe.wire.signals import ENVIRONMENT_FIELDS, EventField, Signal
from rlharness_core.probe.wire.values import Flat
from rlharness_core.records.text import scientific

CLOSE_TOGETHER = (8, 10)
"""The replay stops once 8 of 10 consecutive updates of a parameter are outliers."""
MOST_OUTLIERS = 400
_MOST_OUTLIERS_IN_A_STREAM = 4
_PLOTTED_POINTS = 500
_DRIFT_FACTOR = 100


class ErrorMeter(Observer):
    def __init__(
        self, base: Trace, head: Trace, ignored: Collection[object], tolerance: float
    ) -> None:
        super().__init__(dict.fromkeys(ignored, 0))
        self._base, self._head, self.tolerance = base, head, tolerance
        self.largest_error = 0.0
        """Of the values within the tolerance."""
        self.errors: dict[str, dict[int, float]] = defaultdict(dict)
        self.outliers: list[Outlier] = []
        self.certain: Difference | None = None
        """A difference in training that rounding cannot explain."""
        self.in_evaluation: list[Difference] = []
        """Such differences in evaluations. The replay goes on, and leaves those streams alone."""
        self.longer_evaluations: set[object] = set()
        self.first_other_draw: Difference | None = None
        self.drifted = False
        """Whether `certain` is an environment that rounding carried away bit by bit."""
        self.overwhelmed = False
        self._steps_by_rank = Counter[str]()
        self.optimizer_step = 0
        self._bucket = max(len(head.step_times_ns) // _PLOTTED_POINTS, 1)
        self._gradients = GradientMeter(tolerance, partial(self._at_update, "gradient"))
        self._step_sizes: dict[object, distances.RecentScale] = defaultdict(distances.RecentScale)
        self._drifts: dict[object, distances.SummedError] = defaultdict(distances.SummedError)
        self._elements: dict[object, distances.ElementScales] = defaultdict(distances.ElementScales)
        self._groups: dict[object, HyperparameterError] = defaultdict(HyperparameterError)
        self._stream_errors: dict[str, float] = defaultdict(float)
        self._recent_outliers: dict[object, list[int]] = defaultdict(list)
        self._evaluation_starts: dict[str, float] = {}

    @property
    def has_seen_enough(self) -> bool:
        return self.certain is not None or self.overwhelmed

    def finish(self) -> None:
        """Call after a replay that ran to its end."""
        self.outliers += self._gradients.drift_outliers()

    def _passes(self, signal: Signal, error: float, tolerance: float | None = None) -> bool:
        if self.has_seen_enough:
            return True
        point = math.ceil(self.optimizer_step / self._bucket) * self._bucket
        self.errors[signal][point] = max(self.errors[signal].get(point, 0.0), error)
        if error > (tolerance or self.tolerance):
            return False
        self.largest_error = max(self.largest_error, error)
        return True

    def _sized(self, difference: Difference, error: float, remark: str = "") -> Difference:
        barely = "just over " if scientific(error) == scientific(self.tolerance) else ""
        amount = f" by {barely}{scientific(error)}" if error < 1e6 else ""
        is_over = amount and error > self.tolerance
        limit = f" (rounding would be under {scientific(self.tolerance)})" if is_over else ""
        detail = f"{difference.detail}{amount}{remark and ' '}{remark}{limit}"
        return replace(difference, detail=detail, size=error)

    def _is_crowded(self, outlier: Outlier, source: object, many: int, within: float) -> bool:
        self.outliers.append(outlier)
        numbers = self._recent_outliers[source]
        numbers.append(outlier.worst[2])
        crowded = len(numbers) >= many and numbers[-1] - numbers[-many] < within
        return crowded or sum(map(len, self._recent_outliers.values())) >= MOST_OUTLIERS

    def _evaluates(self, old: Stream, new: Stream, event: int) -> bool:
        if old.id not in self._evaluation_starts:
            start = first_evaluation_event(self._base, self._head, old, new)
            self._evaluation_starts[old.id] = start
        return event >= self._evaluation_starts[old.id]

    def before_action(
        self, old: Stream, new: Stream, event: int, updates: int, was_reset: bool
    ) -> None:
        if not self._evaluates(old, new, event):
            return
        length = evaluation_length(self._base, old, event, updates, was_reset)
        if length != "same":
            self.released[old.id] = event
            self.longer_evaluations |= {old.id} if length == "longer" else set()
            self.in_evaluation += [shorter_evaluation(old, new, event)] * (length == "shorter")

    def event(
        self, old: Stream, new: Stream, event: int, own: Sequence[Flat], base: Sequence[Flat]
    ) -> None:
        for field, own_value, base_value in zip(ENVIRONMENT_FIELDS, own, base, strict=True):
            recent = self._elements[old.id, field.scaled_like or field.name]
            if base_value.data:
                recent.add(base_value.data)
            if own_value.data != base_value.data and self.forces(old, event):
                self._field(old, new, event, field, own_value, base_value, recent)

    def _field(
        self,
        old: Stream,
        new: Stream,
        event: int,
        field: EventField,
        own: Flat,
        base: Flat,
        recent: distances.ElementScales,
    ) -> None:
        """error = max_i |Δ_i| / the recent size of element i. Whole numbers must be equal."""
        bits = {own.bits, base.bits} - {0}
        error_of: Callable[[Array], float] = _any_difference
        if bits and len(own.data) == len(base.data):
            error_of = partial(distances.relative_maximum, scales=recent.scales())
        delta = subtract(np.frombuffer(own.data), np.frombuffer(base.data))
        error = error_of(delta)
        tolerance = self.tolerance if bits == {64} else max(self.tolerance, FLOAT32_TOLERANCE)
        evaluates = self._evaluates(old, new, event)
        if self._passes("evaluation" if evaluates else field.signal, error, tolerance):
            if field.signal == "observation":
                self._stream_errors[old.id] = max(self._stream_errors[old.id], error)
            return
        difference = self._sized(in_stream(old, new, field, event, in_evaluation=evaluates), error)
        if field.can_flip:
            key = (old.id, new.id, event)
            measures: dict[Key, Measure] = {
                key: lambda head, base: error_of(subtract(head, base)) / tolerance
            }
            outlier = Outlier(difference, key, Pattern.of(delta), measures)
            if not self._is_crowded(outlier, old.id, _MOST_OUTLIERS_IN_A_STREAM, math.inf):
                return
            if not evaluates:
                self.overwhelmed = True
                return
        if evaluates:
            earlier = [o for o in self.outliers if o.difference.subject == old.id]
            earlier = [o for o in earlier if o.difference.kind == "evaluation"]
            self.outliers = [outlier for outlier in self.outliers if outlier not in earlier]
            self.in_evaluation.append(earlier[0].difference if earlier else difference)
            self.released[old.id] = event
        else:
            self.certain = difference
            drift = self._stream_errors[old.id] * _DRIFT_FACTOR
            self.drifted = field.signal == "observation" and error < drift

    def state(self, old: Tensor, new: Tensor, value: Pair, previous: Packed | None) -> None:
        """error = ‖Δx beyond its last bits‖ / max(‖x − previous x‖, 0.02 ‖x‖), now and summed."""
        if not value.differs or old.id in self.released:
            return
        now, summed = 0.0, 0.0
        for span in spans(value.base.elements):
            base = unpack(value.base, span)
            moved = norm(base if previous is None else subtract(base, unpack(previous, span)))
            floor = distances.STATE_FLOOR * norm(base)
            delta = subtract(unpack(value.own, span), base)
            excess = distances.beyond_last_bits(delta, base)
            now = max(now, relative_norm(excess, max(moved, floor)))
            if previous is not None and math.isfinite(now):
                summed = max(summed, self._drifts[new.id, span.start].add(delta, base, moved))
        at_start = previous is None and new.is_parameter
        signal: Signal = "initial_parameters" if at_start else "parameters"
        if not self._passes(signal, max(now, summed)):
            name, steps = self._head.label(new), self._steps_by_rank[new.rank]
            what = "starts from values that differ" if at_start else "differs between updates"
            at = Difference(signal, f"{name} {what}", steps + bool(steps or not at_start))
            at = replace(at, parameter=name, subject=None if old.updates else old.id)
            remark = "" if now > self.tolerance else "in all, a little at every step"
            self.certain = self._sized(at, now if now > self.tolerance else summed, remark)

    def drawn_otherwise(self, family: str, error: float) -> None:
        """Such a draw is not replaced, so it also shows in whatever it is used for."""
        detail = f"the distribution of a draw of {family} values differs"
        at = Difference("draw", detail, self.optimizer_step + 1)
        self.first_other_draw = self.first_other_draw or self._sized(at, error)

    def gradients(self, updates: Sequence[Update]) -> None:
        if not updates:
            return
        rank = updates[0].new.rank
        self._steps_by_rank[rank] += 1
        self.optimizer_step = self._steps_by_rank[rank]
        error, outliers = self._gradients.measure(updates)
        if not self._passes("gradient", error):
            self.overwhelmed = self._is_crowded(outliers[0], updates[0].new.id, *CLOSE_TOGETHER)
        elif not self.has_seen_enough:
            self.outliers += outliers
        for update in updates:
            error, detail = self._groups[update.new.id](*update.hyperparameters)
            if error and not self._passes("hyperparameter", error):
                name = self._head.label(update.new)
                at = Difference("hyperparameter", detail, self.optimizer_step, parameter=name)
                self.certain = replace(at, size=error)

    def results(self, updates: Sequence[Update], own: Sequence[Packed]) -> None:
        """error = ‖Δ(θ' − θ) beyond the last bits of θ'‖ / recent ‖θ' − θ‖, for equal gradients."""
        for update, result in zip(updates, own, strict=True):
            self.optimizer_step = self._steps_by_rank[update.new.rank]
            elements, error = update.base_result.elements, 0.0
            for span in spans(elements, row_width(update.old.shape, elements)):
                after = unpack(update.base_result, span)
                moved = subtract(after, unpack(update.before.base, span))
                distance = norm(moved)
                scale = self._step_sizes[update.new.id, span.start](distance)
                self._gradients.add_step(update, span, distance, norm(after))
                if Pair(result, update.base_result).differs:
                    own_move = subtract(unpack(result, span), unpack(update.before.own, span))
                    delta = subtract(own_move, moved)
                    excess = distances.beyond_last_bits(delta, after)
                    error = max(error, relative_norm(excess, scale))
            if not self._passes("parameters", error):
                self.certain = _blaming_switch(self._at_update("parameters", update, error), update)

    def _at_update(
        self, signal: Signal, update: Update, error: float, remark: str = ""
    ) -> Difference:
        name, what = self._head.label(update.new), "gradient" if signal == "gradient" else "update"
        at = Difference(signal, f"the {what} of {name} differs", self.optimizer_step)
        return self._sized(replace(at, parameter=name), error, remark)


def _blaming_switch(difference: Difference, update: Update) -> Difference:
    """Name the optimizer's switch, such as `amsgrad`, if one differs."""
    base, head = update.hyperparameters
    for key in base.keys() & head.keys():
        if isinstance(base[key], bool) and base[key] != head[key]:
            detail = f"{key} is {head[key]} in the head: {difference.detail}"
            difference = replace(difference, signal="hyperparameter", detail=detail)
    return difference


def _any_difference(delta: Array) -> float:
    return math.inf if delta.any() else 0.0
