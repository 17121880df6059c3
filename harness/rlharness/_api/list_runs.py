"""`rlharness.list_runs`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rlharness._api.selecting import Names, Seeds, selection_of
from rlharness_core.experiments.values import suggestion
from rlharness_core.records.errors import UsageError
from rlharness_core.records.selection import Selection, entry_of, is_named, is_pattern
from rlharness_core.records.text import exact_text
from rlharness_core.tracking import layout
from rlharness_core.tracking.rows import StoredRun
from rlharness_core.tracking.store import Store, open_existing_store, store_exists

_HIGHEST_FIRST = ("score", "eval_return")


def list_runs(
    name: str | None = None,
    *,
    env: Names = None,
    variant: Names = None,
    seeds: Seeds = None,
    where: Mapping[str, Any] | None = None,
    sort: str | None = None,
    reverse: bool = False,
) -> tuple[StoredRun, ...]:
    """The stored runs, checks and studies, newest first.

    Args:
        name: Only the group, record or run with this name or id, or the names that fit it as a
            pattern. A study comes with its runs.
        env, variant, seeds, where: Only these runs, as for `load_runs`. `where` also sees a run's
            tags, its `note`, `status`, `score`, `eval_return` and `env_steps`.
        sort: Any key that `where` takes. Scores come highest first, and all else lowest first.
            Runs without it come last.
        reverse: Turn the order round.

    Raises:
        UsageError: Nothing is stored under `name`, or no run has the key to sort by.
    """
    selection = selection_of(env, variant, seeds, where)
    if name is None and not store_exists():
        return ()
    store = open_existing_store(to_list=True)
    found = selected(store.find() if name is None else _named(store, name), selection)
    if sort is not None:
        return _sorted(found, sort, descending=(sort in _HIGHEST_FIRST) != reverse)
    return tuple(reversed(found) if reverse else found)


def selected(runs: Iterable[StoredRun], selection: Selection) -> list[StoredRun]:
    return [
        run
        for run in runs
        if selection.matches(run.env, run.variant, run.seed, run.facts if selection.where else {})
    ]


def _named(store: Store, name: str) -> list[StoredRun]:
    found = {run.run_id: run for run in (*store.lookup(name), *store.find({layout.STUDY: name}))}
    if found:
        return sorted(found.values(), key=lambda run: run.started, reverse=True)
    every = store.find() if is_pattern(name) else []
    fitting = [run for run in every if is_named(run.group, name) or is_named(run.study, name)]
    return fitting or store.require(name)


def _sorted(runs: Sequence[StoredRun], key: str, *, descending: bool) -> tuple[StoredRun, ...]:
    facts = [run.facts for run in runs]
    numbers, texts, missing = [], [], []
    for run, own in zip(runs, facts, strict=True):
        value = entry_of(own, key, None)
        if value is None or value != value:
            missing.append(run)
        elif isinstance(value, int | float):
            numbers.append((value, run))
        else:
            texts.append((exact_text(value), run))
    known = {name for own in facts for name in own}
    if runs and not (numbers or texts or key in known):
        raise UsageError(f"no run has {key!r} to sort by; {suggestion(key, known)}")
    numbers.sort(key=lambda pair: pair[0], reverse=descending)
    texts.sort(key=lambda pair: pair[0], reverse=descending)
    return (*(run for _, run in numbers), *(run for _, run in texts), *missing)
