"""A study of a command: its placeholders, and the job that runs it."""

import hashlib
import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlharness_core.experiments.values import suggestion
from rlharness_core.launching.command import OWN_PLACEHOLDERS, placeholders
from rlharness_core.records.errors import UsageError
from rlharness_core.records.study_result import ACTOR_EPOCHS, CRITIC_EPOCHS
from rlharness_core.running.commands import run_command
from rlharness_core.sources.bundle import CodeBundle
from rlharness_studies.definition import Prepared, Study
from rlharness_studies.scoring import SeedRun


def prepare_command(study: Study, *, local: bool) -> Prepared:
    """Check that the command, the space and the default fit together."""
    # A shell's `${HOME}` and a pattern's `{3}` need no value.
    found = placeholders(word.replace("${", "") for word in study.command)
    names = {name for name in found if not name[0].isdigit()}
    if "seed" not in names:
        raise UsageError("the command has no {seed}, so its seeds would not differ; add it")
    for key in (*study.space, *study.settings):
        if key in OWN_PLACEHOLDERS:
            raise UsageError(f"{{{key}}} is filled in for each run; remove {key} from the settings")
        if key not in names:
            unfilled = names - {*OWN_PLACEHOLDERS, *study.space, *study.settings}
            hint = f"add it, or {suggestion(key, unfilled)}" if unfilled else "add it"
            raise UsageError(f"the command has no {{{key}}}, so {key} would change nothing; {hint}")
    values = dict(study.settings)
    if CRITIC_EPOCHS in study.space and ACTOR_EPOCHS in values:
        values[CRITIC_EPOCHS] = values[ACTOR_EPOCHS]
    for key in sorted(names - {*OWN_PLACEHOLDERS, *values}):
        role = "the default that a winner must beat" if key in study.space else "its value"
        raise UsageError(
            f"{{{key}}} needs {role}; add {key} = ... to [settings], or pass --set {key}=..."
        )
    program = study.command[0]
    if local and "{" not in program and not shutil.which(program):
        raise UsageError(f"cannot find the program {program!r}; give its path, or put it on PATH")
    scripts = [Path(word) for word in study.command[:2] if word.endswith((".py", ".sh"))]
    for script in scripts:
        if local and "{" not in str(script) and not script.is_file():
            raise UsageError(f"there is no file {script}; commands start in the current folder")
    digests = {str(s): hashlib.sha256(s.read_bytes()).hexdigest() for s in scripts if s.is_file()}
    default = {key: values[key] for key in study.space}
    return Prepared(study, default, default, digests)


def timed_command(
    command: Sequence[str], code: CodeBundle | None, seed: int, values: Mapping[str, Any]
) -> SeedRun:
    """A job for a worker."""
    began = time.monotonic()
    history = run_command(command, code, seed, values)
    return SeedRun(history, time.monotonic() - began)
