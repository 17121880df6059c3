"""`rlharness.verify_trainer`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlharness_core.conformance.promises import ProtocolCheck, try_promises
from rlharness_core.experiments.loading import load_experiment
from rlharness_core.records.errors import UsageError
from rlharness_core.running.processes import WorkerLostError
from rlharness_core.running.runner import Runner


@dataclass(frozen=True)
class VerifyResult:
    """`passed` is false if a promise is broken. One that is skipped says why."""

    trainer: str
    passed: bool
    promises: tuple[ProtocolCheck, ...]


def verify_trainer(
    experiment: str | Path, *, settings: Mapping[str, Any] | None = None, updates: int = 6
) -> VerifyResult:
    """Test that a trainer repeats a seed, tells seeds apart, and saves and loads exactly.

    The trainer runs in a process of its own, as in a run. Nothing is stored.

    Args:
        experiment: A file, a preset's name, or a trainer as `module:Class`.
        settings: Overrides of the experiment's settings.
        updates: The length of each trial run, after any warm-up in which nothing is learned.
    """
    if updates < 2:
        raise UsageError(f"updates must be at least 2, to save between them, not {updates}")
    is_class = ":" in str(experiment) and not Path(experiment).is_file()
    source = {"trainer": str(experiment)} if is_class else experiment
    loaded = load_experiment(source, settings=settings)
    try:
        with Runner(None, jobs=1) as runner:
            promises = runner.submit_call(try_promises, loaded, updates, beside=loaded).result()
    except WorkerLostError as error:
        promises = (ProtocolCheck("runs", "broken", str(error)),)
    passed = all(promise.status != "broken" for promise in promises)
    return VerifyResult(loaded.trainer, passed, promises)
