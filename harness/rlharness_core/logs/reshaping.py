"""Results in other shapes, turned into a table with one row for each seed and step."""

import re
from collections.abc import Sequence
from pathlib import Path

from rlharness_core.logs.log import ReadOptions, unpacked
from rlharness_core.logs.numbers import is_number
from rlharness_core.logs.tables import SEED_HEADER, Table
from rlharness_core.records import metric_names as names
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import EPISODE_RETURN

_METRIC_WORDS = re.compile(r"return|reward|score|success|loss|error|accuracy|length", re.I)
_SHARED = (
    names.ENV_STEPS,
    names.OTHER_COUNTERS,
    names.DOMAINS,
    names.ENVS,
    names.TASKS,
    names.VARIANTS,
)


def with_seeds_as_rows(table: Table, reading: ReadOptions) -> Table:
    """Stack columns such as `seed0`, `return_seed1` or `2`. Any other table stays as it is."""
    seeds = _seed_columns(table.header)
    if len(seeds) < 2:
        return table
    wanted = [*_SHARED, [reading.step_column]] if reading.step_column else _SHARED
    shared = list(dict.fromkeys(filter(None, (names.find(role, table.header) for role in wanted))))
    are_metrics = any(_METRIC_WORDS.search(rest) for _, rest in seeds.values())
    message = f"{len(seeds)} columns are read as one seed each"
    reading.note(table.path, message if are_metrics else f"{message}, and their values as returns")
    rows: list[Sequence[str]] = []
    for index, (seed, rest) in seeds.items():
        if not any(map(str.strip, table.columns[index])):
            raise UsageError(
                f"{table.path}: the column {table.header[index]!r} is empty; run that seed again,"
                " or remove the column"
            )
        run, metric = ("", rest) if are_metrics else (rest, "")
        own = [table.columns[table.header.index(name)] for name in shared] + [table.columns[index]]
        rows += [(seed, run, metric or EPISODE_RETURN, *cells) for cells in zip(*own, strict=True)]
    header = ["seed", "run", "metric", *shared, "value"]
    columns = list(zip(*rows, strict=True))
    if len(set(columns[2])) == 1:
        header[-1] = columns.pop(2)[0]
        del header[2]
    return Table(table.path, header, columns, table.lines * len(seeds), delimiter=table.delimiter)


def _seed_columns(header: Sequence[str]) -> dict[int, tuple[str, str]]:
    """For each column that names a seed: the seed, and the rest of the name."""
    if names.find(names.SEEDS, header):
        return {}
    has_return = any(map(names.is_return, header))
    found = {}
    for index, name in enumerate(header):
        if match := SEED_HEADER.search(name):
            found[index] = match[1], (name[: match.start()] + name[match.end() :]).strip(" _-/.()")
        elif not has_return and (match := re.fullmatch(r"(.*?)[\W_]*(\d{1,18})", name)):
            if names.is_return(match[1]):
                found[index] = match[2], match[1]
            elif match[1].lower() in ("", "s"):
                found[index] = match[2], ""
    return found


def headless_table(path: Path, text: str) -> Table | None:
    """A file of bare numbers, if its name or place says what they are.

    TorchRL's CSV logger writes `scalars/METRIC.csv` with rows of a step and a value. A list of
    numbers with `final` in its file's name holds one final score for each seed.
    """
    folders = path.parent.parts[-3:]
    if "scalars" not in folders and "final" not in path.stem.lower():
        return None
    numbered = [(n, line.split(",")) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    lines, rows = [n for n, _ in numbered], [cells for _, cells in numbered]
    widths = {len(cells) for cells in rows}
    if not all(map(is_number, rows[0])):
        return None
    if widths == {2} and "scalars" in folders:
        metric = "/".join((*folders[folders.index("scalars") + 1 :], unpacked(path).stem))
        steps, values = zip(*rows, strict=True)
        return Table(
            path, ["step", "metric", "value"], [steps, [metric] * len(rows), values], lines
        )
    if widths == {1} and "final" in path.stem.lower():
        runs = [f"run{index}" for index in range(len(rows))]
        return Table(path, ["run", "final_return"], [runs, [cells[0] for cells in rows]], lines)
    return None
