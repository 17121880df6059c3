"""`rlharness.load_runs`, and the reading and selecting of runs that other functions share."""

import glob
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlharness._api.selecting import Names, Seeds, selection_of
from rlharness_core.logs.groups import load_group
from rlharness_core.logs.naming import mentions
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import RunGroup
from rlharness_core.records.selection import Selection, is_named, is_pattern
from rlharness_core.records.text import listed
from rlharness_core.stats import frames
from rlharness_core.stats.across_tasks import score_records, score_tasks
from rlharness_core.stats.finals import parse_final
from rlharness_core.stats.metrics import choose_metric, is_lower_better, spelled_as
from rlharness_core.stats.variants import (
    split_variants,
    variants_of,
    with_one_spelling,
    with_success_rates,
)

if TYPE_CHECKING:
    import pandas as pd

    from rlharness_core.tracking.store import Store


@dataclass(frozen=True)
class LoadedRuns:
    """Runs as tidy pandas frames. Each has the columns `variant`, `env`, `seed` and `run`."""

    groups: tuple[RunGroup, ...] = field(repr=False)
    """One for each variant."""
    metric: str | None = None
    final_points: int | None = None

    @property
    def runs(self) -> "pd.DataFrame":
        """A row for each run, with its `status`, `run_id`, `score`, `eval_return` and config.

        The score is the final value of the run's own curve, however long the others are.
        """
        return frames.runs_frame(self.groups, self.metric, self.final_points)

    @property
    def curves(self) -> "pd.DataFrame":
        """A row for each logged point, with its `metric`, `env_steps` and `value`."""
        return frames.curves_frame(self.groups, self.metric)

    @property
    def scores(self) -> "pd.DataFrame":
        """A row for each run and `criterion`, with the `score` that `compare` would give it."""
        groups, metric = with_metric(self.groups, self.metric)
        lower_is_better = bool(is_lower_better(metric))
        tasks = score_tasks(groups, metric, lower_is_better, final_points=self.final_points)
        return frames.frame(score_records([g.name for g in groups], tasks, metric))


def load_runs(
    *sources: str | Path,
    metric: str | None = None,
    final: str | int | None = None,
    env: Names = None,
    variant: Names = None,
    seeds: Seeds = None,
    where: Mapping[str, Any] | None = None,
    layout: str | None = None,
) -> LoadedRuns:
    """Read stored runs or log files, for analysis of your own.

    Args:
        sources: Stored names, run ids, or paths to logs. A name or a path may hold `*`. With none,
            every stored group is read.
        metric: The only metric in `curves`, and the one in `scores`. By default `curves` has all,
            and `scores` has the return.
        final: Which points make the final value in `scores`, as for `compare`.
        env: Keep only these tasks. A name may hold `*`.
        variant: Keep only these agents or settings.
        seeds: Keep only these seeds, as numbers or as text such as `"0-7"`.
        where: Keep only the runs with these config values. A value may be a pattern, or bounds
            such as `"<1e-3"` or `">=4,<16"`.
        layout: What the parts of a log's path are, as in `"{variant}/{task}/seed{seed}"`.
    """
    final_points, selection = parse_final(final), selection_of(env, variant, seeds, where)
    expanded = [one for source in sources or [None] for one in _expanded(source, selection)]
    groups = split_variants(load_groups(dict.fromkeys(expanded), selection, layout))
    if metric is not None:
        groups, metric = with_metric(groups, metric)
    return LoadedRuns(tuple(groups), metric, final_points)


def _expanded(source: str | Path | None, selection: Selection) -> Sequence[str | Path]:
    """For a pattern, the stored groups that fit it and have a selected run, or else the paths."""
    if source is not None and (not is_pattern(str(source)) or os.path.lexists(source)):
        return [source]
    from rlharness._api.list_runs import list_runs
    from rlharness_core.tracking.rows import FOREIGN

    pattern = "*" if source is None else str(source)
    stored = [r for r in list_runs() if not r.is_record and (r.kind != FOREIGN or r.metrics)]
    if any(run.group == source for run in stored):
        return [pattern]
    if fitting := [run for run in stored if is_named(run.group, pattern)]:
        chosen = [r for r in fitting if selection.matches(r.env, r.variant, r.seed, r.config)]
        if names := dict.fromkeys(run.group for run in reversed(chosen)):
            return list(names)
        raise UsageError("no stored run fits the selection; see `rlharness list`")
    if source is None:
        raise UsageError("no run is stored in this project; name a path to logs")
    if paths := sorted(glob.glob(os.path.expanduser(pattern))):  # noqa: PTH111, PTH207
        return list(map(Path, paths))
    raise UsageError(f"no stored name and no path fits {pattern!r}; see `rlharness list`")


def load_groups(
    sources: Iterable[str | Path], selection: Selection, layout: str | None
) -> list[RunGroup]:
    """The selected runs of each source, with each task under one name."""

    @cache
    def open_once() -> "Store":
        from rlharness_core.tracking.store import open_store

        return open_store()

    groups = [load_group(source, open_once, layout, selection.where) for source in sources]
    groups = with_one_spelling([_with_tasks_of_others(group, groups) for group in groups])
    for wanted, attribute in ((selection.envs, "env"), (selection.variants, "variant")):
        known = dict.fromkeys(getattr(run, attribute) for group in groups for run in group.runs)
        for name in wanted:
            if not any(is_named(one, name) for one in known):
                found = listed(filter(None, known), 12) or "none"
                raise UsageError(f"--{attribute} {name} fits no run; the runs name {found}")
    return [_selected(group, selection) for group in groups]


def with_metric(groups: Sequence[RunGroup], metric: str | None) -> tuple[list[RunGroup], str]:
    """The metric to score, and the groups with their curves under that name."""
    chosen = choose_metric(groups, metric)
    spelled = [spelled_as(group, chosen) for group in groups]
    return with_success_rates(spelled, chosen) if metric is None else (spelled, chosen)


def _with_tasks_of_others(group: RunGroup, groups: Sequence[RunGroup]) -> RunGroup:
    """A folder with a single task does not show that it is one, but the other sources may."""
    if any(run.env for run in group.runs):
        return group
    tasks = sorted({run.env for other in groups for run in other.runs if run.env}, key=len)
    runs = [
        replace(run, env=next((t for t in reversed(tasks) if mentions(run.source or "", t)), None))
        for run in group.runs
    ]
    return replace(group, runs=tuple(runs))


def _selected(group: RunGroup, selection: Selection) -> RunGroup:
    if len(variants_of(group)) == 1:
        selection = replace(selection, variants=())  # The option is meant for another source.
    runs = [r for r in group.runs if selection.matches(r.env, r.variant, r.seed, r.config)]
    if not runs:
        raise UsageError(
            f"no run of {group.name} fits --env, --variant, --seeds and --where together;"
            " `rlharness report` shows its tasks, seeds and settings"
        )
    return replace(group, runs=tuple(runs))
