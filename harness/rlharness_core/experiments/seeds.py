"""Lists of seeds as users write them: `7`, `0-7`, `1,4,9`."""

import numbers
import re
from collections import Counter
from collections.abc import Iterable

from rlharness_core.records.errors import UsageError

MAX_SEED = 2**32 - 1
MAX_SEEDS = 100_000


def parse_seeds(seeds: str | int | Iterable[int]) -> tuple[int, ...]:
    """The seeds in the order given. A lone number is that seed, never a count."""
    listed = isinstance(seeds, Iterable) and not isinstance(seeds, str | dict)
    items = list(seeds) if listed else [seeds]  # type: ignore[arg-type]
    if not items or not all(isinstance(item, str | numbers.Integral) for item in items):
        raise UsageError(f"seeds must be written as 7, 0-7 or 1,4,9, not {seeds!r}")
    parsed: list[int] = []
    for part in ",".join(map(str, items)).split(","):
        match = re.fullmatch(r"\s*([0-9]+)\s*(?:-\s*([0-9]+)\s*)?", part)
        if not match:
            raise UsageError(f"seeds must be written as 7, 0-7 or 1,4,9, not {seeds!r}")
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise UsageError(f"the seeds {part.strip()} run backwards; write {last}-{first}")
        if last > MAX_SEED:
            raise UsageError(f"seed {last} is too large; the largest is {MAX_SEED}")
        if len(parsed) + last - first >= MAX_SEEDS:
            raise UsageError(f"{seeds!r} is more than {MAX_SEEDS:,} seeds; list fewer")
        parsed += range(first, last + 1)
    seed, count = Counter(parsed).most_common(1)[0]
    if count > 1:
        raise UsageError(f"seed {seed} is listed more than once; list each seed once")
    return tuple(parsed)


def format_seeds(seeds: Iterable[int]) -> str:
    """The shortest text that `parse_seeds` reads as these seeds, in their order."""
    spans: list[list[int]] = []
    for seed in seeds:
        if spans and seed == spans[-1][1] + 1:
            spans[-1][1] = seed
        else:
            spans.append([seed, seed])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)
