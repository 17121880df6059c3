"""Which metrics measure the machine rather than the training, and so never repeat."""

import re

_WORDS = {"second", "seconds", "sec", "secs", "ms", "time", "times", "elapsed", "duration"}
_WORDS |= {"fps", "sps", "speed", "throughput", "runtime", "walltime", "timestamp", "latency"}


def is_timing(metric: str) -> bool:
    """Whether one of the name's words is of time or speed. A time limit is no timing."""
    words = re.findall("[a-z]+", re.sub("time.?(limit|out|step)", "", metric.lower()))
    return not _WORDS.isdisjoint(words)
