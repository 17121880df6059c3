"""What the harness asks of a trainer. The protocols are structural: a trainer imports nothing.

A trainer class has a `Config` attribute, a frozen dataclass with at least `total_env_steps: int`.
Its fields are the experiment's keys, and it refuses an impossible value by raising `ValueError`.

A trainer is evaluated in one of two ways. If it has an environment, named by the config's `env` or
made by `make_env`, the harness plays its `policy()` there. If not, it has `evaluate(episodes)`,
which gives a return for each episode, and which is also called before the first update.

Optional members of the config:

- `aliases`, a class attribute: old or foreign key -> field;
- `ambiguous`, a class attribute: key that is refused -> the fields to choose from;
- `plan()`: named figures to print before a run. With `optimizer_steps` among them a check can
  shrink the run so that it still crosses its whole schedule.

Optional members of a trainer:

- `make_env(config)`, a static method: one environment to evaluate in, if it is not
  `gymnasium.make(config.env)`. It is also called to validate an experiment;
- `group(config, seeds)`, a class method: a `TrainerGroup` that trains those seeds together;
- `reproducible(config)`, a static method: false where the same seed can give another result;
- `exact_resume`: false where `load_state_dict` cannot restore everything;
- `text_samples()`: a few rows of text and numbers that show what the policy does now;
- `export_policy(folder)`: write the trained policy as files, in a format of the trainer's choice;
- `close()`: release threads and environments.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

Policy = Callable[[Any], Any]
"""Maps one raw observation to the greedy action, on weights that later updates do not touch."""


class Trainer(Protocol):
    """One seed, built as `TrainerClass(config, seed)`."""

    @property
    def env_steps(self) -> int:
        """Environment steps so far. The run ends once this reaches `total_env_steps`."""

    def update(self) -> Mapping[str, float]:
        """Collect and learn once. Return metrics, with `episode_return` if an episode ended."""

    def policy(self) -> Policy:
        """The current policy, for evaluation. A trainer with no environment needs none."""

    def state_dict(self) -> dict[str, Any]:
        """Everything needed to go on exactly: tensors, arrays, numbers, text, lists and dicts.

        The run's fingerprint is a digest of the entry `parameters`, or of all tensors without one.
        """

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from a `state_dict`."""


class TrainerGroup(Protocol):
    """Several seeds that advance together, each exactly as it would alone.

    A group may also have `evaluate(episodes)`, which returns each seed's greedy episode returns
    faster than stepping `policy` would, and `exact_resume` and `close()` as a trainer does.
    Where the trainer has `text_samples` or `export_policy`, so does the group, with `seed_index`
    as the first argument.
    """

    @property
    def env_steps(self) -> int:
        """Environment steps of each seed so far."""

    def update(self) -> Sequence[Mapping[str, float]]:
        """Collect and learn once. Return each seed's metrics."""

    def policy(self, seed_index: int) -> Policy:
        """One seed's current policy."""

    def state_dict(self, seed_index: int) -> dict[str, Any]:
        """One seed's state, which a lone trainer of that seed can load."""

    def load_state_dict(self, seed_index: int, state: dict[str, Any]) -> None:
        """Restore one seed. The harness restores all of them, from the same `env_steps`."""
