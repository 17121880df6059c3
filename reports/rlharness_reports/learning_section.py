"""The evidence of comparisons with one base: curves, differences and scores."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rlharness_core.records.text import count, estimate_text, interval_text, number
from rlharness_core.records.verdicts import PASSING
from rlharness_core.stats.across_tasks import AcrossTasks, TaskScores, score_tasks
from rlharness_core.stats.comparison import (
    CRITERION_NAMES,
    Comparison,
    ComparisonRow,
    Criterion,
    SideSummary,
)
from rlharness_core.stats.finals import final_words
from rlharness_reports import tasks_section
from rlharness_reports.curve_plot import curve_figure
from rlharness_reports.metrics_section import metrics_section
from rlharness_reports.numbers import Number
from rlharness_reports.page import (
    Badge,
    Block,
    Bullets,
    Cell,
    Details,
    Heading,
    Inline,
    Mono,
    PaperTable,
    Table,
    Text,
    folded_if_long,
    tone_of,
)
from rlharness_reports.plots import COLOURS
from rlharness_reports.score_plots import Judged, difference_figure, seeds_figure
from rlharness_reports.series import Panel, curve_numbers, panels, series_of
from rlharness_reports.wording import prose, sentence

MOST_DRAWN_ENVS = 4
_MOST_NOTES = 6
_FIRST_DRAWN = ("regressed", "inconclusive", "better", "no-worse")
_HOW_TO_READ = {
    "no-worse": "Differences are the candidate's mean minus the base's. The final value is "
    "{final}, and the area is the mean over all steps. An interval's ends are the one-sided bounds "
    "that decide the verdict, and allow for a collapse that no seed has shown yet. The probability "
    "of improvement is that a seed of the candidate beats one of the base.",
    "welch": "Differences are the candidate's mean final value minus the base's, where the final "
    "value is {final}. The intervals and each two-sided p are Welch's. Both are corrected for the "
    "other tests, so p is below 0.05 just where the interval does not hold 0.",
}


def badge(verdict: str) -> Badge:
    return Badge(verdict, tone_of(verdict, verdict in PASSING["no-worse"]))


def learning_section(
    comparisons: Sequence[Comparison],
    tasks: Sequence[TaskScores] | None = None,
    across: AcrossTasks | None = None,
) -> tuple[list[Block], list[Number]]:
    """`tasks` and `across` are all groups' scores, where the caller has them already."""
    first = comparisons[0]
    notes = dict.fromkeys(note for comparison in comparisons for note in comparison.notes)
    blocks: list[Block] = []
    if notes:
        bullets = Bullets([prose(sentence(note, capital=False)) for note in notes])
        blocks.append(
            Details(f"{len(notes)} notes", [bullets]) if len(notes) > _MOST_NOTES else bullets
        )
    numbers = [number for comparison in comparisons for number in _numbers(comparison)]
    judged = [
        Judged(position, comparison.candidate.name, row)
        for position, comparison in enumerate(comparisons, start=1)
        for row in comparison.rows
    ]
    if not judged:
        return blocks, numbers
    by_env = {
        env: [one for one in judged if one.row.env == env]
        for env in dict.fromkeys(one.row.env for one in judged)
    }
    groups = [first.base, *(comparison.candidate for comparison in comparisons)]
    shown = [panel for panel in panels(groups, first.metric) if panel.env in by_env]
    drawn = _most_telling(shown, by_env)

    curves = {panel.env: series_of(panel, first.metric) for panel in shown}
    if tasks is None:
        tasks = score_tasks(
            groups, first.metric, first.lower_is_better, first.accepted_loss, first.final_points
        )
    blocks += tasks_section.found_section(groups)
    if across:
        blocks += tasks_section.across_tasks_section(across)
        numbers += tasks_section.across_tasks_numbers(across)
    if len(tasks) > 1:
        blocks += tasks_section.each_task_section(
            [g.name for g in groups], tasks, first.metric, curves
        )

    blocks.append(Heading("Learning"))
    for panel in shown:
        series, rows = curves[panel.env], by_env[panel.env]
        numbers += curve_numbers(panel.env, first.metric, series)
        if panel.env in drawn and series and series[0].env_steps[-1] > 0:
            until = min(one.row.env_steps[1] for one in rows)
            curve = curve_figure(
                panel.env, first.metric, series, headline=True, compared_until=until
            )
            blocks.append(curve if len(drawn) == len(shown) else replace(curve, vector=None))
        if panel.env in drawn:
            blocks.append(difference_figure(first.metric, first.lower_is_better, rows))
    if len(drawn) < len(shown) or len(groups) > len(COLOURS):
        text = (
            f"These figures show {count(len(drawn), 'task')}, those with the worst verdicts, "
            f"and the first {count(min(len(groups), len(COLOURS)), 'group')}. The tables have all."
        )
        blocks.append(Text(text, quiet=True))
    table = _difference_table(judged, len(comparisons) > 1)
    how_to_read = _how_to_read(first)
    blocks += [folded_if_long(f"All {len(judged)} tests", table), Text(how_to_read, quiet=True)]
    blocks += _scores(first, by_env, drawn)
    if shown:
        metric_blocks, metric_numbers = metrics_section(shown, first.metric, tasks)
        blocks, numbers = blocks + metric_blocks, numbers + metric_numbers
    return blocks, numbers


def differences_table(comparisons: Sequence[Comparison]) -> PaperTable:
    """Every test of the comparisons, for a paper."""
    judged = [Judged(0, c.candidate.name, row) for c in comparisons for row in c.rows]
    records = [record for comparison in comparisons for record in comparison.records()]
    return PaperTable(
        "differences",
        _how_to_read(comparisons[0]),
        _difference_table(judged, len(comparisons) > 1),
        Table(list(records[0]), [list(record.values()) for record in records]),
    )


def _how_to_read(comparison: Comparison) -> str:
    return _HOW_TO_READ[comparison.test].format(final=final_words(comparison.final_points))


def _most_telling(shown: list[Panel], by_env: dict[str | None, list[Judged]]) -> list[str | None]:
    def worst(env: str | None) -> tuple[int, float]:
        """Among equal verdicts, the task where a seed of the candidate is least often ahead."""
        rows = [one.row for one in by_env[env]]
        return min(
            (_FIRST_DRAWN.index(r.verdict), r.probability_of_improvement.value) for r in rows
        )

    return sorted((panel.env for panel in shown), key=worst)[:MOST_DRAWN_ENVS]


def _subject(env: str | None, several_envs: bool, name: str | None, what: str) -> Inline:
    """The first cell of a row: only what tells it from the other rows."""
    where = (env or "unnamed", ", ") if several_envs else ()
    return (*where, *(() if name is None else (Mono(name), ", ")), what)


def _difference_table(judged: Sequence[Judged], several_candidates: bool) -> Table:
    several_envs = len({one.row.env for one in judged}) > 1
    rows: list[list[Cell]] = [
        [
            _subject(
                row.env,
                several_envs,
                name if several_candidates else None,
                CRITERION_NAMES[row.criterion],
            ),
            badge(row.verdict),
            number(row.difference, signed=True),
            interval_text(*row.interval, signed=True),
            number(row.margin if row.p_value is None else row.p_value),
            _improvement_text(row),
        ]
        for _, name, row in judged
    ]
    rule = "Margin" if judged[0].row.p_value is None else "p"
    columns = ["Test", "Verdict", "Difference", "Interval", rule, "P(improvement)"]
    return Table(columns, rows)


def _improvement_text(row: ComparisonRow) -> str:
    """Beside a p stands no interval but its own."""
    found = row.probability_of_improvement
    return estimate_text(found) if row.p_value is None else number(found.value)


def _sides(
    base_name: str, judged: Sequence[Judged], criterion: Criterion
) -> list[tuple[int, str, SideSummary]]:
    """The base and the candidates. The base is listed again where it has another range of steps."""
    sides: list[tuple[int, str, SideSummary]] = []
    base_scores, ends = None, {one.row.env_steps[1] for one in judged}
    for position, name, row in judged:
        if row.criterion == criterion:
            until = f" to step {row.env_steps[1]:,}" if len(ends) > 1 else ""
            if row.base.scores != base_scores:
                sides.append((0, base_name + until, row.base))
                base_scores = row.base.scores
            sides.append((position, name + until, row.candidate))
    return sides


def _scores(
    first: Comparison, by_env: dict[str | None, list[Judged]], drawn: Sequence[str | None]
) -> Iterator[Block]:
    rows: list[list[Cell]] = []
    figures = []
    for env, judged in by_env.items():
        for criterion, what in CRITERION_NAMES.items():
            sides = _sides(first.base.name, judged, criterion)
            rows += [
                [
                    _subject(env, len(by_env) > 1, name, what),
                    len(side.scores),
                    estimate_text(side.mean),
                    estimate_text(side.interquartile_mean),
                ]
                for _, name, side in sides
            ]
            if sides and env in drawn:
                figure = seeds_figure(env, what.capitalize(), sides)
                figures.append(figure if len(by_env) == 1 else replace(figure, vector=None))
    yield Heading("Scores")
    table = Table(["Group", "Seeds", "Mean (95% interval)", "Interquartile mean"], rows, cards=True)
    yield folded_if_long(f"All {len(rows)} scores", table)
    if figures:
        yield Details("Each seed", figures, open_in_html=len(by_env) == 1)


def _numbers(comparison: Comparison) -> Iterator[Number]:
    base, candidate, metric = comparison.base.name, comparison.candidate.name, comparison.metric
    yield Number("verdict", candidate, metric=metric, verdict=comparison.verdict)
    if found := comparison.rank_test:
        across = Number("", candidate, metric=metric, criterion="final")
        yield from (across.of("rank_z", found.z), across.of("rank_p", found.p_value))
    for row in comparison.rows:
        test = Number("", candidate, row.env, metric, row.criterion, env_steps=row.env_steps[1])
        yield test.of("difference", row.difference, *row.interval)._replace(verdict=row.verdict)
        yield test.of("margin", row.margin) if row.p_value is None else test.of("p", row.p_value)
        yield test.of("probability_of_improvement", *row.probability_of_improvement)
        for name, side in ((base, row.base), (candidate, row.candidate)):
            yield from _side_numbers(test._replace(group=name), side)


def _side_numbers(about: Number, side: SideSummary) -> Iterator[Number]:
    yield about.of("seeds", len(side.scores))
    yield about.of("mean", *side.mean)
    yield about.of("interquartile_mean", *side.interquartile_mean)
    for label, score, collapsed in zip(side.labels, side.scores, side.collapsed, strict=True):
        yield about.of("score", score)._replace(
            run=label, verdict="collapsed" if collapsed else None
        )
