"""A study's figures, other than the heatmap."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator, PercentFormatter
from matplotlib.transforms import Bbox

from rlharness_core.records.estimate import Estimate
from rlharness_core.records.study_result import StudyResult, Trial, value_text
from rlharness_core.records.text import number
from rlharness_reports import plots
from rlharness_reports.labels import in_words
from rlharness_reports.page import Figure
from rlharness_reports.study_cells import axis_values

_MOST_TICKS = 12
_VERDICT_COLOURS = {"better": plots.BLUE, "worse": plots.VERMILION, "unclear": plots.GREY}


def held_out_figure(result: StudyResult) -> Figure | None:
    """Each finalist's difference from the default."""
    judged = [(entry, entry.difference) for entry in result.held_out if entry.difference]
    if not judged:
        return None

    def draw(axes: Axes) -> None:
        for position, (entry, found) in enumerate(judged):
            colour = _VERDICT_COLOURS[entry.verdict]
            axes.plot([found.low, found.high], [position] * 2, color=colour, linewidth=2)
            marker, size = ("*", 14) if entry == result.winner else ("o", 7)
            axes.plot(found.value, position, marker, color=colour, markersize=size)
        axes.axvline(0, color=plots.INK, linestyle="--", linewidth=1)
        axes.set_yticks(
            range(len(judged)),
            [textwrap.fill(short_setting(result, e.params), 24) for e, _ in judged],
        )
        axes.set_ylim(len(judged) - 0.5, -0.5)
        axes.set_xlabel(
            textwrap.fill(plots.label(f"{result.total_name} minus the default's", 80), 38)
        )
        axes.grid(False, axis="y")
        plots.title(axes, "Against the default")
        heading = f"Labels: {short_setting_key(result)}"
        key_of_settings(axes, heading, has_winner=bool(result.winner))

    side = "left" if result.lower_is_better else "right"
    return plots.figure(
        "held-out",
        "Each finalist's difference from the default on fresh seeds, with its interval",
        draw,
        caption=f"A finalist beats the default if its whole interval lies {side} of the line.",
        height_inches=1.6 + 0.35 * len(judged),
        for_paper=True,
    )


def compute_figure(result: StudyResult) -> Figure | None:
    """Score against compute, with the Pareto front."""
    trials = [trial for trial in _complete(result) if trial.compute is not None]
    costs = [trial.compute or 0.0 for trial in trials]
    if len(set(costs)) < 2:
        return None
    by_number = {trial.number: trial for trial in trials}
    front = [by_number[trial_number] for trial_number in result.pareto_front]

    def draw(axes: Axes) -> None:
        others = [trial for trial in trials if trial.number not in result.pareto_front]
        entries: list[tuple[Artist, str]] = []
        corners = [(trial.compute, _score(trial).value) for trial in front]
        steps = zip(*corners, (max(costs), corners[-1][1]), strict=True)
        axes.step(*steps, where="post", color=plots.BLUE, linewidth=1.2)
        entries.append(
            (_points(axes, [t.compute for t in front], front, plots.BLUE), "Pareto front")
        )
        if others:
            mark = _points(axes, [t.compute for t in others], others, plots.GREY, filled=False)
            entries.append((mark, "other trials"))
        plots.count_ticks(axes.xaxis)
        if min(costs) > 0 and max(costs) > 5 * min(costs):
            axes.set_xscale("log")
            _log_ticks(axes.xaxis, max(costs) / min(costs))
        axes.margins(x=0.12)
        axes.set(xlabel=f"{result.compute_unit} a seed", ylabel=plots.label(result.total_name))
        plots.title(axes, "What more compute buys")
        plots.legend(axes, entries, f"Labels: {short_setting_key(result)}")
        _label_points(axes, [short_setting(result, t.params) for t in front], corners)

    caption = (
        "On the search seeds, with 95% intervals. No trial is both cheaper and better than one "
        "on the front."
    )
    description = f"{result.total_name} against {result.compute_unit}, with the Pareto front"
    return plots.figure(
        "pareto", description, draw, caption=caption, height_inches=4.4, for_paper=True
    )


def importance_figure(result: StudyResult) -> Figure:
    keys, shares = list(result.importances), list(result.importances.values())

    def draw(axes: Axes) -> None:
        bars = axes.barh(range(len(keys)), shares, height=0.55, color=plots.BLUE)
        axes.bar_label(bars, [f"{share:.0%}" for share in shares], padding=4)
        axes.set_yticks(range(len(keys)), [plots.label(in_words(key), 22) for key in keys])
        axes.set(xlim=(0, 1.15), ylim=(len(keys) - 0.5, -0.5), xticks=[0, 0.5, 1])
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(False, axis="y")
        plots.title(axes, "Importance of each setting")

    listed = ", ".join(f"{key} {share:.0%}" for key, share in result.importances.items())
    return plots.figure(
        "importances",
        f"Parameter importances: {listed}",
        draw,
        caption="Each key's share of the main effects within this space, by fANOVA.",
        height_inches=1.1 + 0.4 * len(keys),
    )


def slice_figure(result: StudyResult, key: str) -> Figure:
    """Score against one key, whatever the others were."""
    trials = _complete(result)
    places = [trial.params[key] for trial in trials]

    def draw(axes: Axes) -> None:
        if isinstance(result.space[key], tuple):
            values = axis_values(result, key)
            _points(axes, [values.index(place) for place in places], trials, plots.BLUE)
            shown = range(0, len(values), math.ceil(len(values) / _MOST_TICKS))
            names = [plots.label(value_text(values[index]), 16) for index in shown]
            crowded = sum(len(name) + 1 for name in names) > 44
            axes.set_xticks(shown, names, rotation=45 if crowded else 0)
            axes.set_xlim(-0.5, len(values) - 0.5)
        else:
            _points(axes, places, trials, plots.BLUE)
            if key in result.log_keys:
                axes.set_xscale("log")
                _log_ticks(axes.xaxis, max(places) / min(places))
        axes.set(xlabel=plots.label(in_words(key)), ylabel=plots.label(result.total_name))
        plots.title(axes, f"By {in_words(key)}")

    return plots.figure(f"by-{key}", f"{result.total_name} of each trial against {key}", draw)


def _complete(result: StudyResult) -> list[Trial]:
    return [trial for trial in result.trials if trial.state == "complete"]


def _score(trial: Trial) -> Estimate:
    assert trial.score is not None, "a complete trial has a score"
    return trial.score


def _points(
    axes: Axes, places: Sequence[Any], trials: Sequence[Trial], colour: str, *, filled: bool = True
) -> Artist:
    means, lows, highs = zip(*map(_score, trials), strict=True)
    axes.vlines(places, lows, highs, color=colour, alpha=0.35, linewidth=1.2)
    face = colour if filled else "white"
    style: dict[str, Any] = {"markerfacecolor": face, "markersize": 5.5, "zorder": 2 + filled}
    return axes.plot(places, means, "o", color=colour, **style)[0]


def _label_points(axes: Axes, texts: Sequence[str], points: Sequence[Any]) -> None:
    """From the last point back, leaving out a label that would cover another or be cut off."""
    labels = [
        axes.annotate(
            text, point, (-4, 4), textcoords="offset points", ha="right", fontsize="small"
        )
        for text, point in zip(texts, points, strict=True)
    ]
    for label in labels:
        label.set_in_layout(False)
    axes.figure.canvas.draw()
    taken: list[Bbox] = []
    for label in reversed(labels):
        if (box := label.get_window_extent()).count_overlaps(taken) or box.x0 < 0:
            label.remove()
        else:
            taken.append(box)


def _log_ticks(axis: Axis, ratio: float) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if ratio < 50 else (1,), numticks=6))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))


def short_setting(result: StudyResult, params: Mapping[str, Any]) -> str:
    """A setting by its values, in the order of `short_setting_key`."""
    return "/".join(plots.label(value_text(params[key]), 10) for key in result.space)


def short_setting_key(result: StudyResult) -> str:
    return " / ".join(map(in_words, result.space))


def key_of_settings(axes: Axes, heading: str, *, has_winner: bool) -> None:
    """Say in the figure what its labels are, since a paper does not get its caption."""
    star = Line2D([], [], color=plots.GREY, marker="*", markersize=10, linestyle="none")
    dot = Line2D([], [], color=plots.GREY, marker="o", linestyle="none")
    entries = [(star, "winner")] * has_winner + [(dot, "finalist")]
    plots.legend(axes, entries, heading)
