"""The cells of a study's heatmap: scores over two keys, at one value of each other searched key.

A cell that a trial ran in at those very values shows that trial. Where a sampler drew other values
for every trial, the cell's trials are adjusted to them by a regression.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from rlharness_core.records.estimate import Estimate
from rlharness_core.records.study_result import StudyResult, Trial
from rlharness_core.stats.estimates import CONFIDENCE, mean_interval

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Square:
    """One cell of the heatmap. `state` is that of its most successful trial, or `adjusted`."""

    row: int
    column: int
    state: str
    score: Estimate | None


def axis_values(result: StudyResult, key: str) -> list[Any]:
    """The values that were listed for a key, or those that were drawn from its range."""
    listed = result.space[key]
    values = list(listed if isinstance(listed, tuple) else {t.params[key] for t in result.trials})
    return sorted(values) if all(isinstance(value, int | float) for value in values) else values


def other_values(params: Mapping[str, Any], keys: tuple[str, str]) -> dict[str, Any]:
    return {key: value for key, value in params.items() if key not in keys}


def squares(result: StudyResult, keys: tuple[str, str], held: Mapping[str, Any]) -> list[Square]:
    """The cells of which something is known, with the other keys at the values `held`."""
    rows, columns = (axis_values(result, key) for key in keys)
    shared: dict[tuple[int, int], list[Trial]] = {}
    for trial in result.trials:
        place = rows.index(trial.params[keys[0]]), columns.index(trial.params[keys[1]])
        shared.setdefault(place, []).append(trial)
    found = []
    for place, trials in shared.items():
        if exact := [trial for trial in trials if other_values(trial.params, keys) == held]:
            trial = min(exact, key=lambda t: (t.state != "complete", t.state != "pruned"))
            score = mean_interval(trial.scores) if trial.state in ("complete", "pruned") else None
            found.append(Square(*place, trial.state, score))
        elif score := _adjusted(result, trials, held):
            found.append(Square(*place, "adjusted", score))
    return found


def _adjusted(
    result: StudyResult, own: Sequence[Trial], held: Mapping[str, Any]
) -> Estimate | None:
    """The mean of a cell's trials, moved to `held` along an additive fit y = X β of all trials:

        mean(y of the cell) + (x at `held` − mean(x of the cell)) β = w y,  ± t s |w|

    s² is the fit's residual variance. None where the trials do not determine that difference.
    """
    trials = [trial for trial in result.trials if trial.state == "complete"]
    in_cell = np.array([trial in own for trial in trials], float)
    if not in_cell.any():
        return None
    settings = [*(trial.params for trial in trials), {**own[0].params, **held}]
    terms = [_terms(result, key, [one[key] for one in settings]) for key in result.space]
    *rows, target = np.column_stack([np.ones(len(settings)), *terms])
    design, scores = np.array(rows), np.array([np.mean(trial.scores) for trial in trials])
    inverse, shares = np.linalg.pinv(design, rcond=1e-10), in_cell / in_cell.sum()
    move = target - shares @ design
    freedom = len(trials) - np.linalg.matrix_rank(design)
    if freedom < 1 or not np.allclose(move @ inverse @ design, move, atol=1e-6):
        return None
    weights, residuals = shares + move @ inverse, scores - design @ inverse @ scores
    error = np.sqrt(residuals @ residuals / freedom) * np.linalg.norm(weights)
    value, half_width = weights @ scores, special.stdtrit(freedom, (1 + CONFIDENCE) / 2) * error
    return Estimate(float(value), float(value - half_width), float(value + half_width))


def _terms(result: StudyResult, key: str, values: Sequence[Any]) -> Floats:
    """A key's columns of X: a parabola for numbers, or else a column for each value."""
    known = axis_values(result, key)
    if len(known) < 3 or not all(isinstance(value, int | float) for value in known):
        return np.array([[value == one for one in known] for value in values], float)
    if isinstance(result.space[key], tuple):  # People list values in steps that matter alike.
        places = np.array([known.index(value) for value in values], float)
    else:
        places = np.log(values) if key in result.log_keys else np.array(values, float)
    places = (places - places.mean()) / (places.std() or 1)
    return np.column_stack([places, places**2])
