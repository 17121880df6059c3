"""Start the probe in this process."""

import functools
import os
import platform
import sys
from typing import Any

from .environments import shorten_episodes, watch_environments
from .episodes import EpisodeRecorder
from .files import redirect_import_path, watch_files
from .imports import after_import
from .learner import Learner
from .lines import LineTracer
from .link import Link
from .lockstep import Lockstep
from .log import Log
from .options import OPTIONS_VARIABLE, ProbeOptions
from .streams import StreamRecorder

recorders: list[StreamRecorder] = []
"""The recorder of this process, for the script that runs an experiment and has metrics for it."""


def install() -> None:
    if OPTIONS_VARIABLE not in os.environ:
        return
    options = ProbeOptions.load(os.environ[OPTIONS_VARIABLE])
    process, streams, updates = (
        Log(options.folder, topic) for topic in ("process", "streams", "updates")
    )
    if options.repository and options.tree:
        redirect_import_path(options.repository, options.tree)
    process.write("start", sys.executable, platform.python_version(), sys.path)
    watch_files(process, LineTracer(process, options.lines))
    after_import("torch", _pin_algorithms)
    if options.episodes_only:
        watch_environments(EpisodeRecorder(streams), through_vectors=True)
        after_import("torch", lambda torch: _on_steps(None, lambda *_: updates.write("step", [])))
        return
    link = Link(options.hub, options.role) if options.hub else None
    recorders.append(StreamRecorder(streams, link))
    watch_environments(recorders[0])
    if options.max_episode_steps:
        shorten_episodes(options.max_episode_steps)
    after_import("torch", lambda torch: _watch_learning(torch, updates, options, link))
    after_import("torch", lambda torch: _watch_autocast(torch, process, options.without_autocast))


def _pin_algorithms(torch: Any) -> None:
    # The public switch imports the compiler, which takes a second, and fills new memory with NaN.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    if hasattr(torch._C, "_set_deterministic_fill_uninitialized_memory"):
        torch._C._set_deterministic_fill_uninitialized_memory(False)


def _on_steps(before: Any, after: Any) -> None:
    hooks = sys.modules["torch.optim.optimizer"]
    if before is not None:
        hooks.register_optimizer_step_pre_hook(before)
    hooks.register_optimizer_step_post_hook(after)


def _watch_learning(torch: Any, log: Log, options: ProbeOptions, link: Link | None) -> None:
    lockstep = Lockstep(link, options.jitter_pattern) if link else None
    learner = Learner(torch, log, options, lockstep)
    _on_steps(learner.before_step, learner.after_step)
    if lockstep is None or not options.jitter_pattern:
        return
    # Every optimizer calls this while it is built, also one that does its own `__init__`.
    original = torch.optim.Optimizer.add_param_group

    @functools.wraps(original)
    def add_param_group(optimizer: Any, param_group: dict[str, Any]) -> None:
        original(optimizer, param_group)
        for parameter in optimizer.param_groups[-1]["params"]:
            lockstep.jitter_once(parameter)

    torch.optim.Optimizer.add_param_group = add_param_group


def _watch_autocast(torch: Any, log: Log, switch_off: bool) -> None:
    original = torch.autocast.__enter__
    seen = set()

    @functools.wraps(original)
    def enter(context: Any) -> Any:
        if switch_off:
            context._enabled = False
        if context._enabled and context.fast_dtype not in seen:
            seen.add(context.fast_dtype)
            log.write("autocast", str(context.fast_dtype).removeprefix("torch."))
        return original(context)

    torch.autocast.__enter__ = enter
