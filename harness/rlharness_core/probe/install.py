"""Start the probe in this process."""

import os
import platform
import sys
from typing import Any

from .hooks.clock import shift_clock
from .hooks.crashes import watch_crashes
from .hooks.draws import Draws
from .hooks.episodes import EpisodeRecorder
from .hooks.files import watch_files, watch_variables
from .hooks.import_path import redirect_import_path, restore_import_path
from .hooks.layout import Layout
from .hooks.learner import Learner
from .hooks.lines import LineTracer
from .hooks.lockstep import Lockstep
from .hooks.printing import print_apart
from .hooks.streams import StreamRecorder
from .hooks.tracker import Tracker
from .libraries.altered_environments import shift_action_boxes, shorten_episodes
from .libraries.determinism import pin_algorithms
from .libraries.environments import watch_environments
from .libraries.generators import watch_draws
from .libraries.loggers import watch_loggers
from .libraries.ports import separate_ports
from .libraries.precision import watch_precision
from .libraries.ratios import watch_ratio
from .libraries.samples import Freezer, SampleRecorder
from .libraries.scripted_environments import note_time_limits, script_environments
from .libraries.seeding import Seeder
from .libraries.settings import alter_numbers, record_settings
from .libraries.steps import watch_steps
from .libraries.threads import name_drawing_threads, watch_pools
from .libraries.trackers import switch_off_trackers
from .wire.files import OWN_PACKAGE
from .wire.imports import after_import
from .wire.link import Link
from .wire.log import Log
from .wire.machine import describe_gpus
from .wire.options import NESTED_VARIABLE, OPTIONS_VARIABLE, ProbeOptions, Tracing
from .wire.records import AUDIT, FILES, TOPICS, TRACE_FORMAT, Format, Started, Used
from .wire.script import Intervention

logs: dict[str, Log] = {}
"""This process's logs by topic, for the script that runs an experiment and has metrics for one."""


def install() -> None:
    if OPTIONS_VARIABLE not in os.environ:
        return
    options = ProbeOptions.load(os.environ[OPTIONS_VARIABLE])
    logs.update({topic: Log(options.folder, topic) for topic in TOPICS})
    process, files, streams, updates, _ = logs.values()
    restore_import_path(options.import_path)
    if options.repository and options.tree:
        redirect_import_path(options.repository, options.tree)
    rank, is_outermost = os.environ.get("RANK"), os.environ.get(NESTED_VARIABLE) != options.folder
    os.environ[NESTED_VARIABLE] = options.folder
    process.write(Started(sys.executable, platform.python_version(), sys.path, rank, is_outermost))
    # A process that has no file of this topic is taken to have escaped the probe.
    os.register_at_fork(after_in_child=lambda: process.write(Format(TRACE_FORMAT)))
    watch_crashes(process)
    tracer = LineTracer(
        process, options.tree or "", options.tracing.lines if options.tracing else {}
    )
    watch_files(files, tracer.file_starts)
    watch_variables(files, options.volatile_variables)
    if options.hidden:
        switch_off_trackers()
    if options.shifted_clock:
        shift_clock(options.stopped_clock)
    # On a CPU, torch's deterministic kernels are the serial ones, which a worker's one thread uses.
    if options.tracing or options.tracks or describe_gpus():
        after_import("torch", pin_algorithms)
    after_import("torch", lambda torch: separate_ports(torch, options.folder))
    if options.tracing:
        _trace(options, options.tracing, process, streams, updates)
    elif options.tracks:
        watch_environments(EpisodeRecorder(streams), through_vectors=True)
        watch_loggers(streams)
        record_settings(process)
        after_import("torch", lambda torch: watch_steps(torch, Tracker(updates, process)))


def note_files_that_ran(stamps: dict[str, Any]) -> None:
    """For a process that was forked after these had been loaded."""
    for path, stamp in stamps.items():
        if not path.startswith(OWN_PACKAGE):
            logs[FILES].write(Used("ran", path, stamp))


def _trace(
    options: ProbeOptions, tracing: Tracing, process: Log, streams: Log, updates: Log
) -> None:
    link = Link(tracing.replaying) if tracing.replaying else None
    seeder = None
    if tracing.spare_seed is not None:
        (seeder := Seeder(process, tracing.spare_seed, tracing.stage)).install()
    alter_numbers(process, tracing.settings)
    watch_pools(process, in_order=tracing.orders_threads)
    if tracing.names_threads:
        name_drawing_threads(process, options.tree or "")
    if tracing.shifts_action_box:
        shift_action_boxes()
    if tracing.intervention:
        _intervene(options, tracing.intervention, logs[AUDIT])
    watch_environments(StreamRecorder(streams, options, link))
    watch_loggers(streams)
    print_apart(options.folder)
    if link is not None:
        watch_draws(Draws(link, options.tree or ""))
    if tracing.max_episode_steps:
        shorten_episodes(tracing.max_episode_steps)

    def watch_torch(torch: Any) -> None:
        layout = Layout(tracing.parts)
        lockstep = Lockstep(link, layout) if link else None
        watch_steps(torch, Learner(torch, updates, options, layout, lockstep, seeder))
        watch_precision(torch, process, tracing.in_float32)

    after_import("torch", watch_torch)


def _intervene(options: ProbeOptions, intervention: Intervention, log: Log) -> None:
    note_time_limits(log)
    after_import("torch", lambda torch: watch_ratio(torch, log))
    if intervention.is_scripted:
        script_environments(log, options, intervention)
    if intervention.isolates_samples:
        after_import("torch", lambda torch: SampleRecorder(torch, log, intervention).install())
        after_import("torch", lambda torch: watch_steps(torch, Freezer()))
