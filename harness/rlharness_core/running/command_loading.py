"""Make a `Command` from what the user typed, and refuse one whose placeholders do not fit."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rlharness_core.execution.command import OWN_PLACEHOLDERS, placeholders
from rlharness_core.experiments.command import Command
from rlharness_core.experiments.experiment import MAX_NAME_LENGTH
from rlharness_core.experiments.seeds import parse_seeds
from rlharness_core.experiments.values import plain, suggestion
from rlharness_core.records.errors import UsageError
from rlharness_core.records.secrets import find_secrets, masked


def load_command(
    command: str | Sequence[str],
    *,
    settings: Mapping[str, Any] | None = None,
    seeds: str | int | Iterable[int] | None = None,
    name: str | None = None,
    envs: Sequence[str] = (),
) -> Command:
    """The command in the first of `envs`, if there are any. Text is split as a shell would."""
    try:
        argv = tuple(shlex.split(command) if isinstance(command, str) else map(str, command))
    except ValueError as error:
        raise UsageError(f"cannot split the command into words: {error}") from None
    if not argv:
        raise UsageError("the command is empty; give one such as `python train.py --seed {seed}`")
    values = plain("settings", settings or {})
    if envs:
        if "env" in values:
            raise UsageError("--env and --set env= both choose the environment; give one of them")
        values["env"] = envs[0]
    parsed = parse_seeds(0 if seeds is None else seeds)
    _check_placeholders(argv, values, len(parsed))
    script = argv[1] if len(argv) > 1 and argv[1].endswith((".py", ".sh")) else None
    if script and not placeholders([script]) and not Path(script).is_file():
        raise UsageError(f"there is no file {script}; commands start in the current folder")
    return Command(command_name(argv) if name is None else name, argv, values, parsed)


def command_name(argv: Sequence[str]) -> str:
    """The name of a command's script, or else its first words."""
    argv = masked(argv, find_secrets(argv))
    script = next((word for word in argv if word.endswith((".py", ".sh"))), None)
    words = Path(script).stem if script else " ".join([Path(argv[0]).name, *argv[1:3]])
    return "".join(filter(str.isprintable, words))[:MAX_NAME_LENGTH].strip() or "command"


def _check_placeholders(argv: Sequence[str], values: Mapping[str, Any], seed_count: int) -> None:
    used = placeholders(argv)
    if seed_count > 1 and "seed" not in used:
        raise UsageError("the command has no {seed}, so its seeds would not differ; add it")
    # Other braces may be a shell's `${name}`, or belong to a program that is given as text.
    plain_words = (word for word in argv if not re.search(r"\s|\$\{", word))
    unfilled = placeholders(plain_words) - OWN_PLACEHOLDERS - values.keys()
    unfilled = {key for key in unfilled if not key[0].isdigit()}
    for key in values:
        if key in OWN_PLACEHOLDERS:
            raise UsageError(f"{{{key}}} is filled in for each run; remove {key} from the settings")
        if key not in used:
            hint = f"add it, or {suggestion(key, unfilled)}" if unfilled else "add it"
            raise UsageError(f"the command has no {{{key}}}, so {key} would change nothing; {hint}")
    for key in sorted(unfilled):
        flag = "--env ID" if key == "env" else f"--set {key}=VALUE"
        raise UsageError(f"{{{key}}} in the command has no value; add {flag}")
