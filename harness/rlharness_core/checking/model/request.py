"""The options of a check. Each is declared here, once, for Python, the flags and named checks."""

from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from rlharness_core.records.verdicts import Requirement


class Flag(NamedTuple):
    """How an option looks on the command line."""

    help: str
    metavar: str | None = None
    name: str | None = None
    """Without the dashes, if it is not the option's name. A named check takes either spelling."""
    opposite: str | None = None
    """The flag that sets a switch to false."""
    in_bisect: bool = True


def _option(default: Any, *described: Any, **details: Any) -> Any:
    return field(default_factory=lambda: default, metadata={"flag": Flag(*described, **details)})


def _check_only(default: Any, *described: Any, **details: Any) -> Any:
    return _option(default, *described, **details, in_bisect=False)


_Table = Mapping[str, Any]


@dataclass(frozen=True)
class CheckRequest:
    """What a check is asked to compare. Under `no-worse`, None leaves a choice to that test."""

    folder: Path = field(default_factory=lambda: Path.cwd().resolve())
    """Where to check from, inside a git repository."""
    experiment: str | Path | None = None
    command: tuple[str, ...] = ()
    """What trains, in place of an experiment."""
    name: str | None = _check_only(None, "what to store the check under")
    base: str | None = _check_only(None, "the revision to compare with (HEAD)", "REV")
    head: str | None = _check_only(None, "the revision to judge (the working tree)", "REV")
    require: Requirement = _option("rounding", "what passes (rounding)")
    seeds: tuple[int, ...] | None = _option(None, "which seeds, never how many: 7, 0-7 or 1,4,9")
    settings: _Table = _option(
        {}, "override a setting of the experiment, or fill {KEY} in the command", "KEY=VALUE", "set"
    )
    each: _Table = _option({}, "check with each of these values of a setting", "KEY=A,B")
    base_settings: _Table = _check_only({}, "as --set, for the base", "KEY=VALUE", "base-set")
    head_settings: _Table = _check_only({}, "as --set, for the head", "KEY=VALUE", "head-set")
    base_command: tuple[str, ...] = _check_only((), "what the base runs instead", "'COMMAND'")
    then: tuple[str, ...] = _option(
        (), "a second command with the same {out}, such as one that resumes", "'COMMAND'"
    )
    allow: tuple[str, ...] = _option(
        (),
        "what is intended: draws, evaluation, metrics[:NAME], saved[:PATH[#ENTRY]] or unexercised",
        "KIND[:NAME]",
    )
    base_python: str | None = _check_only(None, "the base's interpreter", "PATH")
    head_python: str | None = _check_only(None, "the head's interpreter", "PATH")
    source_roots: tuple[str, ...] = _option(
        (), "a further folder to import from", "DIR", "source-root"
    )
    with_ignored: tuple[str, ...] = _option(
        (), "let the runs read a file or folder that git ignores", "PATH"
    )
    require_exercised: bool = _check_only(False, "fail if a changed line never ran")
    max_episode_steps: int | None = _option(
        None, "shorten episodes, so that time limits are hit", "N"
    )
    variations: int = _option(2, "how many variations both sides must agree under too (2)", "N")
    optimizer_steps: int | None = _option(
        None, "stop after so many updates (2,000), and do without the trainer's end", "N"
    )
    max_seconds: float = _option(
        300.0, "how long a trainer that cannot be shortened may run on to its end (300)", "SECONDS"
    )
    timeout_seconds: float = _option(
        120.0, "a run that takes no step for this long has hung (120)", "SECONDS", "timeout"
    )
    cause_seconds: float = _option(
        120.0, "how long to search for the cause of a change; 0 for not at all (120)", "SECONDS"
    )
    cache: bool = _option(True, "run the base anew", opposite="no-cache")
    envs: tuple[str, ...] = _option((), "an environment to judge on; repeat for more", "ID", "env")
    metric: str | None = _option(None, "under no-worse: what to judge (episode_return)", "NAME")
    lower_is_better: bool | None = _option(
        None, "under no-worse: the direction, if not as the name says", opposite="higher-is-better"
    )
    margin: str | float | None = _option(
        None, "under no-worse: the loss to accept, in units or of the base's gain (10%%)", "X"
    )
    max_seeds: int | None = _option(None, "under no-worse: the most seeds a side (96)", "N")
    jobs: int | None = _option(None, "how many runs at once (as many as there are cores)", "N")
    cluster: str | None = _option(None, "under no-worse: a Dask scheduler to train on", "ADDRESS")

    @property
    def budget(self) -> int:
        """The updates of any one parameter at which a run is stopped."""
        return self.optimizer_steps or 2000


def _flag_of(option: "Field[Any]") -> Flag:
    flag: Flag = option.metadata["flag"]
    return flag._replace(name=flag.name or option.name.replace("_", "-"))


FLAGS = {option.name: _flag_of(option) for option in fields(CheckRequest) if option.metadata}
TYPES: dict[str, Any] = {option.name: option.type for option in fields(CheckRequest)}
DEFAULTS = CheckRequest(Path())
TABLES = [key for key, declared in TYPES.items() if declared == _Table]
COMMANDS = ["command", *(key for key, flag in FLAGS.items() if flag.metavar == "'COMMAND'")]
LISTS = [key for key in FLAGS if TYPES[key] == tuple[str, ...] and key not in COMMANDS]
AUDIT_OPTIONS = (
    *("seeds", "settings", "source_roots", "with_ignored"),
    *("optimizer_steps", "timeout_seconds", "jobs"),
)
"""Those that say how one trainer runs."""
