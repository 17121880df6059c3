"""A stored run or record as a listing shows it, without its files."""

import contextlib
import functools
import json
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from rlharness_core.logs.configs import Identity, identity_in
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import EVAL_RETURN, UNDER_WAY, RunStatus
from rlharness_core.records.text import unquoted
from rlharness_core.tracking import layout
from rlharness_core.tracking.tracker import Row

FOREIGN = "mlflow"
"""The kind of a run that another program logged."""

VARIANT = "rlharness.variant"
"""The agent or setting of an imported run."""

_STATUS: dict[str, RunStatus] = {
    "SCHEDULED": "queued",
    "FINISHED": "finished",
    "FAILED": "failed",
    "KILLED": "interrupted",
}


@dataclass(frozen=True)
class StoredRun:
    run_id: str
    kind: str
    """`run`, `import`, `mlflow` for another program's run, or a record's: `check`, `study`."""
    group: str
    """The name of its group, or of the record."""
    label: str
    status: RunStatus
    started: datetime
    seed: int | None = None
    env: str | None = None
    env_steps: int | None = None
    eval_return: float | None = None
    fingerprint: str | None = None
    error: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict, repr=False)
    params: Mapping[str, str] = field(default_factory=dict, repr=False)
    metrics: tuple[str, ...] = field(default=(), repr=False)
    """Their names, as MLflow has them."""
    variant: str | None = None
    score: float | None = None
    """The final value of its learning curve so far, if rlharness stored one."""

    @property
    def config(self) -> dict[str, Any]:
        """The params, with numbers, flags, lists and tables read back from their text."""
        return {key: _value_of(text) for key, text in self.params.items()}

    @property
    def study(self) -> str | None:
        """The name of the study that trained it."""
        return self.tags.get(layout.STUDY)

    @property
    def note(self) -> str | None:
        """What MLflow's interface calls its description."""
        return self.tags.get("mlflow.note.content") or None

    @property
    def own_tags(self) -> dict[str, str]:
        """The tags that neither MLflow nor rlharness has set."""
        ours = ("mlflow.", "rlharness.")
        return {key: text for key, text in self.tags.items() if not key.startswith(ours)}

    @functools.cached_property
    def facts(self) -> dict[str, Any]:
        """All that runs are selected and sorted by. Where names meet, the setting counts."""
        columns = ("seed", "env", "variant", "status", "env_steps", "score", "eval_return")
        return {
            **{key: _value_of(text) for key, text in self.own_tags.items()},
            **{key: getattr(self, key) for key in (*columns, "run_id", "study", "note", "tags")},
            "name": self.group,
            "started": self.started.isoformat(),
            **self.config,
        }

    @property
    def is_record(self) -> bool:
        return self.kind not in (layout.TRAINED, layout.IMPORTED, FOREIGN)


def _value_of(text: str) -> Any:
    if text.startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
    return _single_value_of(text)


@functools.lru_cache(maxsize=10_000)
def _single_value_of(text: str) -> Any:
    """Thousands of runs share a few values."""
    return {"true": True, "false": False, "null": None}.get(text, unquoted(text))


def stored_run(row: Row, dead_drivers: Collection[str]) -> StoredRun:
    """Read an MLflow run. One whose driver is dead or long silent is not running."""
    tags = row.tags
    status = _STATUS.get(row.status, "running")
    if status == "failed" and tags.get(layout.STATUS) == "diverged":
        status = "diverged"
    silent_seconds = time.time() - float(tags.get(layout.HEARTBEAT, "inf"))
    dead = tags.get(layout.OWNER_ID) in dead_drivers
    if status in UNDER_WAY and (dead or silent_seconds > layout.PRESUMED_DEAD_AFTER_SECONDS):
        status = "interrupted"
    seed = tags.get(layout.SEED, row.params.get("seed", ""))
    evaluated = row.last_points.get(EVAL_RETURN) if status == "finished" else None
    logged_until = max((point.env_steps for point in row.last_points.values()), default=0)
    foreign = Identity() if layout.KIND in tags else identity_in(row.params)
    ended = row.status not in layout.NOT_ENDED and layout.ENV_STEPS in tags
    has_broken = status in ("failed", "diverged")
    return StoredRun(
        run_id=row.run_id,
        kind=tags.get(layout.KIND, FOREIGN),
        group=tags.get(layout.GROUP, row.experiment),
        label=row.name,
        status=status,
        started=datetime.fromtimestamp(row.started_ms / 1000, UTC),
        seed=int(seed) if seed.isdecimal() else None,
        env=tags.get(layout.ENV) or tags.get(layout.SEEN_ENV, foreign.env),
        env_steps=int(tags[layout.ENV_STEPS]) if ended else logged_until,
        eval_return=evaluated.value if evaluated else None,
        fingerprint=tags.get(layout.FINGERPRINT),
        error=tags.get(layout.ERROR) if has_broken else None,
        tags=tags,
        params=row.params,
        metrics=tuple(row.last_points),
        variant=tags.get(VARIANT, foreign.variant),
        score=float(tags[layout.SCORE]) if layout.SCORE in tags and not has_broken else None,
    )


def refuse_newer(run: StoredRun) -> None:
    """Raise if a later release stored the run in a way that this one does not know."""
    if int(run.tags.get(layout.VERSION, 0)) > layout.LAYOUT_VERSION:
        raise UsageError(f"{run.run_id} was stored by a newer rlharness; upgrade rlharness")
