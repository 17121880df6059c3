"""Each property is one file, with `HOLDS_IF` and a `test` that answers or cannot tell."""

from rlharness_core.checking.audit.properties import (
    boundary,
    evaluation,
    on_policy,
    optimizer,
    seeding,
    termination,
    time_limit,
)

PROPERTIES = {
    "time-limit": time_limit,
    "termination": termination,
    "boundary": boundary,
    "on-policy": on_policy,
    "seeding": seeding,
    "evaluation": evaluation,
    "optimizer": optimizer,
}
