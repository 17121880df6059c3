"""A worker's first look at an experiment: is it valid, what does it run on, how large is it?"""

import contextlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from rlharness_core.experiments.configs import build_config, import_object
from rlharness_core.experiments.experiment import Experiment
from rlharness_core.experiments.validation import Resolved, close, resolve
from rlharness_core.probe.gc_pause import collector_paused
from rlharness_core.running.machine import describe_platform
from rlharness_core.running.sources import Source, loaded_sources
from rlharness_core.running.worker import Channel
from rlharness_core.sources.packages import installed_packages

MEMORY_HEADROOM = 2
"""Training adds gradients, optimizer state and activations to what building a trainer takes."""


@dataclass(frozen=True)
class Inspection:
    resolved: Resolved
    packages: Mapping[str, str]
    platform: Mapping[str, str]
    sources: Mapping[str, Source]
    worker_bytes: int = 0
    """The memory of a worker that has imported the trainer."""
    seed_bytes: int = 0
    """What each seed adds to that."""


def inspect(channel: Channel, experiment: Experiment) -> Inspection:
    """Validate the experiment here, where it will be trained."""
    with collector_paused():
        resolved = resolve(experiment)
    worker_bytes, seed_bytes = _measure_memory(experiment) if len(experiment.seeds) > 1 else (0, 0)
    sources = loaded_sources(channel.tree, experiment.trainer)
    return Inspection(
        resolved,
        installed_packages(sys.path),
        describe_platform(),
        sources,
        worker_bytes,
        seed_bytes,
    )


def _measure_memory(experiment: Experiment) -> tuple[int, int]:
    """Build one more trainer. Virtual size counts buffers that nothing has written to yet."""
    # Without psutil, or where this seed fails, the runner goes by its cores alone.
    with contextlib.suppress(Exception, SystemExit):
        import psutil

        trainer_class = import_object(experiment.trainer)
        config, _ = build_config(trainer_class, experiment.settings)
        before = psutil.Process().memory_info()
        trainer = trainer_class(config, experiment.seeds[0])
        after = psutil.Process().memory_info()
        close(trainer)
        return before.rss, MEMORY_HEADROOM * max(after.vms - before.vms, after.rss - before.rss, 0)
    return 0, 0
