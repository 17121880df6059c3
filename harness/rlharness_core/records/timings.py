"""Which metrics measure the machine rather than the training. Only the standard library."""

import re

_TIMING = re.compile(
    r"(^|[^a-z])(seconds?|secs?|ms|s|fps|sps|speed|elapsed|duration|throughput|wall(time|clock)?"
    r"|(run)?time(?!.?(limit|step|out)))([^a-z]|$)"
)


def is_timing(metric: str) -> bool:
    """Whether a metric's name says that it measures time, and so never repeats."""
    *section, name = metric.lower().split("/")
    return bool(_TIMING.search(name)) or section[:1] in (["timing"], ["perf"], ["speed"])
