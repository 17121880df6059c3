"""The differences that the user has declared intended."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

from rlharness_core.checking.model.ledger import Row
from rlharness_core.experiments.values import suggestion
from rlharness_core.probe.wire.signals import KINDS
from rlharness_core.records.errors import UsageError

NARROWED_KINDS = ("metrics", "saved")
UNEXERCISED = "unexercised"
"""Accepts a change of which nothing ran. It excuses no row."""


class Rule(NamedTuple):
    """`KIND`, `KIND:PATH`, `KIND:PATH#ENTRY` or `metrics:NAME`, with globs."""

    kind: str
    path: str = ""
    entry: str | None = None

    def __str__(self) -> str:
        entry = "" if self.entry is None else f"#{self.entry}"
        return f"{self.kind}{self.path and ':'}{self.path}{entry}"

    def covers(self, row: Row) -> bool:
        if row.kind != self.kind or not self.path:
            return row.kind == self.kind
        in_source = any(_matches(path, self.path) for path in spellings(row.source))
        if self.entry is not None:
            return in_source and _matches(row.name, self.entry)
        # A column is known only by its place in a file, so its name alone says nothing.
        return in_source or (row.form in ("series", "prose") and _matches(row.name, self.path))


def spellings(source: str) -> tuple[str, ...]:
    """The ways to name a file, shortest first."""
    return source.rpartition("/")[2], source.removeprefix("{out}/"), source


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name.lower(), pattern.lower())


@dataclass(frozen=True)
class Allowed:
    rules: tuple[Rule, ...] = ()

    @classmethod
    def parse(cls, words: Sequence[str]) -> Self:
        rules = []
        for word in (word for word in words if word != UNEXERCISED):
            kind, colon, rest = word.partition(":")
            path, sharp, entry = rest.partition("#")
            if kind == "training":
                raise UsageError(
                    "--allow cannot excuse training; test its effect with `--require no-worse`"
                )
            if kind not in KINDS:
                known = (*KINDS[1:], UNEXERCISED)
                raise UsageError(f"--allow has no kind {kind!r}; {suggestion(kind, known)}")
            if colon and (kind not in NARROWED_KINDS or not path or (sharp and not entry)):
                raise UsageError(
                    f"--allow {word}: write metrics:NAME, saved:PATH or saved:PATH#ENTRY"
                )
            rules.append(Rule(kind, path, entry if sharp else None))
        return cls(tuple(rules))

    def covers(self, row: Row) -> bool:
        return any(rule.covers(row) for rule in self.rules)
