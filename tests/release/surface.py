"""What programs rely on, listed by whichever rlharness is installed. This imports no test code."""

import contextlib
import dataclasses
import inspect
import io
import json
import re
import typing
from importlib import import_module

import rlharness
from rlharness._cli.main import COMMANDS, main
from rlharness_core.checking.request import CheckRequest

JSON_COMMANDS = {
    "run": "run toy.toml --seeds 0-2 --name {name} --jobs 1",
    "import": "import logs --name {name}-logs",
    "list": "list",
    "compare": "compare first first-logs",
    "report": "report first",
    "resume": "resume first",
    "reproduce": "reproduce {run_id}",
    "study": "study study.toml --jobs 1",
    "check": "check --name {name}-check -- python train.py",
    "bisect": "bisect --good HEAD~1 -- python train.py",
    "verify-trainer": "verify-trainer toy.toml",
}


def answer(command):
    """The JSON object that a command prints."""
    verb, *words = command.split()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main([verb, "--json", *words])
    return json.loads(printed.getvalue())


def json_keys(value, path):
    """The path of each key, apart from the names of packages, which are data."""
    if isinstance(value, dict) and not path.endswith("packages"):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from json_keys(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from json_keys(item, path)


def names():
    """Each flag, function, keyword, attribute of a result, and key of a trainer's config."""
    found = set()
    for verb in COMMANDS:
        with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
            main([verb, "--help"])
        found |= {f"{verb} {flag}" for flag in re.findall(r"(?m)^  (--[\w-]+)", text.getvalue())}
    for name in rlharness.__all__:
        found.add(name)
        if inspect.isfunction(function := getattr(rlharness, name)):
            found |= set(_keywords(name, function))
            found |= set(_attributes(function.__annotations__.get("return"), f"{name}()", ()))
    for module, name in (("ppo", "PPO"), ("pg", "PG")):
        trainer = getattr(import_module(f"rlharness_trainers.{module}"), name)
        found |= {f"{name}.{member}" for member in dir(trainer) if member[0] != "_"}
        found |= {f"{name}.Config.{field.name}" for field in dataclasses.fields(trainer.Config)}
    return found


def _keywords(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind == parameter.VAR_KEYWORD:
            options = {field.name for field in dataclasses.fields(CheckRequest)} - {"experiment"}
            yield from (f"{name}({key}=)" for key in options)
            continue
        if parameter.kind != parameter.VAR_POSITIONAL:
            yield f"{name}({parameter.name}=)"
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"{name}(argument {position})"


def _attributes(declared, path, above):
    for inner in typing.get_args(declared):
        yield from _attributes(inner, path, above)
    is_record = dataclasses.is_dataclass(declared) or hasattr(declared, "_fields")
    if is_record and isinstance(declared, type) and declared not in above:
        hints = {
            k: v for owner in declared.__mro__ for k, v in inspect.get_annotations(owner).items()
        }
        for member in {*hints, *dir(declared)} - set(dir(tuple)):
            if member[0] != "_":
                yield f"{path}.{member}"
                yield from _attributes(hints.get(member), f"{path}.{member}", (*above, declared))
