"""The report of a study: the answer on fresh seeds first, then the search behind it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from rlharness_core.experiments.seeds import format_seeds
from rlharness_core.records.histories import RunHistory
from rlharness_core.records.study_result import (
    HeldOut,
    StudyResult,
    Trial,
    setting_text,
    value_text,
)
from rlharness_core.records.text import count, estimate_text, exact_text
from rlharness_reports import study_curves, study_heatmap, study_plots, study_tasks
from rlharness_reports.page import (
    Badge,
    Block,
    Bullets,
    Cell,
    Code,
    Details,
    Facts,
    Heading,
    Inline,
    Mono,
    Page,
    Table,
    Text,
    Tone,
    Verdict,
)
from rlharness_reports.wording import prose, sentence

_MOSTLY_NOISE = 0.5
_TONES: dict[str, Tone] = {"better": "pass", "worse": "fail", "failed": "fail"}


def study_page(
    result: StudyResult, runs: Mapping[str, RunHistory] | None = None, metric: str | None = None
) -> Page:
    """`runs` are the held-out runs by their ids, and `metric` is drawn in place of their return."""
    blocks = [
        *_warnings(result),
        *_held_out(result),
        *study_curves.finalist_curves(result, runs or {}, metric),
        *study_tasks.tasks_section(result),
        *_search(result),
        *_failures(result),
    ]
    blocks += [*_definition(result), Heading("Repeat it"), Code(result.command, "sh")]
    return Page(
        f"Study {result.name}",
        _verdict(result),
        blocks,
        _numbers(result),
        study_tasks.paper_tables(result),
    )


def _verdict(result: StudyResult) -> Verdict:
    tone: Tone = "fail" if result.error else "pass" if result.winner else "neutral"
    states = Counter(trial.state for trial in result.trials)
    exceptions = "".join(
        f", {states[word]} {word}" for word in ("pruned", "failed") if states[word]
    )
    context = (
        Mono(result.name),
        f" · {count(len(result.trials), f'{result.sampler} trial')}{exceptions}",
        f" · {count(len(result.seeds), 'seed')} each · {result.total_name}",
        ", lower is better" if result.lower_is_better else "",
    )
    return Verdict(result.verdict.upper(), prose(result.summary), tone, context)


def _warnings(result: StudyResult) -> Iterator[Block]:
    if result.warnings:
        yield Bullets([prose(sentence(warning)) for warning in result.warnings])


def _held_out(result: StudyResult) -> Iterator[Block]:
    if not result.held_out:
        return
    searched = {trial.number: trial.score for trial in result.trials}
    yield Heading(f"Held out: {count(len(result.held_out_seeds), 'fresh seed')}")
    yield Table(
        [
            "Setting",
            "Verdict",
            "Minus default",
            "Fresh seeds",
            "Search seeds",
            "Trial",
            _unit(result),
        ],
        [
            [
                Mono(setting_text(entry.params)),
                Badge("winner" if entry == result.winner else entry.verdict, _tone(entry.verdict)),
                estimate_text(entry.difference, signed=True),
                estimate_text(entry.score),
                None if entry.trial is None else estimate_text(searched[entry.trial]),
                entry.trial,
                entry.compute,
            ]
            for entry in result.held_out
        ],
    )
    yield Text(
        f"Mean {result.total_name} with its 95% interval. The fresh seeds had no part in choosing "
        "the finalists, so they are free of the luck that flatters the search's best. Differences "
        "are paired by seed, and their intervals are widened to hold together.",
        quiet=True,
    )
    if figure := study_plots.held_out_figure(result):
        yield figure


def _search(result: StudyResult) -> Iterator[Block]:
    yield Heading("The search")
    if any(trial.state == "complete" for trial in result.trials):
        mapped = study_heatmap.heatmap_keys(result)
        maps = list(study_heatmap.heatmap_figures(result, mapped)) if mapped else []
        if mapped and maps:
            yield from maps
            yield from study_tasks.task_heatmaps(result, mapped)
        if figure := study_plots.compute_figure(result):
            yield figure
        for key in result.space:
            if not maps or key not in (mapped or ()):
                yield study_plots.slice_figure(result, key)
    if result.importances:
        yield study_plots.importance_figure(result)
    if result.noise_share is not None:
        share = f"about {result.noise_share:.0%}" if result.noise_share >= 0.01 else "under 1%"
        text = f"Seed noise explains {share} of the variance between trials."
        if result.noise_share >= _MOSTLY_NOISE:
            text += " Their ranking and the importances say little: add seeds, or widen the space."
        yield Text(text)
    columns: list[Inline] = ["Trial", *map(Mono, result.space), "State", "Score", _unit(result)]
    rows: list[list[Cell]] = [
        [
            trial.number,
            *(Mono(value_text(trial.params[key])) for key in result.space),
            Badge(trial.state, _tone(trial.state)),
            estimate_text(trial.score),
            trial.compute,
            "yes" if trial.number in result.pareto_front else "no",
        ]
        for trial in result.trials
    ]
    yield Details("Every trial", [Table([*columns, "Pareto front"], rows)])


def _failures(result: StudyResult) -> Iterator[Block]:
    failed = [(f"Trial {trial.number}", trial) for trial in result.trials if trial.error]
    entries: list[tuple[str, Trial | HeldOut]] = [*failed]
    entries += [("Held out", entry) for entry in result.held_out if entry.error]
    if entries:
        yield Heading("Failures")
    for place, entry in entries:
        yield Details(f"{place}: {setting_text(entry.params)}", [Code(entry.error or "")])


def _definition(result: StudyResult) -> Iterator[Block]:
    yield Heading("What was searched")
    facts: list[tuple[str, Cell]] = [
        (key, Mono(values if isinstance(values, str) else ", ".join(map(value_text, values))))
        for key, values in result.space.items()
    ]
    facts += [
        ("Search seeds", format_seeds(result.seeds)),
        ("Fresh seeds", format_seeds(result.held_out_seeds)),
    ]
    yield Facts(facts)
    rows = [[Mono(key), Mono(exact_text(value))] for key, value in result.settings.items()]
    if rows:
        yield Details("What all trials share", [Table(["Key", "Value"], rows)])


def _numbers(result: StudyResult) -> Table:
    """One row for each seed of each setting, or a single one for a setting without scores."""
    stages: list[tuple[str, int | None, str, Trial | HeldOut, Sequence[int]]] = [
        *(("search", t.number, t.state, t, result.seeds) for t in result.trials),
        *(("held_out", e.trial, e.verdict, e, result.held_out_seeds) for e in result.held_out),
    ]
    rows: list[list[Cell]] = []
    for stage, trial_number, state, entry, seeds in stages:
        values = [entry.params.get(key) for key in result.space]
        setting = [value if type(value) in (int, float) else exact_text(value) for value in values]
        scored: list[tuple[Cell, Cell]] = [*zip(seeds, entry.scores, strict=False)]
        for index, (seed, score) in enumerate(scored or [(None, None)]):
            own = [entry.task_scores[t][index] if entry.task_scores else None for t in result.tasks]
            rows.append([stage, trial_number, state, *setting, seed, score, entry.compute, *own])
    compute = "mean_" + result.compute_unit.lower().replace(" ", "_")
    columns = ["stage", "trial", "state", *result.space, "seed", "score", compute]
    return Table([*columns, *(f"score {task}" for task in result.tasks)], rows)


def _tone(word: str) -> Tone:
    return _TONES.get(word, "neutral")


def _unit(result: StudyResult) -> str:
    return result.compute_unit[0].upper() + result.compute_unit[1:]
