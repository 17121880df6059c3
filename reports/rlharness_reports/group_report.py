"""The report of one name or path, which describes its runs and judges nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rlharness_core.records.histories import EPISODE_RETURN, EVAL_RETURN, RunGroup, RunHistory
from rlharness_core.records.metric_names import FINAL_SCORES, axis_of
from rlharness_core.records.text import count, estimate_text, interval_text, number
from rlharness_core.stats.across_tasks import (
    AcrossTasks,
    References,
    TaskScores,
    across_tasks,
    score_records,
    score_tasks,
)
from rlharness_core.stats.estimates import mean_interval
from rlharness_core.stats.metrics import choose_metric, is_lower_better, shared_metrics, spelled_as
from rlharness_core.stats.variants import split_variants, with_success_rates
from rlharness_reports import tasks_section
from rlharness_reports.curve_plot import curve_figure
from rlharness_reports.learning_section import MOST_DRAWN_ENVS
from rlharness_reports.metrics_section import metrics_section
from rlharness_reports.numbers import Number, numbers_table
from rlharness_reports.origins import differences_section, origin_section
from rlharness_reports.page import (
    Badge,
    Block,
    Cell,
    Code,
    Heading,
    Mono,
    Page,
    Table,
    Verdict,
    folded_if_long,
)
from rlharness_reports.samples_section import samples_section
from rlharness_reports.series import broke, curve_numbers, panels, series_of

_STATUS_WORDS = {
    "diverged": "diverged",
    "failed": "crashed",
    "interrupted": "interrupted",
    "running": "still running",
    "queued": "still queued",
}


def group_page(
    group: RunGroup,
    *,
    metric: str | None = None,
    command: str = "",
    lower_is_better: bool | None = None,
    references: References | None = None,
    final_points: int | None = None,
) -> Page:
    """`metric` leads the page: by default the return, or else the first one that was logged."""
    group, metric = _with_lead_metric(group, metric)
    groups = split_variants([group])
    names = [one.name for one in groups]
    lower = bool(is_lower_better(metric)) if lower_is_better is None else lower_is_better
    tasks = score_tasks(groups, metric, lower, final_points=final_points)
    across = across_tasks(names, tasks, metric, lower, references)
    by_env = panels(groups, metric)
    series = {panel.env: series_of(panel, metric) for panel in by_env}
    numbers = list(_score_numbers(names, tasks, metric))
    numbers += [n for env, own in series.items() for n in curve_numbers(env, metric, own)]

    blocks: list[Block] = []
    if len(groups) > 1 or len(by_env) > 1:
        blocks += tasks_section.found_section(groups)
    if across:
        blocks += tasks_section.across_tasks_section(across)
        numbers += tasks_section.across_tasks_numbers(across)
    if tasks and (len(groups) > 1 or len(by_env) > 1):
        blocks += tasks_section.each_task_section(names, tasks, metric, series)
    if any(series.values()) and len(series) <= MOST_DRAWN_ENVS:
        blocks.append(Heading("Learning"))
        blocks += [curve_figure(e, metric, own, headline=True) for e, own in series.items() if own]
    blocks += samples_section([group])
    blocks += _runs(groups, tasks, metric)
    if metric:
        metric_blocks, metric_numbers = metrics_section(by_env, metric, tasks)
        blocks, numbers = blocks + metric_blocks, numbers + metric_numbers
    blocks += differences_section(groups) if len(groups) > 1 else origin_section(group)
    if command:
        blocks += [Heading("Repeat it"), Code(command, "sh")]
    lead = _lead(group, metric, _result(group, len(groups), tasks, across, metric), len(groups) > 1)
    tables = tasks_section.paper_tables(names, tasks, metric, across)
    return Page(group.name, lead, blocks, numbers_table(numbers), tables)


def _with_lead_metric(group: RunGroup, metric: str | None) -> tuple[RunGroup, str]:
    if metric is not None:
        metric = choose_metric([group], metric)
        return spelled_as(group, metric), metric
    logged = shared_metrics([group])
    metric = next((m for m in (EPISODE_RETURN, EVAL_RETURN, *logged) if m in logged), "")
    (group,), metric = with_success_rates([group], metric)
    return group, metric


def _status(run: RunHistory, metric: str) -> str:
    return "diverged" if run.status == "finished" and broke(run, metric) else run.status


def _lead(group: RunGroup, metric: str, text: str, has_variants: bool) -> Verdict:
    statuses = Counter(_status(run, metric) for run in group.runs)
    troubles = [f"{statuses[s]} {words}" for s, words in _STATUS_WORDS.items() if statuses[s]]
    if troubles:
        text += f" Of {count(len(group.runs), 'run')}: {', '.join(troubles)}."
    how = "name a base with --base-variant" if has_variants else "name a base before it"
    context = f"The runs are described, not judged. To get a verdict, {how}."
    return Verdict(group.name, text, "unsure" if troubles or not metric else "neutral", context)


def _result(
    group: RunGroup,
    variants: int,
    tasks: Sequence[TaskScores],
    across: AcrossTasks | None,
    metric: str,
) -> str:
    if not tasks:
        return f"No run has a final {metric}." if metric else "No metric was logged."
    if variants > 1 or len(tasks) > 1:
        of = f" of {count(variants, 'variant')}" if variants > 1 else ""
        text = f"{count(len(group.runs), 'run')}{of} on {count(len(tasks), 'task')}."
        if across and variants == 1:
            found = estimate_text(across.aggregates[0]["interquartile_mean"])
            text += f" The interquartile mean of their normalised final values is {found}."
        return text
    (own,) = filter(None, tasks[0].groups)
    mean, where = mean_interval(own.final), f" in {tasks[0].env}" if tasks[0].env else ""
    text, which = f"Final {metric}{where} is {number(mean.value)}", count(own.final.size, "run")
    if any(own.collapsed):
        which += f", with {sum(own.collapsed)} scored as a collapse"
    if own.final.size == 1:
        return f"{text}, in {which}."
    return f"{text} (95% interval {interval_text(mean.low, mean.high)}), the mean of {which}."


def _env_steps(run: RunHistory) -> int:
    return max((int(curve.env_steps.max(initial=0)) for curve in run.curves.values()), default=0)


def _runs(groups: Sequence[RunGroup], tasks: Sequence[TaskScores], metric: str) -> Iterator[Block]:
    # A run that is scored before it ends is a copy, which shares the original's curves.
    scores = {
        (id(run.curves), criterion): float(score)
        for task in tasks
        for own in filter(None, task.groups)
        for criterion, values in own.by_criterion.items()
        for run, score in zip(own.runs, values, strict=True)
    }
    records: list[dict[str, Cell]] = []
    axis = axis_of(run for group in groups for run in group.runs)
    for run in (run for group in groups for run in group.runs):
        status = _status(run, metric)
        badge = Badge(status, "fail" if broke(run, metric) else "unsure")
        records.append(
            {
                "Run": Mono(run.label),
                "Variant": run.variant if len(groups) > 1 else None,
                "Task": run.env if len(tasks) > 1 else None,
                "Seed": None if run.seed is None else str(run.seed),
                "Status": status if status == "finished" else badge,
                axis.capitalize(): None if axis == FINAL_SCORES else _env_steps(run),
                "Final value": scores.get((id(run.curves), "final")),
                "Area": scores.get((id(run.curves), "area")),
                "Run id": Mono(run.run_id) if run.run_id else None,
            }
        )
    columns = [name for name in records[0] if any(row[name] is not None for row in records)]
    yield Heading("Runs")
    table = Table(columns, [[row[name] for name in columns] for row in records])
    yield folded_if_long(f"All {count(len(records), 'run')}", table)


def _score_numbers(
    variants: Sequence[str], tasks: Sequence[TaskScores], metric: str
) -> Iterator[Number]:
    for record in score_records(variants, tasks, metric):
        keys = ("variant", "env", "metric", "criterion", "run", "env_steps")
        verdict = "collapsed" if record["collapsed"] else None
        yield Number("score", *(record[k] for k in keys))._replace(
            value=record["score"], verdict=verdict
        )
