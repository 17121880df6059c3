"""Tell the environments that train from those that evaluate."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

K = TypeVar("K", bound=Hashable)
_FEWEST_RESTARTS = 3


@dataclass
class Activity:
    """When an environment was stepped. A gap is the time between two optimizer steps."""

    gaps: set[int] = field(default_factory=set)
    """The gaps in which it was active before the last optimizer step, each by its number."""
    continues: bool = False
    """Whether any of its episodes went on across an optimizer step."""
    always_in_evaluation: bool = True
    """Whether only functions that are named like an evaluation stepped it."""


def names_tell(activities: Mapping[K, Activity]) -> bool:
    """Whether function names can be trusted. Some libraries collect their data in `evaluate`."""
    return any(each.gaps and not each.always_in_evaluation for each in activities.values())


def training_environments(activities: Mapping[K, Activity]) -> list[K]:
    """Leave out the environments that evaluate.

    Such an environment is stepped only by evaluation functions, or is active in at most half as
    many gaps as a busier one, or starts afresh in every gap while another one carries on.
    """
    by_name = names_tell(activities)
    kept = {key: a for key, a in activities.items() if not (by_name and a.always_in_evaluation)}
    if any(each.continues and len(each.gaps) >= _FEWEST_RESTARTS for each in kept.values()):
        kept = {key: a for key, a in kept.items() if a.continues or len(a.gaps) < _FEWEST_RESTARTS}
    return [key for key, each in kept.items() if not _is_rare(each, kept.values())]


def _is_rare(activity: Activity, others: Iterable[Activity]) -> bool:
    """Only an environment of the same period counts, since a script may train twice in turn."""
    gaps = activity.gaps
    for other in others:
        if len(other.gaps) >= 2 * len(gaps) > 0:
            first, last = min(other.gaps), max(other.gaps)
            if 2 * sum(first <= gap <= last for gap in gaps) > len(gaps) or len(gaps) == 1:
                return True
    return not gaps
