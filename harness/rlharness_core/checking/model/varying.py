"""Describe what two runs of one program call a thing, such as a folder named by the time."""

import glob
import re

_WORDS = re.compile(r"([\s/]+)")
_PIECES = re.compile(r"([^A-Za-z0-9]+)")


def varying_glob(one: str, other: str) -> str:
    """A glob for the texts that differ from these only in words in which these differ."""
    words = _WORDS.split(one), _WORDS.split(other)
    if len(words[0]) != len(words[1]):
        return _varying_word(one, other)
    return "".join(_varying_word(a, b) for a, b in zip(*words, strict=True))


def _varying_word(one: str, other: str) -> str:
    """The ends that both have stay, up to a digit: a part of a time can be the same by chance."""
    if one == other:
        return glob.escape(one)
    pieces = _PIECES.split(one), _PIECES.split(other)
    start = _common(*pieces)
    end = _common(*(side[len(start) :][::-1] for side in pieces))
    return f"{glob.escape(''.join(start))}*{glob.escape(''.join(end[::-1]))}"


def _common(one: list[str], other: list[str]) -> list[str]:
    pairs = enumerate(zip(one, other, strict=False))
    ends = (at for at, (a, b) in pairs if a != b or any(map(str.isdigit, a)))
    return one[: next(ends, min(len(one), len(other)))]
