"""What differs between any two runs and says nothing of a trainer: times, paths, ids, versions.

These rules take only what is certain. Whatever else depends on the clock is found by running the
base again with a shifted clock.
"""

import re
from collections.abc import Iterable

from rlharness_core.checking.outputs.entries import Entry

_NAMES = re.compile(
    # The timings of Stable-Baselines3, CleanRL, transformers, TRL and rlharness.
    r"(^|/)(time/fps|time/time_elapsed|start_time|monitor_time|ep_info_buffer/\d+/t|charts/sps"
    r"|\w+_runtime|\w+_(samples|steps|tokens)_per_second|env_steps_per_second|step_time"
    r"|profiling/time taken.*"
    # An optimizer's choice of kernel, whose effect shows in the updates.
    r"|param_groups/\d+/(foreach|fused|capturable|differentiable))$"
)
_TEXT_NAMES = re.compile(
    r"(^|[^a-z])(commit|git|sha|dirty|branch|revision|hostname|run_?(name|id)|version)([^a-z/][^/]*)?$"
)
_IN_TEXT = re.compile(
    r"\d{4}-?\d\d-?\d\d[T _-]{1,2}\d\d[:_.-]?\d\d([:_.-]?\d\d([.,_-]\d+)?)?"  # A date and time.
    r"|\b20\d\d-\d\d-\d\d\b|\b\d\d:\d\d:\d\d\b"
    r"|(?<![\d.])(1[6-9]|2[0-4])\d{8}(\d{3}){0,3}(\.\d+)?(?!\d)"  # Seconds since 1970.
    r"|\b0x[0-9a-f]{8,}\b"
    r"|\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|(?<![\w.])v?\d+\.\d+\.\d+[\w.+]*"  # A library's version.
)
_HEXADECIMAL = re.compile(r"((-\d+)?-g|(?<![0-9a-z]))([0-9a-f]{6,40})(?![0-9a-z])([-+]dirty)?")


def is_incidental(name: str, value: Entry) -> bool:
    """Whether an entry or a metric is known to be no product of the trainer."""
    is_text = isinstance(value, str | bool)
    return bool(_NAMES.search(name.lower()) or (is_text and _TEXT_NAMES.search(name.lower())))


def without_incidentals(text: str, folders: Iterable[str], commits: Iterable[str]) -> str:
    """The text, with a mark in place of each time, address, version, commit and run's folder."""
    if text.startswith("/") and "\n" not in text:
        return "<path>"
    for folder in folders:
        text = text.replace(folder, "<folder>")

    def commit(found: re.Match[str]) -> str:
        return "<commit>" if any(known.startswith(found[3]) for known in commits) else found[0]

    return _IN_TEXT.sub("<varies>", _HEXADECIMAL.sub(commit, text))
