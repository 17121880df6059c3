"""Parse the command line, run one command, and print its answer."""

import argparse
import atexit
import contextlib
import gc
import io
import json
import math
import os
import re
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any, NoReturn

from rlharness._cli.shared import Outcome
from rlharness_core.records.errors import UsageError
from rlharness_core.records.secrets import find_secrets, masked
from rlharness_core.records.verdicts import EXIT_ERROR

EXIT_INTERRUPTED = 130

# command -> (its module, with `configure(parser)` and `execute(arguments)`; its line in --help)
COMMANDS = {
    "demo": ("demo", "check two refactors, audit and train in a throwaway repository"),
    "check": ("check", "say whether a change alters what a trainer does"),
    "audit": ("audit", "find faults that a trainer has always had"),
    "bisect": ("bisect", "find the commit that altered what a trainer does"),
    "run": ("run", "train the seeds of an experiment or a command, and track them"),
    "resume": ("resume", "go on with an interrupted run"),
    "reproduce": ("reproduce", "run a recorded run again and compare it bit for bit"),
    "evaluate": ("evaluate", "play a stored run's policy, and film it"),
    "compare": ("compare", "say whether one group of runs learns worse than another"),
    "study": ("study", "search settings with Optuna and test the winner on fresh seeds"),
    "report": ("report", "write a report on stored runs, checks or log files"),
    "import": ("import_runs", "store other tools' logs as runs"),
    "list": ("list_runs", "list what is stored"),
    "delete": ("delete_runs", "delete stored runs, after a confirmation"),
    "ui": ("ui", "open the store in MLflow's web interface"),
    "verify-trainer": ("verify_trainer", "test that a trainer keeps the protocol's promises"),
}
# After `--` these commands take names, which may then start with a dash.
_TAKE_NAMES = ("compare", "delete", "import", "list", "report", "reproduce", "resume")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    """Only the chosen command's module is imported, which keeps `--help` instant."""
    parser = _Parser(prog="rlharness", description="Did my change alter what this trainer does?")
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="subcommand", metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            configure(command, name)
    return parser


def configure(parser: argparse.ArgumentParser, name: str) -> None:
    module = import_module(f"rlharness._cli.{COMMANDS[name][0]}")
    module.configure(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(execute=module.execute)


def _repeat_set_flags(words: Sequence[str]) -> list[str]:
    """Read `--set a=1 b=2` as `--set a=1 --set b=2`, without swallowing the experiment after it."""
    flags = ("--set", "--base-set", "--head-set")
    repeated: list[str] = []
    for word in words:
        if len(repeated) > 1 and repeated[-2] in flags and re.match(r"[\w.]+=", word):
            repeated.append(repeated[-2])
        repeated.append(word)
    return repeated


def _execute(own_words: list[str], user_command: list[str]) -> Outcome:
    parser = _parser(own_words[0] if own_words else None)
    own_words = _repeat_set_flags(own_words)
    if user_command and own_words[:1] and own_words[0] in _TAKE_NAMES:
        own_words, user_command = [*own_words, "--", *user_command], []
    arguments = parser.parse_args(own_words)
    if arguments.version:
        version = import_module("importlib.metadata").version("rlharness")
        return Outcome(f"rlharness {version}", {"version": version})
    if arguments.subcommand is None:
        return Outcome(parser.format_help().rstrip(), {}, EXIT_ERROR)
    # A command that takes `-- COMMAND` says so by a default for `command`.
    if user_command and not hasattr(arguments, "command"):
        raise UsageError(f"`rlharness {arguments.subcommand}` takes no command after `--`")
    arguments.command = user_command
    with _stdout_to_stderr():
        outcome: Outcome = arguments.execute(arguments)
    return outcome


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keep stdout for the answer, whatever trainers, libraries and child processes print."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _json_ready(value: Any) -> Any:
    """Strict JSON has no NaN or infinity: they become null."""
    if isinstance(value, dict):
        return {str(key): _json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_ready(item) for item in value]
    if hasattr(value, "tolist"):
        return _json_ready(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _failure(message: str, exit_code: int) -> Outcome:
    with contextlib.suppress(OSError):  # The terminal may be gone.
        print(f"rlharness: {message}", file=sys.stderr)
    return Outcome("", {"verdict": "error", "passed": False, "error": message}, exit_code)


def _print(text: str) -> None:
    """Neither a closed pipe nor a narrow encoding may change the exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if text:
            print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    # The interpreter's last collection, over all of MLflow's objects, takes half a second.
    atexit.register(gc.freeze)
    words = list(sys.argv[1:] if argv is None else argv)
    split = words.index("--") if "--" in words else len(words)
    # These unwind as Ctrl-C does, so that checkpoints are kept. Under nohup SIGHUP stays ignored.
    stops = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) != signal.SIG_IGN]
    previous_handlers = {stop: signal.signal(stop, signal.default_int_handler) for stop in stops}
    try:
        outcome = _execute(words[:split], words[split + 1 :])
    except (UsageError, OSError) as error:
        outcome = _failure(masked(str(error), find_secrets(words)), EXIT_ERROR)
    except KeyboardInterrupt as interrupt:
        outcome = _failure(str(interrupt) or "interrupted", EXIT_INTERRUPTED)
    except Exception as error:  # Python's own exit code, 1, would read as a verdict.
        said = traceback.format_exc(), f"unexpected {type(error).__name__}: {error}"
        trace, message = masked(said, find_secrets(words))
        print(trace, end="", file=sys.stderr)
        outcome = _failure(message, EXIT_ERROR)
    finally:
        for stop, handler in previous_handlers.items():
            signal.signal(stop, handler)
    as_json = "--json" in words[:split]
    _print(
        json.dumps(_json_ready(outcome.data), default=str, indent=2) if as_json else outcome.text
    )
    return outcome.exit_code
