"""Read TOML and YAML files, and the values typed after `--set`."""

import contextlib
import re
import tomllib
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import yaml

from rlharness_core.experiments.values import NONE_WORDS
from rlharness_core.records.errors import UsageError

YAML_SUFFIXES = (".yaml", ".yml")
SUFFIXES = (".toml", *YAML_SUFFIXES)


class _Loader(yaml.SafeLoader):
    """Safe YAML that reads `3e-4` as a number and a date as text, and refuses a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        for key in keys:
            if keys.count(key) > 1:
                raise yaml.YAMLError(f"the key {key!r} is given twice")
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


def read_table(path: str | Path) -> dict[str, Any]:
    """The keys and values of a TOML or YAML file."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise UsageError(f"{path} is not a TOML or YAML file; name it .toml, .yaml or .yml")
    try:
        data = path.read_bytes()
        if suffix in YAML_SUFFIXES:
            table = yaml.load(data, _Loader)
        else:
            table = tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (UnicodeDecodeError, yaml.reader.ReaderError):
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, yaml.YAMLError) as error:
        kind = "YAML" if suffix in YAML_SUFFIXES else "TOML"
        raise UsageError(f"{path} is not valid {kind}: {_reason(error)}") from None
    if not isinstance(table, dict) or not table:
        raise UsageError(f"{path} holds no keys; write one key and its value on each line")
    return table


def _reason(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"{error.problem} (at line {error.problem_mark.line + 1})"
    return " ".join(str(error).split())


def parse_settings(assignments: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` words as a table."""
    settings = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"--set takes KEY=VALUE, not {assignment!r}")
        settings[key.strip()] = parse_value(text.strip())
    return settings


def parse_value(text: str) -> Any:
    """A value as TOML or YAML would write it. Text needs no quotes."""
    if text.lower() in NONE_WORDS:
        return None
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for number in (int, float) if text.lower() != "nan" else ():
        with contextlib.suppress(ValueError):
            return number(text)
    if not text.startswith(("[", "{", '"', "'")):
        return text
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        pass
    try:
        # A shell has often eaten the quotes that TOML wants around text.
        return yaml.load(re.sub(r"(?<=\w)\s*=\s*", ": ", text), _Loader)
    except yaml.YAMLError:
        return text
