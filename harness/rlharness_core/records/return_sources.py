"""Where a run's `episode_return` comes from, since that decides what it means."""

from collections.abc import Mapping

import numpy as np

from rlharness_core.records.histories import EPISODE_RETURN, Curve, RunHistory
from rlharness_core.records.metric_names import RETURNS, find

LOGGED_RETURN = f"logged/{EPISODE_RETURN}"
"""A log's own `episode_return`, in a run whose episodes the probe saw."""
_OTHER_NAMES = (*RETURNS[EPISODE_RETURN][1:], LOGGED_RETURN)
_MOVING_MEANS = (
    "rollout/ep_rew_mean",
    "ep_rew_mean",
    "env_runners/episode_return_mean",
    "ray/tune/env_runners/episode_return_mean",
    "ray/tune/episode_reward_mean",
)
"""Stable-Baselines3 and RLlib log the mean of the last 100 episodes, which lags behind."""


def with_episodes(logged: Mapping[str, Curve], episodes: Curve) -> dict[str, Curve]:
    """A log's curves, with the episodes as the learning curve. No curve is lost."""
    curves = {**logged, EPISODE_RETURN: episodes}
    if EPISODE_RETURN in logged and not _name_in_the_log(logged):
        curves[LOGGED_RETURN] = logged[EPISODE_RETURN]
    return curves


def has_logged_return(curves: Mapping[str, Curve]) -> bool:
    """Whether a log gave a return beside the learning curve, or as it."""
    return find(_OTHER_NAMES, curves) is not None


def describe_source(run: RunHistory) -> str:
    if run.return_source == "environment":
        return "the environment's episodes"
    if name := _name_in_the_log(run.curves):
        return f"a log's {name}"
    return "a log" if _is_from_a_log(run) else "the trainer"


def sources_differ(one: RunHistory, other: RunHistory) -> bool:
    """Whether the same training could give the two runs different learning curves.

    A log may hold anything, so it is never set against the environment. What a trainer or a file
    itself calls `episode_return` is taken at its word, but a moving mean is known not to be that.
    """
    for seen, logged in ((one, other), (other, one)):
        if seen.return_source == "environment" and _is_from_a_log(logged):
            return True
        if seen.return_source and not _is_from_a_log(seen) and _is_a_moving_mean(logged):
            return True
    return False


def _is_from_a_log(run: RunHistory) -> bool:
    if run.return_source in ("environment", "log"):
        return run.return_source == "log"
    return _name_in_the_log(run.curves) is not None


def _is_a_moving_mean(run: RunHistory) -> bool:
    return _is_from_a_log(run) and bool(find(_MOVING_MEANS, [_name_in_the_log(run.curves) or ""]))


def _name_in_the_log(curves: Mapping[str, Curve]) -> str | None:
    """The other name of the learning curve, if it was logged under another."""
    name = find(_OTHER_NAMES, curves)
    if name is None or EPISODE_RETURN not in curves:
        return None
    ours, theirs = (curves[each].values for each in (EPISODE_RETURN, name))
    return name if np.array_equal(ours[~np.isnan(ours)], theirs[~np.isnan(theirs)]) else None
