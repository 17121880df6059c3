"""Find credentials in commands, settings, variables and files, and mask them in what is kept."""

import dataclasses
import getpass
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any, TypeVar

from rlharness_core.records.errors import UsageError

T = TypeVar("T")
Secrets = Mapping[str, str]
"""Each value under a name such as `HF_TOKEN`. Where it is masked, `<secret:HF_TOKEN>` stands."""

_SERVICES = (
    "API|ACCESS|AUTH|BEARER|CLIENT|LICENSE|PRIVATE|REFRESH|SECRET|SESSION"
    "|COMET|GH|GITHUB|GITLAB|HF|HUB|HUGGINGFACE|MLFLOW|NEPTUNE|OPENAI|SLACK|TRACKING|WANDB"
)
_SURE_NAME = re.compile(
    rf"(.*_)?(PASSWORD|PASSWD|PASSPHRASE|SECRET|({_SERVICES})_?(KEY|TOKEN))|TOKEN|AUTH"
)
_DOUBTFUL_NAME = re.compile(r"(.*_)?(KEY|TOKEN)")
"""An `obs_key` or an `eos_token` is a setting, so under such a name a secret must look random."""
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-]{20,}")
_NO_SECRET = re.compile(
    r"(?i)true|false|none|null|-.*|.*(\{[\w.]+\}|\$[{(A-Z]|<secret:).*|\[.*|<.*>"
)
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?=(?P<name>-{0,2}[\w.-]{1,64})["']?(?P<sign>[ \t]*[=:][ \t]*|[ \t]+)"""
    r"""(?:"(?P<double>[^"\n]{1,4096})"|'(?P<single>[^'\n]{1,4096})'"""
    r"""|(?P<bare>[^\s"'&;,()\[\]{}]{1,4096})(?![^\s"'&;,)}])))"""
)
_URL_CREDENTIALS = re.compile(
    r"(?<=://)(?P<user>[^\s/@:]*)(?::(?!\d+/)(?P<password>[^\s\"']{1,4096}))?@(?=[\w\[.-])"
)
_KNOWN_FORM = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|(?:github_pat_|glpat-|sk-)[\w-]{20,})"
    r"|(?<=Bearer )[\w.+/=-]{8,}"
)
_LONG = 8
"""A shorter value may be part of another word, and is a secret only if the user typed it as one."""


def find_secrets(*given: Any, texts: Iterable[str] = ()) -> dict[str, str]:
    """The secrets in these commands and settings, in the texts, and in the environment."""
    around = [*_in_value(dict(os.environ)), *(pair for text in texts for pair in _in_text(text))]
    around = [(name, value) for name, value in around if len(value) >= _LONG and value[0] != "/"]
    secrets: dict[str, str] = {}
    for name, value in [*_in_value(given), *around]:
        if value not in secrets.values() and not _NO_SECRET.fullmatch(value):
            secrets[f"{name}_{len(secrets)}" if name in secrets else name] = value
    return secrets


def _in_value(value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _named(str(key), item)
            yield from _in_value(item)
    elif isinstance(value, list | tuple):
        for flag, item in pairwise(value):
            yield from _named(flag, item) if isinstance(flag, str) and flag[:1] == "-" else ()
        for item in value:
            yield from _in_value(item)
    elif isinstance(value, str):
        name, _, rest = value.partition("=")
        yield from _named(name, rest) if re.fullmatch(r"[\w.+-]+", name) else ()
        yield from _in_text(value)


def _in_text(text: str) -> Iterator[tuple[str, str]]:
    for found in _URL_CREDENTIALS.finditer(text):
        if found["password"] or _RANDOM.fullmatch(found["user"]):
            yield "URL_PASSWORD", found["password"] or found["user"]
    for found in _ASSIGNMENT.finditer(text):
        if found["sign"].strip() or found["name"][0] == "-":
            yield from _named(found["name"], found["double"] or found["single"] or found["bare"])
    yield from (("TOKEN", token) for token in _KNOWN_FORM.findall(text))


def _named(key: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, str) and value:
        name = re.sub(r"[^A-Za-z0-9]+|(?<=[a-z])(?=[A-Z])", "_", key).strip("_").upper()
        is_secret_name = "=" not in key and _SURE_NAME.fullmatch(name)
        if is_secret_name or (_DOUBTFUL_NAME.fullmatch(name) and _RANDOM.fullmatch(value)):
            yield name, value


def masked(value: T, secrets: Secrets) -> T:
    """The value with a mark in place of each secret, in any text at any depth of it."""
    # A shell command has a quote in another form.
    forms = {f: name for name, s in secrets.items() for f in (s, s.replace("'", "'\"'\"'"))}
    patterns = (
        re.escape(form) if len(form) >= _LONG else rf"(?<![^\W_]){re.escape(form)}(?![^\W_])"
        for form in sorted(forms, key=len, reverse=True)
    )
    pattern = re.compile("|".join([r"<secret:\w+>", *patterns]))

    def mark(found: re.Match[str]) -> str:
        return _mark(forms[found[0]]) if found[0] in forms else found[0]

    return _in_every_text(value, lambda text: pattern.sub(mark, text)) if secrets else value


def marks_in(value: Any, secrets: Secrets) -> tuple[str, ...]:
    """The names of the secrets that `masked` hides in this value."""
    return tuple(name for name in secrets if masked(value, {name: secrets[name]}) is not value)


def revealed(value: T, secrets: Secrets) -> T:
    """The inverse of `masked`."""
    for name, secret in secrets.items():
        value = _in_every_text(value, lambda text: text.replace(_mark(name), secret))  # noqa: B023
    return value


def ask_for(name: str) -> str:
    """A secret that was not stored: from the variable of its name, or else from the terminal."""
    if name in os.environ:
        return os.environ[name]
    if not sys.stdin.isatty():
        raise UsageError(
            f"the run needs {_mark(name)}, which is not stored; set the variable {name}"
        )
    return getpass.getpass(f"The run needs {name}, which is not stored. Type it: ")


def without_credentials(url: str) -> str:
    """A URL, or text with URLs in it, without their users and passwords. An SSH user stays."""
    return _URL_CREDENTIALS.sub(
        lambda found: "" if found["password"] or "ssh://" not in url else found[0], url
    )


def _mark(name: str) -> str:
    return f"<secret:{name}>"


def _in_every_text(value: Any, change: Callable[[str], str]) -> Any:
    """Whatever does not change stays the same object."""
    if isinstance(value, str):
        return value if (changed := change(value)) == value else changed
    if isinstance(value, bytes):
        text = value.decode(errors="surrogateescape")
        return (
            value if (changed := change(text)) == text else changed.encode(errors="surrogateescape")
        )
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, Mapping | list | tuple):
        parts = dict(value.items() if isinstance(value, Mapping) else enumerate(value))  # type: ignore[arg-type]
    else:
        return value
    new = {key: _in_every_text(part, change) for key, part in parts.items()}
    if all(new[key] is part for key, part in parts.items()):
        return value
    if isinstance(value, list | tuple):
        return getattr(type(value), "_make", type(value))(new.values())
    return new if isinstance(value, Mapping) else dataclasses.replace(value, **new)
