"""The differences that the user has declared intended."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

from rlharness_core.experiments.values import suggestion
from rlharness_core.probe.wire.signals import KINDS, Kind
from rlharness_core.records.errors import UsageError

_NARROWED_BY_NAME = ("metrics", "saved")


@dataclass(frozen=True)
class Allowed:
    rules: tuple[tuple[str, str], ...] = ()
    """Each is a kind and a glob."""

    @classmethod
    def parse(cls, words: Sequence[str]) -> Self:
        rules = []
        for word in words:
            kind, colon, pattern = word.partition(":")
            if kind == "training":
                raise UsageError(
                    "--allow cannot excuse training; test its effect with `--require no-worse`"
                )
            if kind not in KINDS:
                raise UsageError(f"--allow has no kind {kind!r}; {suggestion(kind, KINDS[1:])}")
            if colon and (kind not in _NARROWED_BY_NAME or not pattern):
                raise UsageError(f"--allow {word}: only metrics:NAME and saved:PATH take a name")
            rules.append((kind, pattern or "*"))
        return cls(tuple(rules))

    def covers(self, kind: Kind, *names: str) -> bool:
        """Whether a difference of this kind is allowed, under any of the names that it goes by."""
        return any(
            kind == allowed and (name == glob or fnmatchcase(name.lower(), glob.lower()))
            for allowed, glob in self.rules
            for name in names or ("",)
        )
