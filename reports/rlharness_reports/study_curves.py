"""How a study's default and finalists learned on the fresh seeds."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from rlharness_core.records import metric_names as names
from rlharness_core.records.histories import EPISODE_RETURN, EVAL_RETURN, RunGroup, RunHistory
from rlharness_core.records.study_result import HeldOut, StudyResult
from rlharness_core.stats.metrics import shared_metrics, spelled_as
from rlharness_core.stats.scoring import UNNAMED
from rlharness_reports.curve_plot import curve_figure
from rlharness_reports.learning_section import MOST_DRAWN_ENVS
from rlharness_reports.page import Figure
from rlharness_reports.series import panels, series_of
from rlharness_reports.study_plots import short_setting, short_setting_key
from rlharness_reports.task_plots import curve_grids


def finalist_curves(
    result: StudyResult, runs: Mapping[str, RunHistory], metric: str | None
) -> Iterator[Figure]:
    """`runs` holds those of the held-out runs that the store still has, by their ids."""
    groups = [
        RunGroup(_name(result, entry), tuple(runs[i] for i in entry.run_ids if i in runs))
        for entry in sorted(result.held_out, key=lambda e: (not e.is_default, e != result.winner))
    ]
    groups = [group for group in groups if any(run.curves for run in group.runs)]
    wanted = [metric] if metric else [EPISODE_RETURN, EVAL_RETURN]
    drawn = groups and names.find(wanted, shared_metrics(groups))
    if not drawn:
        return
    by_env = panels([spelled_as(group, drawn) for group in groups], drawn)
    curves = [(panel.env, own) for panel in by_env if (own := series_of(panel, drawn))]
    heading = short_setting_key(result)
    if len(curves) > MOST_DRAWN_ENVS:
        for grid in curve_grids(drawn, [(env or UNNAMED, own) for env, own in curves]):
            yield replace(grid, caption=f"Labels give {heading}. {grid.caption}")
    else:
        for env, own in curves:
            yield curve_figure(env, drawn, own, headline=True, legend_heading=heading)


def _name(result: StudyResult, entry: HeldOut) -> str:
    role = ", default" if entry.is_default else ", winner" if entry == result.winner else ""
    return short_setting(result, entry.params) + role
