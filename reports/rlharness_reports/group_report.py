"""The report of one group of runs, which describes them and judges nothing."""

from collections import Counter
from collections.abc import Iterator

from rlharness_core.records.histories import EPISODE_RETURN, EVAL_RETURN, RunGroup, RunHistory
from rlharness_core.records.text import count, interval_text, number
from rlharness_core.stats.curves import area_under_curve, final_return, finite_part
from rlharness_core.stats.metrics import choose_metric, shared_metrics
from rlharness_reports.curve_plot import curve_figure
from rlharness_reports.learning_section import MOST_DRAWN_ENVS
from rlharness_reports.metrics_section import finals_of, metrics_section
from rlharness_reports.numbers import Number, numbers_table
from rlharness_reports.origins import origin_section
from rlharness_reports.page import (
    Badge,
    Block,
    Bullets,
    Cell,
    Code,
    Details,
    Heading,
    Mono,
    Page,
    Table,
    Text,
    Verdict,
)
from rlharness_reports.series import Panel, broke, curve_numbers, has_values, panels, series_of

_MOST_UNFOLDED_RUNS = 12
_STATUS_WORDS = {
    "diverged": "diverged",
    "failed": "crashed",
    "interrupted": "interrupted",
    "running": "still running",
}


def group_page(group: RunGroup, *, metric: str | None = None, command: str = "") -> Page:
    """`metric` leads the page: by default the return, or else the first one that was logged."""
    logged = shared_metrics([group])
    if metric is None:
        metric = next((m for m in (EPISODE_RETURN, EVAL_RETURN, *logged) if m in logged), "")
    else:
        metric = choose_metric([group], metric)
    by_env = panels([group], metric)
    blocks: list[Block] = []
    numbers = [number for run in group.runs for number in _run_numbers(group, run, metric)]
    results = [_result(panel, metric) for panel in by_env] if metric else []
    if len(results) > 1:
        blocks.append(Bullets(results))
    figures: list[Block] = []
    for panel in by_env:
        series = series_of(panel, metric)
        numbers += curve_numbers(panel.env, metric, series)
        if series and len(figures) < MOST_DRAWN_ENVS:
            figures.append(curve_figure(panel.env, metric, series, headline=True))
    if figures:
        blocks += [Heading("Learning"), *figures]
    if len(by_env) > MOST_DRAWN_ENVS:
        blocks.append(Text(f"The figures show the first {MOST_DRAWN_ENVS} environments.", True))
    blocks += _runs(group, metric, several_envs=len(by_env) > 1)
    if metric:
        metric_blocks, metric_numbers = metrics_section(by_env, metric)
        blocks, numbers = blocks + metric_blocks, numbers + metric_numbers
    blocks += origin_section(group)
    if command:
        blocks += [Heading("Repeat it"), Code(command, "sh")]
    return Page(group.name, _lead(group, metric, by_env, results), blocks, numbers_table(numbers))


def _status(run: RunHistory, metric: str) -> str:
    return "diverged" if run.status == "finished" and broke(run, metric) else run.status


def _lead(group: RunGroup, metric: str, by_env: list[Panel], results: list[str]) -> Verdict:
    total = count(len(group.runs), "run")
    text = f"{total} in {count(len(by_env), 'environment')}."
    if len(results) < 2:
        text = results[0] if results else "No metric was logged."
    statuses = Counter(_status(run, metric) for run in group.runs)
    troubles = [f"{statuses[s]} {words}" for s, words in _STATUS_WORDS.items() if statuses[s]]
    if troubles:
        text += f" Of {total}: {', '.join(troubles)}."
    context = "One group is described, not judged. To get a verdict, name a base before it."
    return Verdict(group.name, text, "unsure" if troubles or not metric else "neutral", context)


def _result(panel: Panel, metric: str) -> str:
    where = f" in {panel.env}" if panel.env else ""
    finals = finals_of(panel, [metric])[metric][0]
    if finals.mean is None:
        return f"No run{where} has a final {metric}."
    runs = len(panel.groups[0].runs) - finals.left_out
    text = f"Final {metric}{where} is {number(finals.mean.value)}"
    which = count(runs, "run")
    if finals.left_out:
        which += f", leaving out {finals.left_out}"
    if runs == 1:
        return f"{text}, in {which}."
    return f"{text} (95% interval {interval_text(*finals.mean[1:])}), the mean of {which}."


def _scores(run: RunHistory, metric: str) -> tuple[float | None, float | None]:
    """The run's final value and area, over its own length."""
    if not has_values(run, metric) or broke(run, metric):
        return None, None
    curve = finite_part(run.curves[metric])
    return final_return(curve), area_under_curve(curve, None, curve.env_steps[0])


def _env_steps(run: RunHistory) -> int:
    return max((int(curve.env_steps.max(initial=0)) for curve in run.curves.values()), default=0)


def _runs(group: RunGroup, metric: str, *, several_envs: bool) -> Iterator[Block]:
    records: list[dict[str, Cell]] = []
    for run in group.runs:
        status, (final, area) = _status(run, metric), _scores(run, metric)
        badge = Badge(status, "fail" if broke(run, metric) else "unsure")
        records.append(
            {
                "Run": Mono(run.label),
                "Environment": run.env if several_envs else None,
                "Seed": None if run.seed is None else str(run.seed),
                "Status": status if status == "finished" else badge,
                "Env steps": _env_steps(run),
                "Final value": final,
                "Area": area,
                "Run id": Mono(run.run_id) if run.run_id else None,
            }
        )
    columns = [name for name in records[0] if any(row[name] is not None for row in records)]
    table = Table(columns, [[row[name] for name in columns] for row in records])
    yield Heading("Runs")
    many = len(records) > _MOST_UNFOLDED_RUNS
    yield Details(f"All {count(len(records), 'run')}", [table]) if many else table


def _run_numbers(group: RunGroup, run: RunHistory, metric: str) -> Iterator[Number]:
    collapsed = "collapsed" if broke(run, metric) else None
    for criterion, score in zip(("final", "area"), _scores(run, metric), strict=True):
        place = (group.name, run.env, metric, criterion, run.label, _env_steps(run))
        yield Number("score", *place, value=score, verdict=collapsed)
