"""The signals that a check compares. Each is declared here, once."""

from typing import Literal, NamedTuple, get_args

Signal = Literal[
    "initial_parameters",
    "action",
    "observation",
    "reward",
    "termination",
    "length",
    "gradient",
    "hyperparameter",
    "parameters",
    "draw",
    "evaluation",
    "metric",
    "saved",
]
SIGNAL_ORDER: tuple[Signal, ...] = get_args(Signal)
"""The order in which they happen within one environment step or optimizer step."""

Kind = Literal["training", "draws", "evaluation", "metrics", "saved"]
KINDS: tuple[Kind, ...] = get_args(Kind)
"""The kinds of difference. One can follow from those before it."""


class EventField(NamedTuple):
    """One value of each environment step: how it is named, measured and replayed."""

    name: str
    signal: Signal
    description: str
    forced: bool = False
    """Whether a replay replaces it by the base's."""
    can_flip: bool = False
    """Whether rounding can tip it over a threshold, which changes it by much."""
    exact: bool = False
    """Whether any difference in it is more than rounding."""
    before_step: bool = False
    scaled_like: str | None = None
    """Another field whose recent sizes its errors are measured against."""


ENVIRONMENT_FIELDS = (
    EventField(
        "reset",
        "observation",
        "the observation after a reset",
        before_step=True,
        scaled_like="observation",
    ),
    EventField("action", "action", "the action", forced=True, can_flip=True),
    EventField("observation", "observation", "the observation"),
    EventField("reward", "reward", "the reward"),
    EventField("termination", "termination", "the episode end", exact=True),
)
FORCED_FIELD = next(at for at, field in enumerate(ENVIRONMENT_FIELDS) if field.forced)
