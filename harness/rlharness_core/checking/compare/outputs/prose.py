"""The numbers in a text, each a series that is known by the words of its line."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal

_NUMBER = r"[-+]?(?>(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d*)?|\.\d+)(?>(?:[eE][-+]?\d{1,3})?)"
# A unit may follow a number. Digits among letters are part of a word, such as an id.
_TOKEN = re.compile(
    rf"(?<![\w.])(?P<number>{_NUMBER}(?![^\W\d]*\d)|[-+]?(?i:nan|inf)\b)|(?P<word>\w[\w/]*)"
)
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_LABEL_WORDS = 3
_POINTS_THAT_SHOW_A_FORMAT = _DIGITS_THAT_SHOW_A_FORMAT = 3

Key = tuple[str, int]
"""The words of a line with a gap for each number, and a number's place among them."""


@dataclass
class Numbers:
    """Those that stand at one place in the lines of one wording."""

    name: str
    label: tuple[str, ...]
    """The words before it, or else those after it."""
    values: list[Decimal] = field(default_factory=list)


def _tokens(line: str) -> list[tuple[str, str]]:
    return _TOKEN.findall(_COLOUR.sub("", line))


def wording(lines: Iterable[str]) -> list[str]:
    """The lines that have no number."""
    kept = (line.strip() for line in lines if not any(number for number, _ in _tokens(line)))
    return [line for line in kept if line]


def numbers_in(lines: Iterable[str]) -> dict[Key, Numbers]:
    found: dict[str, dict[int, Numbers]] = {}
    namesakes = Counter[str]()
    for tokens in map(_tokens, lines):
        words = tuple(word for _, word in tokens)
        if (line := " ".join(words)) not in found:
            found[line] = {}
            for at, label in _labels(words):
                namesakes[name := " ".join(label) or "number"] += 1
                count = f" ({namesakes[name]})" if namesakes[name] > 1 else ""
                found[line][at] = Numbers(name + count, label)
        for at, numbers in found[line].items():
            numbers.values.append(Decimal(tokens[at][0].replace(",", "")))
    return {(line, at): each for line, places in found.items() for at, each in places.items()}


def _labels(words: tuple[str, ...]) -> Iterator[tuple[int, tuple[str, ...]]]:
    label, run = tuple(filter(None, words))[:_LABEL_WORDS], list[str]()
    for at, word in enumerate(words):
        if word:
            run.append(word)
        else:
            label, run = tuple(run[-_LABEL_WORDS:]) or label, []
            yield at, label


def pair_numbers(
    base: dict[Key, Numbers], head: dict[Key, Numbers]
) -> Iterator[tuple[Numbers, Numbers | None]]:
    """By their lines. Those of a reworded line by their values, or else by a word of the label."""
    pairs = {key: head[key] for key in base if key in head}
    free = {key: numbers for key, numbers in head.items() if key not in base}
    for marks_of in (_values_as_mark, _words_as_marks):
        holders = defaultdict[object, dict[Key, None]](dict)
        for key, numbers in free.items():
            for mark in marks_of(numbers):
                holders[mark][key] = None
        for key in [key for key in base if key not in pairs]:
            candidates = (other for mark in marks_of(base[key]) for other in holders[mark])
            if (partner := next(candidates, None)) is not None:
                pairs[key] = free.pop(partner)
                for mark in marks_of(pairs[key]):
                    holders[mark].pop(partner, None)
    return ((numbers, pairs.get(key)) for key, numbers in base.items())


def _values_as_mark(numbers: Numbers) -> list[object]:
    return [tuple(str(value.normalize()) for value in numbers.values)]


def _words_as_marks(numbers: Numbers) -> list[object]:
    """The whole label, and then each word, nearest first."""
    words = re.findall(r"[^\W_]+", " ".join(numbers.label).lower())
    return [(len(numbers.values), mark) for mark in (" ".join(words), *words[::-1]) if mark]


def only_precision_differs(base: list[Decimal], head: list[Decimal]) -> bool:
    """Whether one side always prints more digits of what the other prints.

    One short number does not show that: 0.5 may have become 0.53.
    """
    if len(base) != len(head) or not all(value.is_finite() for value in (*base, *head)):
        return False
    for coarse, fine in ((base, head), (head, base)):
        exponents = [int(value.as_tuple().exponent) for value in coarse]
        is_rounded = all(
            int(own.as_tuple().exponent) < exponent
            and 2 * abs(own - value) <= Decimal(10) ** exponent
            for value, own, exponent in zip(coarse, fine, exponents, strict=True)
        )
        digits = min(len(value.as_tuple().digits) for value in coarse)
        if is_rounded and (
            len(coarse) >= _POINTS_THAT_SHOW_A_FORMAT or digits >= _DIGITS_THAT_SHOW_A_FORMAT
        ):
            return max(exponents) < 0
    return False
