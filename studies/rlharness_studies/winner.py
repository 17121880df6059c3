"""Choose the finalists from the search, and judge them by their fresh seeds alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from rlharness_core.records.study_result import (
    ACTOR_EPOCHS,
    CRITIC_EPOCHS,
    HeldOut,
    Trial,
    setting_text,
)
from rlharness_core.records.text import estimate_text, listed
from rlharness_studies.statistics import difference, pareto_front

Epochs = Mapping[str, Any] | None
"""The experiment's own epochs, which count where only the critic's are searched."""


def front_of(trials: Sequence[Trial], sign: int) -> list[Trial]:
    """The Pareto front, cheapest first. `sign` is −1 where lower scores are better, else 1."""
    known = [t for t in trials if t.state == "complete" and t.compute is not None]
    costs = [trial.compute or 0.0 for trial in known]
    return [known[index] for index in pareto_front([_gain(t, sign) for t in known], costs)]


def choose_finalists(
    trials: Sequence[Trial],
    default: Mapping[str, Any],
    count: int,
    sign: int,
    *,
    by_front: bool,
    epochs: Epochs = None,
) -> list[Trial]:
    """The best `count` trials other than the default; with `by_front`, the front's come first.

    The best trial with critic = actor joins them. Without it, a winner could owe to more epochs
    of both what the report would credit to setting them apart.
    """
    front = {trial.number for trial in front_of(trials, sign)} if by_front else set()
    complete = [trial for trial in trials if trial.state == "complete"]
    # Among equal scores, as on a task that saturates, the cheaper trial is the better one.
    ranked = sorted(complete, key=lambda trial: (-_gain(trial, sign), trial.compute or 0))
    rivals = [trial for trial in ranked if trial.params != default]
    chosen = sorted(rivals, key=lambda trial: trial.number not in front)[:count]
    chosen += [trial for trial in ranked if is_coupled(trial.params, epochs)][:1]
    return [trial for trial in rivals if trial in chosen]


def is_coupled(params: Mapping[str, Any], epochs: Epochs = None) -> bool:
    """Whether critic epochs are searched, and this setting has as many of them as actor epochs."""
    actor_epochs = {**(epochs or {}), **params}.get(ACTOR_EPOCHS)
    return CRITIC_EPOCHS in params and params[CRITIC_EPOCHS] == actor_epochs


def judge_finalists(
    entries: Sequence[HeldOut], sign: int
) -> tuple[tuple[HeldOut, ...], HeldOut | None]:
    """Give the default, which is first, and each finalist a verdict, and name the winner."""
    default, *finalists = entries
    if default.error:
        unjudged = [e if e.error else replace(e, verdict="unclear") for e in finalists]
        return (default, *unjudged), None
    judged = [replace(default, verdict="default")]
    for entry in finalists:
        if not entry.error:
            found = difference(entry.scores, default.scores, comparisons=len(finalists))
            by_task = {
                task: difference(own, default.task_scores[task], comparisons=len(entry.task_scores))
                for task, own in entry.task_scores.items()
            }
            verdict = _verdict(found.low, found.high, sign)
            entry = replace(entry, difference=found, verdict=verdict, task_differences=by_task)
        judged.append(entry)
    better = [entry for entry in judged if entry.verdict == "better"]
    winner = max(better, key=lambda e: (_gain(e, sign), -(e.compute or 0)), default=None)
    return tuple(judged), winner


def summarise(
    entries: Sequence[HeldOut], winner: HeldOut | None, sign: int, score: str, epochs: Epochs = None
) -> str:
    """The answer in words, from a default that ran and the finalists that have been judged."""
    default, *finalists = entries
    against = f"the default ({setting_text(default.params)}) on {len(default.scores)} fresh seeds"
    if default.task_scores:
        against += f" of {len(default.task_scores)} tasks"
    if winner:
        gain = estimate_text(winner.difference, signed=True)
        text = f"{setting_text(winner.params)} beats {against}, by {gain} in {score}."
        return text + _against_coupled(winner, finalists, sign, epochs) + _losses(winner, sign)
    ran = [entry for entry in finalists if entry.difference]
    if not ran:
        why = "Every finalist failed" if finalists else "No other setting completed its trial"
        return f"Nothing beats {against}. {why}."
    best = max(ran, key=lambda entry: _gain(entry, sign))
    text = (
        f"Nothing beats {against}. The best finalist, {setting_text(best.params)}, "
        f"differs from it by {estimate_text(best.difference, signed=True)} in {score}"
    )
    unproven = best.verdict == "unclear" and _gain(best, sign) > _gain(default, sign)
    return text + (", which may be luck." if unproven else ".")


def _against_coupled(
    winner: HeldOut, finalists: Sequence[HeldOut], sign: int, epochs: Epochs
) -> str:
    coupled = [entry for entry in finalists if is_coupled(entry.params, epochs) and not entry.error]
    if is_coupled(winner.params, epochs) or not coupled:
        return ""
    best = max(coupled, key=lambda entry: _gain(entry, sign))
    found = difference(winner.scores, best.scores, comparisons=len(finalists))
    shown = _verdict(found.low, found.high, sign) == "better"
    return (
        f" It {'also beats' if shown else 'is not shown to beat'} the best finalist with critic = "
        f"actor ({setting_text(best.params)}): {estimate_text(found, signed=True)}."
    )


def _losses(winner: HeldOut, sign: int) -> str:
    """A total can hide a task on which the winner is clearly worse."""
    found = winner.task_differences.items()
    worse = [task for task, each in found if _verdict(each.low, each.high, sign) == "worse"]
    return f" It is worse than the default on {listed(worse)}." if worse else ""


def _verdict(low: float, high: float, sign: int) -> Literal["better", "worse", "unclear"]:
    if low > 0 or high < 0:
        return "better" if sign * low > 0 else "worse"
    return "unclear"


def _gain(entry: Trial | HeldOut, sign: int) -> float:
    return sign * sum(entry.scores) / len(entry.scores)
