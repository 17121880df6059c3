"""Start the probe in this process."""

import os
import platform
import sys
from typing import Any

from .determinism import pin_algorithms
from .environments import shorten_episodes, watch_environments
from .episodes import EpisodeRecorder
from .files import redirect_import_path, watch_files
from .imports import after_import
from .learner import Learner
from .lines import LineTracer
from .link import Link
from .lockstep import Lockstep
from .log import Log
from .options import OPTIONS_VARIABLE, ProbeOptions, Tracing
from .precision import watch_precision
from .records import TOPICS, Started
from .steps import watch_steps
from .streams import StreamRecorder
from .tracker import Tracker

recorders: list[StreamRecorder] = []
"""The recorder of this process, for the script that runs an experiment and has metrics for it."""


def install() -> None:
    if OPTIONS_VARIABLE not in os.environ:
        return
    options = ProbeOptions.load(os.environ[OPTIONS_VARIABLE])
    process, streams, updates = (Log(options.folder, topic) for topic in TOPICS)
    if options.repository and options.tree:
        redirect_import_path(options.repository, options.tree)
    process.write(Started(sys.executable, platform.python_version(), sys.path))
    lines = options.tracing.lines if options.tracing else {}
    watch_files(process, LineTracer(process, options.tree or "", lines))
    after_import("torch", pin_algorithms)
    if options.tracing:
        _trace(options.tracing, process, streams, updates)
    else:
        watch_environments(EpisodeRecorder(streams), through_vectors=True)
        after_import("torch", lambda torch: watch_steps(torch, Tracker(updates, process)))


def _trace(tracing: Tracing, process: Log, streams: Log, updates: Log) -> None:
    link = Link(tracing.replaying) if tracing.replaying else None
    recorders.append(StreamRecorder(streams, link))
    watch_environments(recorders[0])
    if tracing.max_episode_steps:
        shorten_episodes(tracing.max_episode_steps)

    def watch_torch(torch: Any) -> None:
        lockstep = Lockstep(torch, link) if link else None
        watch_steps(torch, Learner(torch, updates, tracing.budget, lockstep))
        watch_precision(torch, process, tracing.in_float32)

    after_import("torch", watch_torch)
