"""Every metric that the groups share, side by side: described, not tested."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rlharness_core.records.estimate import Estimate
from rlharness_core.records.text import count, estimate_text, listed, number
from rlharness_core.stats.across_tasks import TaskScores
from rlharness_core.stats.curves import final_return
from rlharness_core.stats.estimates import mean_interval
from rlharness_core.stats.finals import final_words
from rlharness_core.stats.metrics import shared_metrics
from rlharness_reports.curve_plot import curve_figure
from rlharness_reports.numbers import Number
from rlharness_reports.page import Block, Cell, Details, Heading, Inline, Mono, Table, Text
from rlharness_reports.series import Panel, broke, has_values, series_of

MOST_FIGURES = 40
_MOST_NAMES = 20
_MOST_UNFOLDED_TASKS = 4


@dataclass(frozen=True)
class Final:
    """One group's mean final value of a metric."""

    mean: Estimate | None
    left_out: int
    """Runs that broke, or never gave the metric a finite value."""


Finals = dict[str, list[Final]]
"""For each metric, one entry for each group."""


def _finals(panel: Panel, metric: str, points: int | None) -> list[Final]:
    """Each group's final value, at the last environment step that every group reached."""
    sound = [
        [r.curves[metric] for r in group.runs if has_values(r, metric) and not broke(r, metric)]
        for group in panel.groups
    ]
    ends = [np.median([curve.env_steps[-1] for curve in curves]) for curves in sound if curves]
    return [
        Final(
            mean_interval([final_return(c, min(ends), points) for c in curves]) if curves else None,
            len(group.runs) - len(curves),
        )
        for group, curves in zip(panel.groups, sound, strict=True)
    ]


def _is_same_metric(panel: Panel, metric: str, other: str) -> bool:
    """Whether two names stand for one curve, as `episode_return` and a log's own name for it do."""
    pairs = [(r.curves.get(metric), r.curves.get(other)) for g in panel.groups for r in g.runs]
    return all(
        first is second or (first and second and np.array_equal(first.values, second.values, True))
        for first, second in pairs
    )


def metrics_section(
    panels: Sequence[Panel], lead_metric: str, tasks: Sequence[TaskScores]
) -> tuple[list[Block], list[Number]]:
    """The metric that leads the page has the scores of `tasks` here too, and is not drawn again."""
    scored = {task.env: task.groups for task in tasks}
    points = tasks[0].final_points if tasks else None
    blocks: list[Block] = []
    numbers: list[Number] = []
    room, is_any_left_out = MOST_FIGURES if len(panels) <= _MOST_UNFOLDED_TASKS else 0, False
    for panel in panels:
        metrics = shared_metrics([group for group in panel.groups if group.runs])
        others = [name for name in metrics if not _is_same_metric(panel, name, lead_metric)]
        lead = [
            Final(mean_interval(own.final) if own else None, 0) for own in scored.get(panel.env, ())
        ]
        finals = {
            m: lead if lead and m not in others else _finals(panel, m, points) for m in metrics
        }
        is_any_left_out |= any(final.left_out for row in finals.values() for final in row)
        if len(panels) > 1:
            blocks.append(Heading(panel.env or "Unnamed task", 3))
        blocks.append(_table(panel, finals))
        numbers += _numbers(panel, finals)
        curves = [name for name in others if _is_curve(panel, name)]
        drawn, room = curves[:room], max(0, room - len(curves))
        figures = [curve_figure(panel.env, name, series_of(panel, name)) for name in drawn]
        if figures:
            blocks.append(Details(f"Curves of {count(len(figures), 'metric')}", figures, True))
        if len(curves) > len(drawn):
            rest = count(len(curves) - len(drawn), "metric")
            blocks.append(Text((f"Not drawn: {rest}. ", Mono("--metric"), " draws any."), True))
        blocks += _unshared(panel, finals)
    alone = len(panels[0].groups) == 1
    note = f"Final values, with 95% intervals. A run's is {final_words(points)}."
    if not alone:
        note += " They are described here, not tested."
    if is_any_left_out:
        note += " A run is left out if it crashed or diverged, or has no finite value."
    if len(panels) > _MOST_UNFOLDED_TASKS:
        blocks = [Details(f"On each of {len(panels)} tasks", blocks)]
    heading = Heading("Every metric" if alone else "Every shared metric")
    return [heading, Text(note, quiet=True), *blocks], numbers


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
    text = estimate_text(final.mean)
    if final.mean and not _gap(final.mean.high, final.mean.value):
        text = number(final.mean.value)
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
            names = listed(own, _MOST_NAMES)
            yield Text(("Not shared: ", Mono(group.name), f" also logs {names}."), quiet=True)
