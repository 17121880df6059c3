"""A command's learning curve, from the episodes that the probe sees."""

from bisect import bisect_left
from collections import defaultdict
from pathlib import Path

import numpy as np

from rlharness_core.launching.trace_files import records
from rlharness_core.records.histories import Curve


def read_episode_returns(folder: Path) -> Curve | None:
    """The training episodes' raw returns, against the steps of the episodes that have ended.

    Left out as evaluation: episodes after the last optimizer step, and environments that were
    active between fewer than half as many updates as the busiest.
    """
    steps = [moment for moment, _, kind, _ in records(folder, "updates") if kind == "step"]
    episodes = [
        ((file, fields[0]), gap, fields[1], fields[2])
        for moment, file, kind, fields in records(folder, "streams")
        if kind == "episode" and (gap := bisect_left(steps, moment)) < len(steps)
    ]
    if not episodes:
        return None
    gaps = defaultdict(set)
    for stream, gap, _, _ in episodes:
        gaps[stream].add(gap)
    most = max(map(len, gaps.values()))
    kept = [episode for episode in episodes if 2 * len(gaps[episode[0]]) > most]
    env_steps = np.cumsum([length for *_, length in kept], dtype=np.int64)
    return Curve(env_steps, np.array([value for _, _, value, _ in kept], dtype=np.float64))
