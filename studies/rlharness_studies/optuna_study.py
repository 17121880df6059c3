"""Everything that Optuna does for a study: keep it, suggest settings, and rank the keys."""

import contextlib
import itertools
import json
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.study import StudyDirection
from optuna.trial import TrialState
from sqlalchemy import NullPool
from sqlalchemy.engine import URL

from rlharness_core.records.errors import UsageError
from rlharness_core.records.format_version import stamp
from rlharness_core.records.progress import note
from rlharness_core.records.secrets import Secrets, masked
from rlharness_core.records.study_result import Trial
from rlharness_core.records.text import listed
from rlharness_core.stats.estimates import mean_interval
from rlharness_studies.database import exclusive, explained_errors, public_url
from rlharness_studies.definition import Objective, Study
from rlharness_studies.space import Choices, Range, Space

FORMAT_VERSION = 2
"""Version 1 has no tasks, and its default always has as many critic epochs as actor epochs."""
TPE_STARTUP_TRIALS = 5
TPE_ATTEMPTS = 5
MIN_TRIALS_FOR_IMPORTANCES = 4

_STATES = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


class StoredStudy:
    """One study in Optuna's storage. Whatever write a kill cuts off, the rest can be resumed."""

    def __init__(self, storage: optuna.storages.RDBStorage, study: Study, name: str) -> None:
        self._space, self._objective = study.space, study.objective
        self._directions = _directions(study.objective, study.runs_per_seed)
        self._study = optuna.create_study(
            storage=storage,
            sampler=optuna.samplers.RandomSampler(0),  # Unused: `suggestions` draws the settings.
            study_name=name,
            directions=self._directions,
            load_if_exists=True,
        )

    def claim(self, definition: Mapping[str, Any], secrets: Secrets) -> None:
        """Record what the study is, or refuse it if its name already means something else."""
        definition = masked(json.loads(json.dumps(definition)), secrets)
        name, stored = self._study.study_name, self.get("rlharness")
        rename = "give this study another name with --name"
        if stored is None:
            directions = self._study.directions
            if self._study.trials or directions != self._directions:
                raise UsageError(f"another program made an Optuna study named {name!r}; {rename}")
            self.put("rlharness", {**stamp("study", FORMAT_VERSION), "definition": definition})
        elif stored["version"] > FORMAT_VERSION:
            raise UsageError(
                f"study {name!r} has version {stored['version']}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade rlharness"
            )
        elif changes := _changes(masked(stored["definition"], secrets), definition):
            raise UsageError(
                f"study {name!r} was started with another definition ({'; '.join(changes)}); "
                f"undo the change, or {rename}"
            )

    @property
    def version(self) -> int:
        return int(self.get("rlharness")["version"])

    def get(self, key: str) -> Any:
        return self._study.user_attrs.get(key)

    def put(self, key: str, value: Any) -> None:
        self._study.set_user_attr(key, value)

    def add_used_files(self, digests: Mapping[str, str]) -> None:
        """Record the project's files that a run used. One seen in two states never matches."""
        known = self.get("used_files") or {}
        new = {
            n: digest if known.get(n, digest) == digest else "edited"
            for n, digest in digests.items()
        }
        if not new.items() <= known.items():
            self.put("used_files", known | new)

    def trials(self) -> list[Trial]:
        """Our trials, without those that someone queued through Optuna."""
        states = {state: word for word, state in _STATES.items()}
        return [
            _read_trial(frozen.number, states[frozen.state], frozen.user_attrs, self._space)
            for frozen in self._study.get_trials(deepcopy=False)
            if "params" in frozen.user_attrs
        ]

    def start(self, params: Mapping[str, Any]) -> Trial:
        """Add a running trial, with its parameters, in one transaction."""
        template = _frozen(self._space, params, TrialState.RUNNING, user_attrs={"params": params})
        self._study.add_trial(template)
        added = self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING])[-1]
        return Trial(added.number, params, "running")

    def save(self, trial: Trial) -> None:
        """Store a trial's results so far, and last its state."""
        # Optuna has no public way back to a running trial that another process started.
        frozen = self._study.get_trials(deepcopy=False)[trial.number]
        running = optuna.Trial(self._study, frozen._trial_id)
        outcome = {
            "scores": trial.scores,
            "compute": trial.compute,
            "run_ids": trial.run_ids,
            "error": trial.error,
            "task_scores": trial.task_scores,
        }
        # The first two are for people who open the study in Optuna; only the last is read back.
        running.set_user_attr("run_ids", trial.run_ids)
        if trial.error:
            running.set_user_attr("error", trial.error)
        running.set_user_attr("outcome", outcome)
        if trial.state == "pruned" and not trial.task_scores:
            running.report(float(np.mean(trial.scores)), len(trial.scores))
        if trial.state != "running":
            scores = list(trial.task_scores.values()) or [trial.scores]
            values = _values(self._objective, scores, trial) if trial.state == "complete" else None
            self._study.tell(running, values, _STATES[trial.state])


@contextlib.contextmanager
def open_study(
    url: URL, study: Study, changed_code: Callable[[StoredStudy], list[str]] = lambda _: []
) -> Iterator[StoredStudy]:
    """Open or create a study, as its only driver.

    Results of different code are never mixed. Each version has a study of its own in Optuna, named
    `NAME`, `NAME (2)` and so on, and `changed_code` tells whether one is of today's.
    """
    name = study.name
    waiting = f"Another process is running study {name!r}; waiting for it to end."
    with _quiet(), explained_errors(url), exclusive(url, f"study:{name}", waiting):
        # Optuna calls `str.format` on the URL.
        text = url.render_as_string(hide_password=False).replace("{", "{{").replace("}", "}}")
        with exclusive(url, "tables"):
            try:
                # Without a pool, no connection goes stale while trials train, or stays open after.
                storage = optuna.storages.RDBStorage(text, {"poolclass": NullPool})
            except RuntimeError as error:  # Another release of Optuna made the tables.
                raise UsageError(f"{public_url(url)}: {error}") from None
        changed: list[str] = []
        for number in itertools.count(1):
            own_name = name if number == 1 else f"{name} ({number})"
            stored = StoredStudy(storage, study, own_name)
            if changed and stored.get("rlharness") is None:
                note(f"{listed(changed, 3)} changed, so the study starts anew as {own_name!r}")
            stored.claim(study.as_begun(stored.get("rlharness")).identity(), study.secrets())
            if not (changed := changed_code(stored)):
                break
        yield stored


def suggestions(
    space: Space, objective: Objective, history: Sequence[Trial] | None, seed: Sequence[int]
) -> Iterator[dict[str, Any]]:
    """Settings for one trial: a few by TPE from `history`, if given, then random ones for ever.

    They depend on the arguments alone, because the sampler sees a private copy of the study.
    """
    sampler_seed = int(np.random.SeedSequence(seed).generate_state(1)[0])
    distributions = _distributions(space)

    def ask(study: optuna.Study) -> dict[str, Any]:
        asked = study.ask(distributions).params
        return {key: _decode(dimension, asked[key]) for key, dimension in space.items()}

    if history is not None:
        tpe = optuna.samplers.TPESampler(seed=sampler_seed, n_startup_trials=TPE_STARTUP_TRIALS)
        study = optuna.create_study(directions=_directions(objective), sampler=tpe)
        for trial in history:
            # TPE would ignore a failed trial, and keep returning to the settings that crash.
            state = TrialState.PRUNED if trial.state == "failed" else _STATES[trial.state]
            values = (
                _values(objective, [trial.scores], trial) if trial.state == "complete" else None
            )
            study.add_trial(_frozen(space, trial.params, state, values=values))
        for _ in range(TPE_ATTEMPTS):
            yield ask(study)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(sampler_seed))
    while True:
        yield ask(study)


def importances(space: Space, trials: Sequence[Trial]) -> dict[str, float]:
    """Each key's share of the main effects on the trials' mean scores, by fANOVA.

    Empty where there is nothing to rank: one key, few trials, or equal scores.
    """
    means = [float(np.mean(trial.scores)) for trial in trials]
    if len(space) < 2 or len(trials) < MIN_TRIALS_FOR_IMPORTANCES or len(set(means)) == 1:
        return {}
    # On Optuna's own coding, fANOVA would also average over values that no trial can have.
    positions = {key: Range(0.0, 1.0) for key in space}
    with _quiet():
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
        for trial, mean in zip(trials, means, strict=True):
            params = {key: space[key].position(trial.params[key]) for key in space}
            study.add_trial(_frozen(positions, params, value=mean))
        evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=32, seed=0)
        shares = optuna.importance.get_param_importances(study, evaluator=evaluator)
    return {key: float(share) for key, share in shares.items() if math.isfinite(share)}


def _directions(objective: Objective, tasks: int = 1) -> list[StudyDirection]:
    """Each task is an objective in the storage, since their common scale moves as trials end."""
    score = StudyDirection.MINIMIZE if objective.lower_is_better else StudyDirection.MAXIMIZE
    return [score] * tasks + [StudyDirection.MINIMIZE] * objective.with_compute


def _values(objective: Objective, scores: Sequence[Sequence[float]], trial: Trial) -> list[float]:
    return [float(np.mean(own)) for own in scores] + [trial.compute or 0.0] * objective.with_compute


def _read_trial(number: int, state: Any, attributes: Mapping[str, Any], space: Space) -> Trial:
    outcome = attributes.get("outcome", {})
    scores = tuple(outcome.get("scores", ()))
    return Trial(
        number,
        {key: attributes["params"][key] for key in space},
        state,
        scores,
        mean_interval(scores) if scores and not outcome.get("error") else None,
        outcome.get("compute"),
        tuple(outcome.get("run_ids", ())),
        outcome.get("error"),
        {task: tuple(own) for task, own in outcome.get("task_scores", {}).items()},
    )


def _frozen(
    space: Space, params: Mapping[str, Any], state: TrialState = TrialState.COMPLETE, **rest: Any
) -> optuna.trial.FrozenTrial:
    encoded = {key: _encode(value) for key, value in params.items()}
    return optuna.trial.create_trial(
        state=state, params=encoded, distributions=_distributions(space), **rest
    )


def _distributions(space: Space) -> dict[str, BaseDistribution]:
    return {key: _distribution(dimension) for key, dimension in space.items()}


def _distribution(dimension: Choices | Range) -> BaseDistribution:
    if isinstance(dimension, Choices):
        return CategoricalDistribution([_encode(value) for value in dimension.values])
    low, high, step = dimension.low, dimension.high, dimension.step
    if dimension.whole:
        return IntDistribution(int(low), int(high), log=dimension.log, step=int(step or 1))
    return FloatDistribution(low, high, log=dimension.log, step=step)


def _encode(value: Any) -> Any:
    """Optuna stores only scalars, so a list such as `[64, 64]` goes in as its JSON."""
    return json.dumps(value, sort_keys=True) if isinstance(value, list | dict) else value


def _decode(dimension: Choices | Range, value: Any) -> Any:
    if isinstance(dimension, Choices):
        return next(choice for choice in dimension.values if _encode(choice) == value)
    if dimension.step is not None:
        return dimension.at(round((value - dimension.low) / dimension.step))
    return int(value) if dimension.whole else float(value)


def _changes(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> list[str]:
    changes = []
    for key in dict.fromkeys([*old, *new]):
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            changes += _changes(before, after, f"{prefix}{key}.")
        elif before != after:
            was, now = (
                "unset" if value is None else json.dumps(value) for value in (before, after)
            )
            changes.append(f"{prefix}{key} was {was}, now {now}")
    return changes


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
