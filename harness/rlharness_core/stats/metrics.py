"""Which metric is compared, and whether higher or lower values of it are better."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import replace

from rlharness_core.records import metric_names as names
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import (
    ENV_STEPS_PER_SECOND,
    EPISODE_RETURN,
    EVAL_RETURN,
    RunGroup,
)
from rlharness_core.records.text import listed

_HIGHER_WORDS = {"return", "returns", "reward", "rewards", "rew", "score", "accuracy", "success"}
_LOWER_WORDS = {"loss", "losses", "error", "errors", "cost", "regret", "perplexity", "mse", "mae"}
_EFFORT = (ENV_STEPS_PER_SECOND, "optimizer_steps")
_NAMES_SHOWN = 12


def shared_metrics(groups: Sequence[RunGroup]) -> list[str]:
    """The metrics that every group has in some run, sorted."""
    return sorted(set.intersection(*map(_logged, groups)))


def choose_metric(groups: Sequence[RunGroup], metric: str | None = None) -> str:
    """The metric asked for, or else the return, or else the only one that the groups share."""
    # A group whose every run broke before it logged anything is still to be judged.
    with_logs = [
        group
        for group in groups
        if _logged(group) or all(run.status == "finished" for run in group.runs)
    ] or list(groups)
    shared = shared_metrics(with_logs)
    choices = listed(shared, _NAMES_SHOWN)
    if metric is None:
        learned = [name for name in shared if name not in _EFFORT]
        for name in (EPISODE_RETURN, EVAL_RETURN, *(learned if len(learned) == 1 else ())):
            if name in shared:
                return name
        if shared:
            raise UsageError(f"the groups share no episode return; pick a --metric from {choices}")
        logged = "; ".join(
            f"{group.name!r} has {listed(sorted(_logged(group)), _NAMES_SHOWN) or 'none'}"
            for group in groups
        )
        raise UsageError(f"the groups share no metric, so log one under the same name: {logged}")
    if metric in shared:
        return metric
    spellings = [names.find([metric], sorted(_logged(group))) for group in with_logs]
    if all(spellings):
        return str(spellings[0])
    lacking = with_logs[spellings.index(None)]
    nearest = difflib.get_close_matches(metric, shared, n=1)
    fix = f"did you mean {nearest[0]!r}?" if nearest else f"the groups share {choices or 'none'}"
    raise UsageError(f"{lacking.name!r} has no metric {metric!r}; {fix}")


def spelled_as(group: RunGroup, metric: str) -> RunGroup:
    """The group with the metric under that very name, whatever its runs' case and punctuation."""
    runs = []
    for run in group.runs:
        own = None if metric in run.curves else names.find([metric], run.curves)
        curves = {metric if name == own else name: curve for name, curve in run.curves.items()}
        runs.append(replace(run, curves=curves) if own else run)
    return replace(group, runs=tuple(runs))


def is_lower_better(metric: str) -> bool | None:
    """What a metric's name says of its direction: true for `val/loss`, None for `entropy`."""
    words = set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", metric).lower()))
    if words & _LOWER_WORDS:
        return True
    return False if words & _HIGHER_WORDS else None


def _logged(group: RunGroup) -> set[str]:
    return {name for run in group.runs for name, curve in run.curves.items() if curve.values.size}
