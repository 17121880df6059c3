"""The corpus as data: what is trained, and the edits that are made to it.

A case is a table in `edits/`. An edit is a file, a fragment and its replacement. The fragment must
occur once, unless `"all"` follows.
"""

import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

FOLDER = Path(__file__).parent
PROGRAMS = FOLDER / "programs"

Kind = Literal[
    "maths",
    "episodes",
    "unowned state",
    "schedules",
    "randomness",
    "resume",
    "outputs",
    "gaps",
    "tolerance",
    "ranks",
    "precision",
    "other",
    "refactor",
]
Effect = Literal["moves", "rounding", "none", "never runs", "metric"]
"""What the edit does to the subject's run. It comes from the edit, not from any verdict.

`none` runs and leaves every bit as it was. `metric` changes only the outputs.
"""


@dataclass(frozen=True)
class Subject:
    """A package and a short run of it. In the repository, `program` is `train.py`."""

    library: str
    package: str
    program: str
    arguments: tuple[str, ...] = ()
    experiment: str | None = None
    """What is checked instead of the program, which then only serves for a plain run."""
    launcher: tuple[str, ...] = ()
    """What the interpreter is given before the program."""


def _ours(*arguments: str, experiment: str | None = None) -> Subject:
    return Subject("our PPO", "rlharness_trainers", "train_ppo.py", arguments, experiment)


def _sb3(algorithm: str, run: str) -> Subject:
    return Subject(f"SB3 {algorithm}", "stable_baselines3", "train_sb3.py", (run,))


def _tokens(*arguments: str) -> Subject:
    launcher = () if arguments[0] == "single" else _TORCHRUN
    return Subject(
        "two ranks, or bfloat16", "token_rl", "train_tokens.py", arguments, None, launcher
    )


_TORCHRUN = (
    *("-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-port", "29500"),
    *("--master-addr", "127.0.0.1", "--local-addr", "127.0.0.1"),
)
_ACCELERATE = (
    *("-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"),
    *("--main_process_ip", "127.0.0.1", "--main_process_port", "29500"),
)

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
    "sb3-ppo-callbacks": _sb3("PPO", "ppo_with_callbacks"),
    "sb3-ppo-stopped": _sb3("PPO", "ppo_stopped"),
    "trl-grpo-saving": Subject("TRL GRPO", "trl", "train_grpo.py", ("--saving",)),
    "trl-grpo-ranks": Subject("TRL on two ranks", "trl", "train_grpo.py", launcher=_ACCELERATE),
    **{f"tokens-{layout}": _tokens(layout) for layout in ("ddp", "fsdp", "manual")},
    "tokens-fsdp-accumulated": _tokens("fsdp", "--pieces", "3"),
    "tokens-bfloat16": _tokens("single", "--dtype", "bfloat16"),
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
