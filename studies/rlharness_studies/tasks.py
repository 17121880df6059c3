"""The common scale on which a study over several tasks adds up their scores.

On each task, 0 is the lowest score in the search and 1 the highest, so that no task outweighs the
others by the size of its returns. A seed's total is its mean over the tasks. The fresh seeds have
no part in the scale: a task on which a setting happened not to collapse would get more weight.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from rlharness_core.records.study_result import HeldOut, Trial
from rlharness_core.stats.aggregates import default_reference
from rlharness_core.stats.estimates import mean_interval

Entry = TypeVar("Entry", Trial, HeldOut)
Scale = Mapping[str, tuple[float, float]]


def common_scale(entries: Iterable[Trial | HeldOut]) -> Scale:
    """For each task, the scores that count as 0 and as 1. Empty in a study of one task."""
    scores: dict[str, list[float]] = {}
    for entry in entries:
        for task, own in entry.task_scores.items():
            scores.setdefault(task, []).extend(own)
    return {task: default_reference(np.array(own)) for task, own in scores.items()}


def with_totals(entries: Iterable[Entry], scale: Scale | None = None) -> list[Entry]:
    """The entries with each seed's total as its score. By default they set the scale themselves."""
    entries = list(entries)
    scale = scale or common_scale(entries)
    return [_with_total(entry, scale) if entry.task_scores else entry for entry in entries]


def _with_total(entry: Entry, scale: Scale) -> Entry:
    """total = mean over tasks of (x − low) / (high − low)"""
    lows, highs = np.array([scale[task] for task in entry.task_scores]).T
    totals = ((np.array(list(entry.task_scores.values())).T - lows) / (highs - lows)).mean(axis=1)
    score = None if entry.error else mean_interval(totals)
    return replace(entry, scores=tuple(totals.tolist()), score=score)
