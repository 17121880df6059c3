"""The evidence of comparisons with one base: curves, differences and scores."""

from collections.abc import Iterator, Sequence

from rlharness_core.records.text import count, estimate_text, interval_text, number
from rlharness_core.records.verdicts import PASSING
from rlharness_core.stats.comparison import CRITERION_NAMES, Comparison, Criterion, SideSummary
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
    Table,
    Text,
    tone_of,
)
from rlharness_reports.plots import COLOURS
from rlharness_reports.score_plots import Judged, difference_figure, seeds_figure
from rlharness_reports.series import Panel, curve_numbers, panels, series_of
from rlharness_reports.wording import prose, sentence

MOST_DRAWN_ENVS = 12
_FIRST_DRAWN = ("regressed", "inconclusive", "better", "no-worse")
_HOW_TO_READ = (
    "Differences are the candidate's mean minus the base's. The final value is the mean over the "
    "last tenth of the steps, and the area is the mean over all of them. An interval's ends are "
    "the one-sided bounds that decide the verdict, and allow for a collapse that no seed has shown "
    "yet. The probability of improvement is that a seed of the candidate beats one of the base."
)


def badge(verdict: str) -> Badge:
    return Badge(verdict, tone_of(verdict, verdict in PASSING["no-worse"]))


def learning_section(comparisons: Sequence[Comparison]) -> tuple[list[Block], list[Number]]:
    first = comparisons[0]
    notes = dict.fromkeys(note for comparison in comparisons for note in comparison.notes)
    blocks: list[Block] = []
    if notes:
        blocks.append(Bullets([prose(sentence(note, capital=False)) for note in notes]))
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

    blocks.append(Heading("Learning"))
    for panel in shown:
        series, rows = series_of(panel, first.metric), by_env[panel.env]
        numbers += curve_numbers(panel.env, first.metric, series)
        if panel.env in drawn and series:
            until = min(one.row.env_steps[1] for one in rows)
            blocks.append(
                curve_figure(panel.env, first.metric, series, headline=True, compared_until=until)
            )
        if panel.env in drawn:
            blocks.append(difference_figure(first.metric, first.lower_is_better, rows))
    if len(drawn) < len(shown) or len(groups) > len(COLOURS):
        text = (
            f"The figures show {count(len(drawn), 'environment')}, those with the worst verdicts, "
            f"and the first {count(min(len(groups), len(COLOURS)), 'group')}. The tables have all."
        )
        blocks.append(Text(text, quiet=True))
    blocks += [_difference_table(judged, len(comparisons) > 1), Text(_HOW_TO_READ, quiet=True)]
    blocks += _scores(first, by_env, drawn)
    blocks += _aggregates(comparisons)
    if shown:
        metric_blocks, metric_numbers = metrics_section(shown, first.metric)
        blocks, numbers = blocks + metric_blocks, numbers + metric_numbers
    return blocks, numbers


def _most_telling(shown: list[Panel], by_env: dict[str | None, list[Judged]]) -> list[str | None]:
    def worst(env: str | None) -> int:
        return min(_FIRST_DRAWN.index(one.row.verdict) for one in by_env[env])

    return sorted((panel.env for panel in shown), key=worst)[:MOST_DRAWN_ENVS]


def _subject(env: str | None, several_envs: bool, name: str | None, what: str) -> Inline:
    """The first cell of a row: only what tells it from the other rows."""
    where = (f"{env or 'unnamed'}, ",) if several_envs else ()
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
            number(row.margin),
            estimate_text(row.probability_of_improvement),
        ]
        for _, name, row in judged
    ]
    columns = ["Test", "Verdict", "Difference", "Interval", "Margin", "P(improvement)"]
    return Table(columns, rows)


def _sides(
    base_name: str, judged: Sequence[Judged], criterion: Criterion
) -> list[tuple[int, str, SideSummary]]:
    """The base, again only where a shorter candidate made its scores other ones, and the rest."""
    sides: list[tuple[int, str, SideSummary]] = []
    base_scores = None
    for position, name, row in judged:
        if row.criterion == criterion:
            if row.base.scores != base_scores:
                until = f" to step {row.env_steps[1]:,}" if base_scores else ""
                sides.append((0, base_name + until, row.base))
                base_scores = row.base.scores
            sides.append((position, name, row.candidate))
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
                figures.append(seeds_figure(env, what.capitalize(), sides))
    yield Heading("Scores")
    yield Table(["Group", "Seeds", "Mean (95% interval)", "Interquartile mean"], rows, cards=True)
    if figures:
        yield Details("Each seed", figures, open_in_html=True)


def _aggregates(comparisons: Sequence[Comparison]) -> Iterator[Block]:
    rows: list[list[Cell]] = [
        [
            Mono(comparison.candidate.name),
            estimate_text(aggregate.base_interquartile_mean),
            estimate_text(aggregate.candidate_interquartile_mean),
            estimate_text(aggregate.probability_of_improvement),
        ]
        for comparison in comparisons
        if (aggregate := comparison.aggregate)
    ]
    if rows:
        yield Heading("Over all environments", 3)
        yield Table(
            ["Candidate", "The base's score", "Its score", "P(improvement)"], rows, cards=True
        )
        text = "Interquartile means of the final value, where the base starts at 0 and ends at 1."
        yield Text(text, quiet=True)


def _numbers(comparison: Comparison) -> Iterator[Number]:
    base, candidate, metric = comparison.base.name, comparison.candidate.name, comparison.metric
    yield Number("verdict", candidate, metric=metric, verdict=comparison.verdict)
    for row in comparison.rows:
        test = Number("", candidate, row.env, metric, row.criterion, env_steps=row.env_steps[1])
        yield test.of("difference", row.difference, *row.interval)._replace(verdict=row.verdict)
        yield test.of("margin", row.margin)
        yield test.of("probability_of_improvement", *row.probability_of_improvement)
        for name, side in ((base, row.base), (candidate, row.candidate)):
            yield from _side_numbers(test._replace(group=name), side)
    if aggregate := comparison.aggregate:
        of_base, of_candidate = (
            Number("", name, None, metric, "final") for name in (base, candidate)
        )
        yield of_base.of("scaled_interquartile_mean", *aggregate.base_interquartile_mean)
        yield of_candidate.of("scaled_interquartile_mean", *aggregate.candidate_interquartile_mean)
        yield of_candidate.of("probability_of_improvement", *aggregate.probability_of_improvement)


def _side_numbers(about: Number, side: SideSummary) -> Iterator[Number]:
    yield about.of("seeds", len(side.scores))
    yield about.of("mean", *side.mean)
    yield about.of("interquartile_mean", *side.interquartile_mean)
    for label, score, collapsed in zip(side.labels, side.scores, side.collapsed, strict=True):
        yield about.of("score", score)._replace(
            run=label, verdict="collapsed" if collapsed else None
        )
