"""A study's results on each of its tasks, beside their total, and its tables for a paper."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from matplotlib.axes import Axes

from rlharness_core.records.estimate import Estimate
from rlharness_core.records.study_result import HeldOut, StudyResult, setting_text
from rlharness_core.records.text import estimate_text, interval_text, listed
from rlharness_core.stats.estimates import mean_interval
from rlharness_reports import plots
from rlharness_reports.labels import in_words, named
from rlharness_reports.page import Block, Cell, Figure, Heading, PaperTable, Table, Text
from rlharness_reports.study_heatmap import heatmap_figures
from rlharness_reports.study_plots import key_of_settings, short_setting, short_setting_key

_MOST_DRAWN_TASKS = 11
_MOST_HEATMAPS = 4


def tasks_section(result: StudyResult) -> Iterator[Block]:
    if not any(entry.task_scores for entry in result.held_out):
        return
    header, *rows = task_rows(result)
    yield Heading("Each task")
    yield Table(header, rows, cards=True)
    ranges = listed((f"{task} {interval_text(*ends)}" for task, ends in result.tasks.items()), 12)
    yield Text(
        f"{_caption(result)} The total is the mean over the tasks, once each task's range of "
        f"scores in the search has been mapped to 0 to 1: {ranges}.",
        quiet=True,
    )
    if any(entry.difference for entry in result.held_out):
        yield _differences_figure(result)


def task_rows(result: StudyResult) -> list[list[str]]:
    """A header, then each task and the total: the default's score, and each finalist's gain."""
    default, *finalists = result.held_out
    names = [short_setting(result, entry.params) for entry in finalists]
    rows = [["Task", "Default", *(f"{name} minus default" for name in names)]]
    for task in (*result.tasks, None):
        gains = [estimate_text(_difference(entry, task), signed=True) for entry in finalists]
        name = task or ("Total" if result.tasks else result.score_name)
        rows.append([name, estimate_text(_score(default, task)), *gains])
    return rows


def paper_tables(result: StudyResult) -> list[PaperTable]:
    if not result.held_out:
        return []
    header, *rows = task_rows(result)
    numbers: list[list[Cell]] = [
        [
            task or "total",
            setting_text(entry.params),
            entry.is_default,
            *(_score(entry, task) or [None] * 3),
            *(_difference(entry, task) or [None] * 3),
        ]
        for task in (*result.tasks, None)
        for entry in result.held_out
    ]
    ends = [f"{name}{end}" for name in ("mean", "difference") for end in ("", "_low", "_high")]
    tidy = Table(["env", "setting", "is_default", *ends], numbers)
    return [PaperTable("held-out", _caption(result), Table(header, rows), tidy)]


def task_heatmaps(result: StudyResult, keys: tuple[str, str]) -> Iterator[Figure]:
    """The search on each task alone, in that task's own units."""
    for task in result.tasks if len(result.tasks) <= _MOST_HEATMAPS else ():
        trials = tuple(replace(t, scores=t.task_scores.get(task, ())) for t in result.trials)
        for figure in islice(heatmap_figures(replace(result, trials=trials), keys, task), 1):
            yield replace(figure, caption="")


def _caption(result: StudyResult) -> str:
    return (
        f"Mean {result.score_name} on {len(result.held_out_seeds)} fresh seeds, with 95% "
        f"intervals. The default is {setting_text(result.held_out[0].params)}, and the other "
        f"settings are named by {short_setting_key(result)}."
    )


def _score(entry: HeldOut, task: str | None) -> Estimate | None:
    """On one task, or with None the total."""
    if task is None or entry.error:
        return entry.score
    return mean_interval(entry.task_scores[task])


def _difference(entry: HeldOut, task: str | None) -> Estimate | None:
    return entry.difference if task is None else entry.task_differences.get(task)


def _differences_figure(result: StudyResult) -> Figure:
    finalists = [entry for entry in result.held_out if entry.difference]
    tasks = [*list(result.tasks)[:_MOST_DRAWN_TASKS], None]
    names = [short_setting(result, entry.params) for entry in finalists]
    rows = math.ceil(len(tasks) / 2)

    def draw(axes: Axes) -> None:
        panels = plots.split(axes, rows, 2)
        for index, (panel, task) in enumerate(zip(panels, tasks, strict=False)):
            for line, entry in enumerate(finalists):
                value, low, high = _difference(entry, task) or (math.nan,) * 3
                colour = plots.line_style(line)["color"]
                panel.plot([low, high], [line] * 2, color=colour, linewidth=2)
                marker, size = ("*", 12) if entry == result.winner else ("o", 6)
                panel.plot(value, line, marker, color=colour, markersize=size)
            panel.axvline(0, color=plots.INK, linestyle="--", linewidth=1)
            panel.set_yticks(range(len(names)), [name * (index % 2 == 0) for name in names])
            panel.set_ylim(len(names) - 0.5, -0.5)
            panel.tick_params(axis="y", length=0)
            panel.grid(False, axis="y")
            panel.set_title(plots.label(named(task or "Total"), 18))
            plots.value_ticks(panel.xaxis, most=3)
        for panel in panels[len(tasks) :]:
            panel.remove()
        label = f"{in_words(result.score_name, capital=True)} minus the default's"
        heading = f"{label}. Labels: {short_setting_key(result)}"
        key_of_settings(panels[0], heading, has_winner=bool(result.winner))

    caption = ""
    if len(result.tasks) > _MOST_DRAWN_TASKS:
        caption = f"The first {_MOST_DRAWN_TASKS} tasks are drawn."
    return plots.figure(
        "tasks",
        "Each finalist's difference from the default on each task, and in total",
        draw,
        caption=caption,
        height_inches=0.8 + rows * (0.7 + 0.25 * len(names)),
        for_paper=True,
    )
