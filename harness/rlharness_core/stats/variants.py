"""Which runs are compared with which: the variants, the tasks that they share, and their metric."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rlharness_core.records import metric_names as names
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import RunGroup
from rlharness_core.records.selection import is_named
from rlharness_core.records.text import count, listed
from rlharness_core.stats.metrics import shared_metrics
from rlharness_core.stats.scoring import UNNAMED, runs_by_env

_MOST_TASK_ROWS = 12


def variants_of(group: RunGroup) -> list[str | None]:
    return list(dict.fromkeys(run.variant for run in group.runs))


def split_variants(groups: Sequence[RunGroup]) -> list[RunGroup]:
    """One group for each variant. A group that holds only one keeps its name."""
    split = []
    for group in groups:
        variants = variants_of(group)
        for variant in variants:
            name = variant or "no variant"
            if len(variants) == 1 or len(groups) > 1:
                name = group.name if len(variants) == 1 else f"{group.name}: {name}"
            split.append(RunGroup(name, tuple(r for r in group.runs if r.variant == variant)))
    return split


def base_first(groups: Sequence[RunGroup], base_variant: str | None) -> list[RunGroup]:
    """The sides of a comparison. Variants are never pooled, so each side must have just one."""
    split = split_variants(groups)
    if base_variant is None:
        for group in groups:
            if len(variants := variants_of(group)) > 1:
                raise UsageError(
                    f"{group.name} holds {count(len(variants), 'variant')}"
                    f" ({listed(v or 'no variant' for v in variants)}), which are not seeds of one"
                    " thing; keep one with --variant NAME, or judge the others against one with"
                    " --base-variant NAME. If they are misread, --layout says what a path means"
                )
        if len(split) < 2:
            raise UsageError("there is nothing to compare; name a base and at least one candidate")
        return split
    bases = [group for group in split if group.name == base_variant]
    bases = bases or [group for group in split if is_named(group.runs[0].variant, base_variant)]
    if len(bases) != 1 or len(split) < 2:
        raise UsageError(
            f"--base-variant must name one of several variants, and there"
            f" {'are' if len(split) > 1 else 'is only'} {listed(repr(g.name) for g in split)}"
        )
    return [*bases, *(group for group in split if group is not bases[0])]


def with_one_spelling(groups: Sequence[RunGroup]) -> list[RunGroup]:
    """Give a task the first group's name for it, where another has `Dog_Run` for `dog-run`."""
    spellings: dict[str, str] = {}
    spelled = []
    for group in groups:
        own = {run.env for run in group.runs if run.env}
        keys = {env: names.key(env) for env in own}
        are_distinct = len(set(keys.values())) == len(own)
        shared = {env: spellings.setdefault(keys[env], env) for env in own if are_distinct}
        runs = (replace(run, env=shared.get(run.env or "", run.env)) for run in group.runs)
        spelled.append(replace(group, runs=tuple(runs)))
    return spelled


def with_success_rates(groups: Sequence[RunGroup], metric: str) -> tuple[list[RunGroup], str]:
    """Score a task by its success rate if nobody logged the return there, as suites often mix both.

    Returns the groups and the name under which every run then has its curve.
    """
    by_task: dict[str | None, str] = {}
    for env, on_env in runs_by_env(groups).items():
        present = [group for group in on_env if group.runs]
        success = names.find(names.SUCCESS, shared_metrics(present))
        if success and not any(metric in run.curves for group in present for run in group.runs):
            by_task[env] = success
    if not by_task:
        return list(groups), metric
    mixed = " or ".join(dict.fromkeys((metric, *by_task.values())))
    joined = []
    for group in groups:
        runs = []
        for run in group.runs:
            own = run.curves.get(by_task.get(run.env, metric))
            runs.append(replace(run, curves={**run.curves, mixed: own}) if own else run)
        joined.append(replace(group, runs=tuple(runs)))
    return joined, mixed


def seed_counts(groups: Sequence[RunGroup]) -> list[dict[str, Any]]:
    """One record for each variant and task: what was found."""
    return [
        {"variant": group.name, "env": env, "seeds": len(group.runs)}
        for env, on_env in runs_by_env(groups).items()
        for group in on_env
    ]


def seed_count_rows(groups: Sequence[RunGroup]) -> list[list[Any]]:
    """Each task with every group's number of runs. Of many tasks, equal rows are joined."""
    by_env = runs_by_env(groups)
    tasks: dict[tuple[Any, ...], list[str]] = {}
    for env, on_env in by_env.items():
        own_row = env if len(by_env) <= _MOST_TASK_ROWS else None
        counts = (len(group.runs) for group in on_env)
        tasks.setdefault((own_row, *counts), []).append(env or UNNAMED)
    return [[listed(envs, 2), *counts] for (_, *counts), envs in tasks.items()]
