"""`rlharness.load_policy`."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from rlharness_core.execution.watchdog import lasting_scratch_folder, scratch_folder
from rlharness_core.experiments.configs import import_object
from rlharness_core.experiments.protocol import Policy
from rlharness_core.records.manifest import Manifest
from rlharness_core.records.results import RunResult
from rlharness_core.running.evaluation import global_random_state_kept
from rlharness_core.running.recorded import recorded_code
from rlharness_core.running.stored_checkpoints import fetch_checkpoint
from rlharness_core.running.stored_policies import restored
from rlharness_core.sources.code import Code
from rlharness_core.tracking.rows import StoredRun
from rlharness_core.tracking.store import open_existing_store


def load_policy(run: str | RunResult | StoredRun, *, best: bool = False) -> Policy:
    """A function from one raw observation to the greedy action of a stored run's policy.

    The run's trainer is built in this process from its recorded code, with the normaliser that it
    trained with. The process's random streams stay as they are.

    Args:
        run: A run, its id, or the name of a group of one run.
        best: Take the checkpoint that scored best in the run's evaluations, and not the last.

    Raises:
        UsageError: The run is unknown or has no checkpoint. Of a command's run, the message says
            where its files are.
    """
    store = open_existing_store()
    with scratch_folder() as scratch:
        stored = fetch_checkpoint(store, run, scratch, best=best)
        manifest = stored.manifest
        code = recorded_code(store.project, manifest, _checkouts() / manifest.submission)
        code = code or Code(store.project, tuple(manifest.import_folders), manifest.folder)
        with _importing_from(code, manifest):
            import_object(stored.experiment.trainer)  # Only then is there a torch to restore.
            with global_random_state_kept(), restored(stored.experiment, stored.file) as trainer:
                return trainer.policy()


@functools.cache
def _checkouts() -> Path:
    """They last, since a policy may still import from its code when it is called."""
    return lasting_scratch_folder("policies-")


@contextlib.contextmanager
def _importing_from(code: Code, manifest: Manifest) -> Iterator[None]:
    """The caller may have imported other versions of the run's modules, and keeps those."""
    packages = {
        module.partition(".")[0]
        for module, (file, _) in manifest.sources.items()
        if not Path(file).is_absolute()
    }

    def take_modules() -> dict[str, ModuleType]:
        names = [name for name in sys.modules if name.partition(".")[0] in packages]
        return {name: sys.modules.pop(name) for name in names}

    callers_modules, callers_path = take_modules(), list(sys.path)
    sys.path[:0] = [str(code.tree / root) for root in code.source_roots]
    importlib.invalidate_caches()
    try:
        with contextlib.chdir(code.tree / code.folder):
            yield
    finally:
        take_modules()
        sys.modules.update(callers_modules)
        sys.path[:] = callers_path
