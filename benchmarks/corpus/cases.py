"""The corpus as data: what is trained, and the edits that are made to it."""

import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

FOLDER = Path(__file__).parent
PROGRAMS = FOLDER / "programs"

Kind = Literal[
    "maths", "episodes", "unowned state", "schedules", "randomness", "resume", "other", "refactor"
]
Effect = Literal["moves", "rounding", "none", "never runs", "metric"]
"""What the edit does to the subject's run. It comes from the edit, not from any verdict."""


@dataclass(frozen=True)
class Subject:
    """A package and a short run of it. In the repository, `program` is `train.py`."""

    library: str
    package: str
    program: str
    arguments: tuple[str, ...] = ()
    experiment: str | None = None
    """What is checked instead of the program, which then only serves for a plain run."""


def _ours(*arguments: str, experiment: str | None = None) -> Subject:
    return Subject("our PPO", "rlharness_trainers", "train_ppo.py", arguments, experiment)


def _sb3(algorithm: str, run: str) -> Subject:
    return Subject(f"SB3 {algorithm}", "stable_baselines3", "train_sb3.py", (run,))


SUBJECTS = {
    "ppo-cartpole": _ours("cartpole.toml", experiment="cartpole.toml"),
    "ppo-pendulum": _ours("pendulum.toml", experiment="pendulum.toml"),
    "ppo-resumed": _ours("cartpole.toml", "--resumed"),
    "lm-ppo-walks": replace(_ours("walks.toml", experiment="walks.toml"), library="our lm-ppo"),
    "sb3-ppo-cartpole": _sb3("PPO", "ppo_cartpole"),
    "sb3-ppo-pendulum": _sb3("PPO", "ppo_pendulum"),
    "sb3-a2c": _sb3("A2C", "a2c_cartpole"),
    "sb3-dqn": _sb3("DQN", "dqn_cartpole"),
    "sb3-sac": _sb3("SAC", "sac_pendulum"),
    "sb3-sac-resumed": _sb3("SAC", "sac_resumed"),
    "trl-grpo": Subject("TRL GRPO", "trl", "train_grpo.py"),
}


@dataclass(frozen=True)
class Edit:
    """Replace a fragment that occurs once, or with "all" wherever it occurs."""

    file: str
    old: str
    new: str
    occurrences: Literal["one", "all"] = "one"


@dataclass(frozen=True, kw_only=True)
class Case:
    name: str
    subject: Subject
    kind: Kind
    effect: Effect
    what: str
    edits: tuple[Edit, ...]
    moves: tuple[tuple[str, str], ...] = ()
    options: tuple[str, ...] = ()
    """More words for `rlharness check`."""
    repeats: bool = True
    """Whether the edited code gives the same result each time."""
    quick: bool = False
    """Whether the test suite runs it."""

    @property
    def is_bug(self) -> bool:
        return self.kind != "refactor"


def load_cases() -> list[Case]:
    """Every case, subject by subject."""
    cases = [
        Case(
            name=name,
            subject=SUBJECTS[table.pop("subject")],
            edits=tuple(Edit(*edit) for edit in table.pop("edits")),
            moves=tuple(map(tuple, table.pop("moves", ()))),
            options=tuple(table.pop("options", ())),
            **table,
        )
        for path in sorted((FOLDER / "edits").glob("*.toml"))
        for name, table in tomllib.loads(path.read_text("utf-8")).items()
    ]
    libraries = [subject.library for subject in SUBJECTS.values()]
    return sorted(cases, key=lambda case: libraries.index(case.subject.library))
