"""Take or alter a script's settings where it parses them. Take those that it gives a tracker."""

import copy
import dataclasses
import enum
import functools
import inspect
import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..hooks.identity import rank
from ..wire.imports import after_import
from ..wire.log import Log
from ..wire.records import ParsedNumbers, Settings

FlagOf = Callable[[str], str | None]
"""For a setting's name, what stands before its value on the command line, or else nothing.

It is None for a number that is one of a few choices, and so may be a switch.
"""
OnParsed = Callable[[Any, FlagOf], Any]
"""Gets a namespace, a dataclass or a mapping, and returns the one that the script is to get."""

_PARSE_FOR_THEMSELVES = ("argparse", "hydra", "tyro", "torch", "accelerate", "deepspeed")
"""What these parse with argparse are a launcher's options, or a step towards the settings."""
_MAX_DEPTH, _MAX_ITEMS, _MAX_TEXT = 8, 100, 2000
"""Anything deeper or longer is data, and no setting."""


def record_settings(log: Log) -> None:
    def record(parsed: Any, flag_of: FlagOf | None = None) -> Any:
        if rank() == "0" and (values := dict(flat_settings(parsed))):
            log.write(Settings(values))
        return parsed

    watch_parsers(record)
    _watch_trackers(record)


def record_numbers(log: Log, parsed: Any, flag_of: FlagOf) -> dict[str, float]:
    flags, numbers = {}, {}
    for name, value in flat_settings(parsed):
        is_number = type(value) is int or (type(value) is float and math.isfinite(value))
        if is_number and (flag := flag_of(name)) is not None:
            numbers[name], flags[name] = value, flag
    if numbers:
        log.write(ParsedNumbers(numbers, flags))
    return numbers


def alter_numbers(log: Log, altered: Mapping[str, Sequence[float]]) -> None:
    """Record the numbers among the settings. Those that have an old value get the new one."""

    def alter(parsed: Any, flag_of: FlagOf) -> Any:
        numbers = record_numbers(log, parsed, flag_of)
        new = {name: to for name, (old, to) in altered.items() if numbers.get(name) == old}
        return _with_values(parsed, new) if new else parsed

    watch_parsers(alter)


def _with_values(holder: Any, values: Mapping[str, Any]) -> Any:
    """Dots join nested names. A dataclass is made anew, so that it derives its fields again."""
    package, own = type(holder).__module__.partition(".")[0], {}
    if package == "omegaconf":
        with (omegaconf := sys.modules["omegaconf"]).read_write(holder):
            for name, value in values.items():
                omegaconf.OmegaConf.update(holder, name, value)
        return holder
    for key, old in _entries(holder).items():
        inner = {n.removeprefix(f"{key}."): v for n, v in values.items() if n.startswith(f"{key}.")}
        if str(key) in values or inner:
            own[key] = values[str(key)] if str(key) in values else _with_values(old, inner)
    if dataclasses.is_dataclass(holder) and not isinstance(holder, type):
        given = {field.name for field in dataclasses.fields(holder) if field.init}
        return dataclasses.replace(holder, **{key: own[key] for key in own.keys() & given})
    holder = holder if package == "argparse" else copy.copy(holder)
    (vars(holder) if package == "argparse" else holder).update(own)
    return holder


def watch_parsers(on_parsed: OnParsed) -> None:
    after_import("argparse", functools.partial(_watch_argparse, on_parsed))
    after_import("tyro._cli", functools.partial(_watch_tyro, on_parsed))
    after_import("hydra.core.utils", functools.partial(_watch_hydra, on_parsed))
    after_import("transformers.hf_argparser", functools.partial(_watch_transformers, on_parsed))


def flat_settings(parsed: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The plain values among them, with the names of nested ones joined by dots."""
    for name, value in _entries(parsed).items():
        path = (*above, str(name))
        if path[-1].startswith("_") and not path[-1].endswith("_"):  # Hydra's `_target_` stays.
            continue
        if isinstance(value, list | tuple):
            items = [_plain(item) for item in value[: _MAX_ITEMS + 1]]
            if len(items) <= _MAX_ITEMS and NotImplemented not in items:
                yield ".".join(path), items
        elif (plain := _plain(value)) is not NotImplemented:
            yield ".".join(path), plain
        elif len(path) < _MAX_DEPTH:
            yield from flat_settings(value, path)


def _entries(holder: Any) -> Mapping[Any, Any]:
    package = type(holder).__module__.partition(".")[0]
    if package == "omegaconf":
        # Resolving an interpolation runs the script's resolvers, which may draw random numbers.
        holder = sys.modules["omegaconf"].OmegaConf.to_container(holder, resolve=False)
    elif package == "argparse" and hasattr(holder, "__contains__"):
        holder = vars(holder)
    elif dataclasses.is_dataclass(holder) and not isinstance(holder, type):
        fields = (field.name for field in dataclasses.fields(holder))
        holder = {name: getattr(holder, name) for name in fields if hasattr(holder, name)}
    return holder if isinstance(holder, Mapping) else {}


def _plain(value: Any) -> Any:
    """The value as JSON holds it, or `NotImplemented` for an object such as a function."""
    if isinstance(value, enum.Enum):
        value = value.value if isinstance(value.value, str) else value.name
    elif isinstance(value, os.PathLike):
        value = os.fsdecode(value)
    elif type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, str):
        return value if len(value) <= _MAX_TEXT else NotImplemented
    return value if value is None or isinstance(value, int | float) else NotImplemented


def _watch_argparse(on_parsed: OnParsed, argparse: Any) -> None:
    def watched(method: Any) -> Any:
        @functools.wraps(method)
        def parse(parser: Any, *args: Any, **kwargs: Any) -> Any:
            result = method(parser, *args, **kwargs)
            caller = str(sys._getframe(1).f_globals.get("__name__"))
            if caller.partition(".")[0] in _PARSE_FOR_THEMSELVES:
                return result
            flag_of = functools.partial(_argparse_flag, parser)
            if type(result) is tuple:
                return on_parsed(result[0], flag_of), result[1]
            return on_parsed(result, flag_of)

        return parse

    for kind in ("", "known_", "intermixed_", "known_intermixed_"):
        name = f"parse_{kind}args"
        setattr(argparse.ArgumentParser, name, watched(getattr(argparse.ArgumentParser, name)))


def _argparse_flag(parser: Any, name: str) -> str | None:
    for action in (action for action in parser._actions if action.dest == name):
        if action.choices or action.nargs == 0:
            return None
        return next((f"{flag}=" for flag in action.option_strings if flag.startswith("--")), "")
    return ""


def _tyro_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}="


def _watch_tyro(on_parsed: OnParsed, module: Any) -> None:
    """Given a class, tyro returns the settings. Given a function, it calls that with them."""
    original = module.cli

    @functools.wraps(original)
    def cli(f: Any, **options: Any) -> Any:
        if inspect.isfunction(f):
            return original(_with_parsed_arguments(f, on_parsed), **options)
        result = original(f, **options)
        if options.get("return_unknown_args"):
            return on_parsed(result[0], _tyro_flag), result[1]
        return on_parsed(result, _tyro_flag)

    module.cli = cli


def _with_parsed_arguments(function: Any, on_parsed: OnParsed) -> Any:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        bound.arguments = on_parsed(bound.arguments, _tyro_flag)
        return function(*bound.args, **bound.kwargs)

    return call


def _watch_hydra(on_parsed: OnParsed, module: Any) -> None:
    original = module.run_job

    @functools.wraps(original)
    def run_job(task_function: Any, *args: Any, **kwargs: Any) -> Any:
        @functools.wraps(task_function)
        def task(config: Any) -> Any:
            return task_function(on_parsed(config, "{}=".format))

        return original(task, *args, **kwargs)

    module.run_job = run_job


def _watch_transformers(on_parsed: OnParsed, module: Any) -> None:
    """This is how its parser reads a JSON or YAML file. It reads a command line with argparse."""
    original = module.HfArgumentParser.parse_dict

    @functools.wraps(original)
    def parse_dict(*args: Any, **kwargs: Any) -> Any:
        return tuple(on_parsed(each, lambda name: "") for each in original(*args, **kwargs))

    module.HfArgumentParser.parse_dict = parse_dict


def _watch_trackers(record: Callable[[Any], object]) -> None:
    def watch_wandb(module: Any) -> None:
        """Every way of setting an entry of `wandb.config` goes through this method."""
        original = module.Config._sanitize

        @functools.wraps(original)
        def sanitize(*args: Any, **kwargs: Any) -> Any:
            name, value = original(*args, **kwargs)
            record({name: value})
            return name, value

        module.Config._sanitize = sanitize

    def watch_mlflow(module: Any) -> None:
        client = module.TrackingServiceClient
        original_param, original_batch = client.log_param, client.log_batch

        @functools.wraps(original_param)
        def log_param(self: Any, run_id: Any, key: Any, value: Any, *args: Any, **more: Any) -> Any:
            record({key: value})
            return original_param(self, run_id, key, value, *args, **more)

        @functools.wraps(original_batch)
        def log_batch(
            self: Any, run_id: Any, metrics: Any = (), params: Any = (), *args: Any, **more: Any
        ) -> Any:
            record({param.key: param.value for param in params or ()})
            return original_batch(self, run_id, metrics, params, *args, **more)

        client.log_param, client.log_batch = log_param, log_batch

    after_import("wandb.sdk.wandb_config", watch_wandb)
    after_import("mlflow.tracking._tracking_service.client", watch_mlflow)
