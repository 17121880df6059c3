"""Measure the head's gradients against the base's: by tensor, by row, and summed over the run."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from rlharness_core.checking.compare.difference import Difference
from rlharness_core.checking.compare.replay import distances
from rlharness_core.checking.compare.replay.blocks import Array, row_width, spans, unpack
from rlharness_core.checking.compare.replay.distances import norm, relative_norm, subtract, thinned
from rlharness_core.checking.compare.replay.flips import Key, Measure, Outlier, Pattern
from rlharness_core.checking.compare.replay.follower import Update
from rlharness_core.probe.wire.messages import Packed

NOISE_SIZE = 1e-5
"""A difference below this share of the largest gradient so far may be nothing but rounding."""
DRIFT_SHARE = 0.2
"""The share of the tolerance that all small errors together may have moved the parameters by."""
_FAINT_OUTLIERS_IN_A_ROW = 4
_DRIFTING_BLOCKS_TRIED = 3

Describe = Callable[[Update, float, str], Difference]
"""Makes the difference for an update, its error, and a remark on how that was measured."""


@dataclass
class _Block:
    """What is remembered of some rows of one parameter."""

    span: range
    recent_norm: distances.RecentScale
    rows: distances.FactoredScale
    scale: float = 0.0
    faint_errors: int = 0
    largest_faint_error: float = 0.0
    pending: tuple[Array, float] | None = None
    """This step's `thinned` error by element, and the norm of the gradient on the same scale."""
    drift: Array | float = 0.0
    parameter_norm: float = 0.0
    drift_sample: Outlier | None = field(default=None, repr=False)

    @property
    def drift_norm(self) -> float:
        drift = np.atleast_1d(self.drift)
        return norm(drift) * math.sqrt(len(self.span) / drift.size)


class GradientMeter:
    def __init__(self, tolerance: float, describe: Describe) -> None:
        self._tolerance, self._describe = tolerance, describe
        self._blocks: dict[object, list[_Block]] = {}
        self._largest_norm, self._noise_size = 0.0, max(NOISE_SIZE, tolerance / 100)

    def measure(self, updates: Sequence[Update]) -> tuple[float, list[Outlier]]:
        """One step's largest error by tensor, and its outliers.

        error = ‖Δg‖ / max(recent ‖g‖, 0.1 · the ‖g‖ that its layer's largest elements give).
        The second term is for a bias whose gradient is zero but for rounding, as before a norm.
        """
        typical = self._update_scales(updates)
        largest, faint = 0.0, list[Outlier]()
        worst: tuple[float, Update, Pattern] | None = None
        for update in updates:
            for block in self._blocks[update.new.id]:
                if update.old.name.endswith("bias"):
                    layer_norm = typical[update.old.layer] * math.sqrt(len(block.span))
                    block.scale = max(block.scale, distances.LAYER_FLOOR * layer_norm)
                if not update.gradient.differs:
                    continue
                base = unpack(update.gradient.base, block.span)
                delta = subtract(unpack(update.gradient.own, block.span), base)
                error = relative_norm(delta, block.scale)
                if error <= self._tolerance:
                    largest = max(largest, error)
                elif not relative_norm(delta, self._largest_norm) <= self._noise_size:
                    if worst is None or error > worst[0]:
                        worst = (error, update, Pattern.of(delta, block.span))
                    continue
                faint += self._by_row(update, block, base, delta)
        if worst is None:
            return largest, faint
        error, update, pattern = worst
        measures: dict[Key, Measure] = {
            each.key: partial(
                self._in_tolerances, [(b.span, b.scale) for b in self._blocks[each.new.id]]
            )
            for each in updates
        }
        return error, [Outlier(self._describe(update, error, ""), update.key, pattern, measures)]

    def _update_scales(self, updates: Sequence[Update]) -> dict[int, float]:
        """Returns the typical size of an element in each layer's largest gradient."""
        typical = defaultdict[int, float](float)
        for update in updates:
            if update.new.id not in self._blocks:
                elements = update.gradient.base.elements
                width = row_width(update.old.shape, elements)
                self._blocks[update.new.id] = [
                    _Block(span, distances.RecentScale(), distances.FactoredScale(width))
                    for span in spans(elements, width)
                ]
            for block in self._blocks[update.new.id]:
                size = block.rows.add(unpack(update.gradient.base, block.span))
                block.scale, block.pending = block.recent_norm(size), None
                self._largest_norm = max(self._largest_norm, size)
                if len(update.old.shape) > 1:
                    element = block.scale / math.sqrt(len(block.span) or 1)
                    typical[update.old.layer] = max(typical[update.old.layer], element)
        return typical

    def _in_tolerances(self, scales: list[tuple[range, float]], own: Packed, base: Packed) -> float:
        errors = (
            relative_norm(subtract(unpack(own, span), unpack(base, span)), scale)
            for span, scale in scales
        )
        return max(errors) / self._tolerance

    def _by_row(
        self, update: Update, block: _Block, base: Array, delta: Array
    ) -> Iterator[Outlier]:
        """error = RMS_i(Δg_i / s_i), where s_i is the recent size of that element's row and column.

        Adam divides by much the same, so a small row moves as far as a large one does.
        """
        scales = block.rows.scales(base)
        weighted = delta / scales
        error = norm(weighted) / math.sqrt(max(weighted.size, 1))

        def outlier(remark: str) -> Outlier:
            pattern = Pattern.of(delta, block.span, scales)
            return Outlier(self._describe(update, error, remark), update.key, pattern)

        if error <= self._tolerance:
            block.pending = (thinned(weighted), norm(base / scales))
            if error > (block.drift_sample.size if block.drift_sample else 0):
                block.drift_sample = outlier("at every step, which adds up over the run")
            return
        # Rows that are nothing but rounding are over the tolerance at every step.
        block.faint_errors += 1
        sampled = (
            block.faint_errors <= _FAINT_OUTLIERS_IN_A_ROW or block.faint_errors.bit_count() == 1
        )
        if sampled or error > 30 * block.largest_faint_error:
            yield outlier("in its smaller rows")
        block.largest_faint_error = max(block.largest_faint_error, min(error, 1))

    def add_step(self, update: Update, span: range, moved: float, parameter_norm: float) -> None:
        """drift += (Δg / s) · ‖θ' − θ‖ / ‖g / s‖: how far the error would have moved θ."""
        for block in self._blocks[update.new.id]:
            if block.span == span:
                block.parameter_norm = parameter_norm
                if block.pending and block.pending[1]:
                    block.drift = block.drift + block.pending[0] * (moved / block.pending[1])

    def drift_outliers(self) -> list[Outlier]:
        """If errors within the tolerance add up to more than rounding does, samples of them."""
        blocks = [block for blocks in self._blocks.values() for block in blocks]
        drift = math.hypot(*(block.drift_norm for block in blocks))
        if drift <= DRIFT_SHARE * self._tolerance * math.hypot(*(b.parameter_norm for b in blocks)):
            return []
        largest = sorted(blocks, key=lambda block: -block.drift_norm)[:_DRIFTING_BLOCKS_TRIED]
        return [block.drift_sample for block in largest if block.drift_sample]
