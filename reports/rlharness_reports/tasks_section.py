"""Variants by tasks: what was found, the aggregates over the tasks, and each task's scores."""

from collections.abc import Iterator, Mapping, Sequence

from rlharness_core.records.estimate import Estimate
from rlharness_core.records.histories import RunGroup
from rlharness_core.records.text import count, estimate_text, listed
from rlharness_core.stats.across_tasks import TRAINING_SHARES, AcrossTasks, TaskScores
from rlharness_core.stats.aggregates import AGGREGATE_NAMES
from rlharness_core.stats.estimates import spread_band
from rlharness_core.stats.finals import final_words
from rlharness_core.stats.scoring import UNNAMED
from rlharness_core.stats.variants import seed_count_rows
from rlharness_reports import figure_options, task_plots
from rlharness_reports.numbers import Number
from rlharness_reports.page import (
    Block,
    Cell,
    Heading,
    Inline,
    Mono,
    PaperTable,
    Table,
    Text,
    folded_if_long,
)
from rlharness_reports.series import Series

MOST_TASKS_IN_GRIDS = 120


def found_section(groups: Sequence[RunGroup]) -> Iterator[Block]:
    """Each variant's number of seeds on each task."""
    yield Heading("Seeds found")
    table = Table(["Task", *(Mono(group.name) for group in groups)], seed_count_rows(groups))
    yield folded_if_long("Seeds by task", table)


def across_tasks_section(across: AcrossTasks) -> Iterator[Block]:
    yield Heading(f"Over {count(len(across.tasks), 'task')}")
    yield aggregates_table(across).shown
    text = f"Final values, where {across.scale}. Intervals are 95% bootstraps within each task."
    if across.left_out:
        text += f" Left out, because a variant lacks them: {listed(across.left_out, 3)}."
    yield Text(text, quiet=True)
    yield from task_plots.across_tasks_figures(across)


def each_task_section(
    variants: Sequence[str],
    tasks: Sequence[TaskScores],
    metric: str,
    series: Mapping[str | None, Sequence[Series]],
) -> Iterator[Block]:
    """The table of scores, and with several tasks a small curve for each."""
    table = scores_table(variants, tasks, metric)
    yield Heading("Each task" if len(tasks) > 1 else "Each variant")
    yield folded_if_long(f"Final values on {count(len(tasks), 'task')}", table.shown)
    yield Text(table.caption, quiet=True)
    drawn = [
        (env or UNNAMED, own) for env, own in series.items() if own and own[0].env_steps.size > 1
    ]
    if len(drawn) < 2:
        return
    yield from task_plots.curve_grids(metric, drawn[:MOST_TASKS_IN_GRIDS])
    if len(drawn) > MOST_TASKS_IN_GRIDS:
        yield Text(f"The first {MOST_TASKS_IN_GRIDS} tasks are drawn. --env draws any.", quiet=True)


def paper_tables(
    variants: Sequence[str], tasks: Sequence[TaskScores], metric: str, across: AcrossTasks | None
) -> list[PaperTable]:
    return [scores_table(variants, tasks, metric), *([aggregates_table(across)] if across else [])]


def scores_table(variants: Sequence[str], tasks: Sequence[TaskScores], metric: str) -> PaperTable:
    shown: list[list[Cell]] = []
    numbers: list[list[Cell]] = []
    has_steps = any(task.env_steps[1] for task in tasks)
    band, axis = figure_options.current().band, tasks[0].axis if tasks else ""
    for task in tasks:
        means = [
            Estimate(*(float(x[0]) for x in spread_band(own.final[:, None], band))) if own else None
            for own in task.groups
        ]
        steps = [task.env_steps[1]] if has_steps else []
        shown.append([task.env or UNNAMED, *steps, *map(estimate_text, means)])
        numbers += [
            [task.env, variant, task.env_steps[1], own.final.size, *mean]
            for variant, own, mean in zip(variants, task.groups, means, strict=True)
            if own and mean
        ]
    columns: list[Inline] = ["Task", *[axis.capitalize()] * has_steps, *map(Mono, variants)]
    return PaperTable(
        "tasks",
        f"The mean final {metric} over seeds with {figure_options.BANDS[band]}, at the last step "
        "that every variant reached. A run's final value is "
        f"{final_words(tasks[0].final_points if tasks else None)}, and a run that diverged or "
        "crashed has the score of a collapse.",
        Table(columns, shown, cards=True),
        Table(["env", "variant", "env_steps", "seeds", "mean", "low", "high"], numbers),
    )


def aggregates_table(across: AcrossTasks) -> PaperTable:
    columns: list[Inline] = ["Variant", *AGGREGATE_NAMES.values()]
    rows: list[list[Cell]] = [
        [Mono(variant), *map(estimate_text, found.values())]
        for variant, found in zip(across.variants, across.aggregates, strict=True)
    ]
    if across.improvements:
        columns.append("P(improvement)")
        for row, found in zip(rows, [None, *across.improvements], strict=True):
            row.append(estimate_text(found))
    records = across.records()
    return PaperTable(
        "aggregates",
        f"Final {across.metric} over {count(len(across.tasks), 'task')}, where {across.scale}, "
        "with 95% stratified bootstrap intervals.",
        Table(columns, rows),
        Table(list(records[0]), [list(record.values()) for record in records]),
    )


def across_tasks_numbers(across: AcrossTasks) -> Iterator[Number]:
    metric, (thresholds, profiles) = across.metric, across.profiles
    for record in across.records():
        about = Number("", record["variant"], metric=metric, criterion=record["aggregate"])
        yield about.of("aggregate", record["value"], record["low"], record["high"])
    for task, (low, high) in zip(across.tasks, across.references, strict=True):
        yield Number("reference", env=task.env, metric=metric, low=low, high=high)
    curves = (
        ("profile", thresholds, profiles),
        ("efficiency", TRAINING_SHARES, across.sample_efficiency),
    )
    for quantity, places, by_variant in curves:
        for variant, estimates in zip(across.variants, by_variant, strict=False):
            for place, estimate in zip(places, estimates, strict=True):
                about = Number("", variant, metric=metric, criterion=f"at {place:.6g}")
                yield about.of(quantity, *estimate)
