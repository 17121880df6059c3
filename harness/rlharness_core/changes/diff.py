"""The one diff: of statements, of the words in them, and of the lines of other files."""

import difflib
from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

_MOST_PAIRS = 40_000
"""difflib takes cubic time among repeated items, and under a second for so many pairs of them."""

Span = tuple[int, int, int, int]
"""The start and the end of some items of the old sequence, and then of the new one."""


def differing_spans(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Span]:
    """What is not common to both, in order. Long sequences are split as in a patience diff."""
    found, open_spans = list[Span](), [(0, len(old), 0, len(new))]
    while open_spans:
        i, j, k, m = open_spans.pop()
        if (j - i) * (m - k) <= _MOST_PAIRS:
            opcodes = difflib.SequenceMatcher(None, old[i:j], new[k:m], False).get_opcodes()
            found += [(i + a, i + b, k + c, k + d) for t, a, b, c, d in opcodes if t != "equal"]
            continue
        anchors = _anchors(old[i:j], new[k:m]) or _equal_in_place(old[i:j], new[k:m])
        if not anchors:
            found.append((i, j, k, m))
            continue
        starts, ends = [(-1, -1), *anchors], [*anchors, (j - i, m - k)]
        for (a, c), (b, d) in zip(starts, ends, strict=True):
            if a + 1 < b or c + 1 < d:
                open_spans.append((i + a + 1, i + b, k + c + 1, k + d))
    return sorted(found)


def common_places(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """The position in each sequence of every item that they have in common."""
    old_at = new_at = 0
    for i, j, k, m in (*differing_spans(old, new), (len(old), 0, len(new), 0)):
        yield from zip(range(old_at, i), range(new_at, k), strict=True)
        old_at, new_at = j, m


def _anchors(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[int, int]]:
    """The longest chain of items that each side has once, and in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    places = {item: at for at, item in enumerate(new) if in_old[item] == in_new[item] == 1}
    tails: list[tuple[int, int]] = []
    before: dict[tuple[int, int], tuple[int, int] | None] = {}
    for pair in ((at, places[item]) for at, item in enumerate(old) if item in places):
        length = bisect_left(tails, pair[1], key=lambda tail: tail[1])
        before[pair] = tails[length - 1] if length else None
        tails[length : length + 1] = [pair]
    chain = tails[-1:]
    while chain and (earlier := before[chain[-1]]):
        chain.append(earlier)
    return chain[::-1]


def _equal_in_place(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[int, int]]:
    """Among repeated items: those at one place if the lengths agree, or else the common ends."""
    if len(old) == len(new):
        return [(at, at) for at in range(len(old)) if old[at] == new[at]]
    start, end, shorter = 0, 0, min(len(old), len(new))
    while start < shorter and old[start] == new[start]:
        start += 1
    while start + end < shorter and old[-1 - end] == new[-1 - end]:
        end += 1
    from_the_end = ((len(old) - back, len(new) - back) for back in range(end, 0, -1))
    return [*((at, at) for at in range(start)), *from_the_end]
