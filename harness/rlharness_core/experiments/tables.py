"""Read TOML and YAML files, and the values typed after `--set`."""

import contextlib
import io
import re
import tomllib
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import yaml

from rlharness_core.experiments.values import MAX_NESTING, NONE_WORDS, nested_too_deeply
from rlharness_core.records.errors import UsageError
from rlharness_core.records.text import unquoted

YAML_SUFFIXES = (".yaml", ".yml")
SUFFIXES = (".toml", *YAML_SUFFIXES)
MAX_CONFIG_BYTES = 1_000_000
"""The size of a file, and of a YAML document once its aliases are written out."""

_TOO_DEEP = f"is nested over {MAX_NESTING} levels deep; flatten it"
# Reading a dotted key takes quadratic time, so a very long one is refused beforehand.
_LONG_DOTTED_KEY = re.compile(r"""(\.[ \t]*([\w-]+|"[^"\n]*"|'[^'\n]*')[ \t]*){200}""")


class _LimitError(Exception):
    """The message goes on from the name of what is past a limit."""


class _Loader(yaml.SafeLoader):
    """Safe YAML that reads `3e-4` as a number and a date as text, and refuses a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        keys = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        for key in keys:
            if keys[key] > 1:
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
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
        if len(data) > MAX_CONFIG_BYTES:
            raise _LimitError("is over the limit of 1 MB; keep data in a file that a setting names")
        table = _load_yaml(data) if suffix in YAML_SUFFIXES else _load_toml_file(data)
    except _LimitError as error:
        raise UsageError(f"{path} {error}") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (UnicodeDecodeError, yaml.reader.ReaderError):
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, yaml.YAMLError) as error:
        kind = "YAML" if suffix in YAML_SUFFIXES else "TOML"
        raise UsageError(f"{path} is not valid {kind}: {_reason(error)}") from None
    if not isinstance(table, dict) or not table:
        raise UsageError(f"{path} holds no keys; write one key and its value on each line")
    return table


def _load_toml_file(data: bytes) -> dict[str, Any]:
    """A file with any line ends. Where it fails for a common slip, the error says which."""
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    try:
        return _load_toml(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"\(at line (\d+), column (\d+)\)$", str(error))
        if place and (slip := _slip(text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :])):
            raise ValueError(f"{slip} {place[0]}") from None
        raise


def _slip(rest: str) -> str | None:
    """What is wrong with the rest of a line, from where the parser stopped."""
    if word := re.match(r"(?i)(true|false)\b", rest):
        return None if word[0].islower() else f"write {word[0].lower()} for {word[0]}"
    if not rest[:1].isascii():
        name = unicodedata.name(rest[0], "character").lower()
        fix = "a plain space" if rest[0].isspace() else "plain ASCII, or put text in plain quotes"
        return f"there is a {name} (U+{ord(rest[0]):04X}); retype it as {fix}"
    return None


def _load_toml(text: str) -> dict[str, Any]:
    with contextlib.suppress(RecursionError):
        if not _LONG_DOTTED_KEY.search(text) and not nested_too_deeply(
            table := tomllib.loads(text)
        ):
            return table
    raise _LimitError(_TOO_DEEP)


def _load_yaml(text: str | bytes) -> Any:
    """Measure the document from the parser's events, which expand no alias, and then load it."""
    size = 0
    anchored_sizes: dict[str | None, int] = {}
    open_nodes: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size_before = open_nodes.pop()
            anchored_sizes[anchor] = size - size_before
        elif isinstance(event, yaml.ScalarEvent):
            anchored_sizes[event.anchor] = len(event.value) + 1
            size += len(event.value) + 1
        elif isinstance(event, yaml.AliasEvent):
            size += anchored_sizes.get(event.anchor, 1)
        if len(open_nodes) > MAX_NESTING:
            raise _LimitError(_TOO_DEEP)
        if size > MAX_CONFIG_BYTES:
            raise _LimitError("is over the limit of 1 MB with its aliases written out; use fewer")
    with contextlib.suppress(RecursionError):
        if not nested_too_deeply(document := yaml.load(text, _Loader)):
            return document
    raise _LimitError(_TOO_DEEP)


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
    if not text.startswith(("[", "{", '"', "'")):
        return unquoted(text)
    try:
        with contextlib.suppress(ValueError):
            return _load_toml(f"value = {text}")["value"]
        # A shell has often eaten the quotes that TOML wants around text.
        return _load_yaml(re.sub(r"(?<=\w)\s*=\s*", ": ", text))
    except _LimitError as error:
        raise UsageError(f"the value {text[:20]}... {error}") from None
    except (ValueError, yaml.YAMLError):
        return text
