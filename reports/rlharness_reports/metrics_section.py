"""Every metric that the groups share, side by side: described, not tested."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rlharness_core.records.estimate import Estimate
from rlharness_core.records.text import MISSING, count, number
from rlharness_core.stats.curves import final_return
from rlharness_core.stats.estimates import mean_interval
from rlharness_core.stats.metrics import shared_metrics
from rlharness_reports.curve_plot import curve_figure
from rlharness_reports.numbers import Number
from rlharness_reports.page import Block, Cell, Details, Heading, Inline, Mono, Table, Text
from rlharness_reports.series import Panel, broke, has_values, series_of

MOST_FIGURES = 40
_MOST_NAMES = 20


@dataclass(frozen=True)
class Final:
    """One group's mean final value of a metric."""

    mean: Estimate | None
    left_out: int
    """Runs that broke, or never gave the metric a finite value."""


Finals = dict[str, list[Final]]
"""For each metric, one entry for each group."""


def finals_of(panel: Panel, metrics: Sequence[str]) -> Finals:
    """Each metric's final value, at the last environment step that every group reached."""
    finals: Finals = {}
    for metric in metrics:
        sound = [
            [r.curves[metric] for r in group.runs if has_values(r, metric) and not broke(r, metric)]
            for group in panel.groups
        ]
        ends = [np.median([curve.env_steps[-1] for curve in curves]) for curves in sound if curves]
        finals[metric] = [
            Final(
                mean_interval([final_return(c, min(ends)) for c in curves]) if curves else None,
                len(group.runs) - len(curves),
            )
            for group, curves in zip(panel.groups, sound, strict=True)
        ]
    return finals


def metrics_section(
    panels: Sequence[Panel], drawn_already: str
) -> tuple[list[Block], list[Number]]:
    finals = [finals_of(p, shared_metrics([g for g in p.groups if g.runs])) for p in panels]
    alone = len(panels[0].groups) == 1
    note = "Final values: the mean over the last tenth of the steps, with its 95% interval."
    if not alone:
        note += " They are described here, not tested."
    if any(final.left_out for by_metric in finals for row in by_metric.values() for final in row):
        note += " A run is left out if it crashed or diverged, or has no finite value."
    blocks: list[Block] = [
        Heading("Every metric" if alone else "Every shared metric"),
        Text(note, quiet=True),
    ]
    numbers: list[Number] = []
    room = MOST_FIGURES
    for panel, by_metric in zip(panels, finals, strict=True):
        if len(panels) > 1:
            blocks.append(Heading(panel.env or "Unnamed environment", 3))
        blocks.append(_table(panel, by_metric))
        numbers += _numbers(panel, by_metric)
        curves = [name for name in by_metric if name != drawn_already and _is_curve(panel, name)]
        drawn, room = curves[:room], max(0, room - len(curves))
        figures = [curve_figure(panel.env, name, series_of(panel, name)) for name in drawn]
        if figures:
            blocks.append(Details(f"Curves of {count(len(figures), 'metric')}", figures, True))
        if len(curves) > len(drawn):
            rest = count(len(curves) - len(drawn), "metric")
            blocks.append(Text((f"Not drawn: {rest}. ", Mono("--metric"), " draws any."), True))
        blocks += _unshared(panel, by_metric)
    return blocks, numbers


def _is_curve(panel: Panel, metric: str) -> bool:
    runs = (run for group in panel.groups for run in group.runs)
    return any(has_values(run, metric) and run.curves[metric].values.size > 1 for run in runs)


def _table(panel: Panel, finals: Finals) -> Table:
    names: list[Inline] = [Mono(group.name) for group in panel.groups]
    pair = len(names) == 2
    rows: list[list[Cell]] = []
    for metric, row in finals.items():
        rows.append([Mono(metric), *map(_cell, row)])
        if pair:
            base, candidate = (final.mean for final in row)
            change = _gap(candidate.value, base.value) if base and candidate else None
            rows[-1].append(number(change, signed=True))
    columns = ["Metric", *(names if len(names) > 1 else ["Final value"])]
    return Table([*columns, "Difference"] if pair else columns, rows, cards=len(names) > 1)


def _gap(value: float, reference: float) -> float:
    """value − reference, or 0 where only the rounding of the means is left."""
    return 0.0 if math.isclose(value, reference, rel_tol=1e-12) else value - reference


def _cell(final: Final) -> str:
    text = MISSING
    if final.mean:
        half_width = _gap(final.mean.high, final.mean.value)
        text = number(final.mean.value)
        text += f" ±\u00a0{number(float(f'{half_width:.2g}'))}" if 0 < half_width < math.inf else ""
    return f"{text} ({count(final.left_out, 'run')} left out)" if final.left_out else text


def _numbers(panel: Panel, finals: Finals) -> Iterator[Number]:
    for metric, row in finals.items():
        for group, final in zip(panel.groups, row, strict=True):
            if final.mean:
                yield Number("", group.name, panel.env, metric, "final").of("metric", *final.mean)


def _unshared(panel: Panel, shared: Finals) -> Iterator[Block]:
    for group in panel.groups:
        own = [metric for metric in shared_metrics([group]) if metric not in shared]
        if own:
            names = [span for name in own[:_MOST_NAMES] for span in (", ", Mono(name))][1:]
            rest = f" and {len(own) - _MOST_NAMES} more." if len(own) > _MOST_NAMES else "."
            yield Text(("Not shared: ", Mono(group.name), " also logs ", *names, rest), quiet=True)
