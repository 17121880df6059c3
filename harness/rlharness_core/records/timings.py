"""Which metrics measure the machine rather than the training. Only the standard library."""

import re

_TIMING = re.compile(
    r"(^|[^a-z])(seconds?|secs?|ms|fps|sps|elapsed|duration|throughput|wall(time|clock)?"
    r"|(run)?time(?!.?(limit|step|out)))([^a-z]|$)"
    r"|(^|[_ ])s$| \(s\)$"  # As a unit, and not as the state in V(s).
    r"|^((train|sampl|collect|step|updat|rollout|token)[a-z]*.)?speed$"
)
_OF_THE_TASK = re.compile(r"(episode.duration|(survival|alive|air|contact|life).?time)$")


def is_timing(metric: str) -> bool:
    """Whether a metric's name says that it measures time, and so never repeats."""
    *section, name = metric.lower().split("/")
    if section[:1] in (["timing"], ["perf"], ["speed"]):
        return True
    return bool(_TIMING.search(name)) and not _OF_THE_TASK.search(name)
