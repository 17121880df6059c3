"""Write docs/reference.md from the command line's parsers and the public functions."""

import argparse
import inspect
from collections.abc import Iterator
from pathlib import Path

import rlharness
from rlharness._cli.main import COMMANDS, configure

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
INTRODUCTION = """\
# Reference

`python scripts/write_reference.py` writes this page from the code. Defaults are in brackets. Every
command takes `--json`, and bad input exits with 2.
"""
FUNCTIONS = """\
## Python

`help()` describes each argument. Bad input raises `rlharness.UsageError`. `options` are the
command's flags, with `command` and `folder`; `--set` is `settings`, `--env` is `envs`,
`--source-root` is `source_roots` and `--timeout` is `timeout_seconds`.
"""


def spelled(action: argparse.Action) -> str:
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    return f"{', '.join(action.option_strings)} {value if action.nargs != 0 else ''}".strip()


def command_sections() -> Iterator[str]:
    """A flag is described at the first command that has it."""
    first_in: dict[tuple[str, str], str] = {}
    for name, (_, summary) in COMMANDS.items():
        lines: list[str] = []
        repeated: dict[str, list[str]] = {}
        configure(parser := argparse.ArgumentParser(), name)
        for action in parser._actions:
            if action.dest in ("help", "json"):
                continue
            text = (action.help or "").replace("%%", "%").replace("*", "\\*")
            home = first_in.setdefault((spelled(action), text), name)
            if home == name or not action.option_strings:
                lines.append(f"- `{spelled(action)}`: {text}")
            else:
                repeated.setdefault(home, []).append(f"`{action.option_strings[0]}`")
        lines += [f"- As for `{home}`: {', '.join(flags)}" for home, flags in repeated.items()]
        yield f"## {name}\n\n{summary[0].upper()}{summary[1:]}.\n\n" + "\n".join(lines) + "\n"


def function_lines() -> Iterator[str]:
    for name in rlharness.__all__:
        if inspect.isfunction(function := getattr(rlharness, name)):
            parameters = inspect.signature(function).parameters.values()
            bare = [each.replace(annotation=each.empty, default=each.empty) for each in parameters]
            summary = (inspect.getdoc(function) or "").partition("\n")[0]
            yield f"- `rlharness.{name}{inspect.Signature(bare)}`: {summary}\n"


def reference() -> str:
    return "\n".join([INTRODUCTION, *command_sections(), FUNCTIONS, "".join(function_lines())])


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
