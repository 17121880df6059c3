"""What each group's policy wrote before and after training."""

from collections.abc import Iterator, Sequence

from rlharness_core.records.histories import RunGroup
from rlharness_core.records.text import printable
from rlharness_core.records.text_samples import TextSamples
from rlharness_reports.page import Block, Cell, Heading, Table, Text

MOST_ROWS, MOST_CHARACTERS = 16, 600


def samples_section(groups: Sequence[RunGroup]) -> Iterator[Block]:
    """A group is shown by its first run that has samples from the end, or else any at all."""
    shown = [
        (group.name, max(runs, key=lambda run: len(run.samples)))
        for group in groups
        if (runs := [run for run in group.runs if run.samples])
    ]
    if shown:
        yield Heading("Samples")
    for name, run in shown:
        which = f"{name}, seed {run.seed}" if len(groups) > 1 else f"Seed {run.seed}"
        for samples in run.samples:
            when = f"after {samples.env_steps:,} env steps" if samples.env_steps else "at the start"
            yield Heading(f"{which}, {when}", 3)
            yield _table(samples)
            if len(samples.rows) > MOST_ROWS:
                yield Text(f"The run's samples.json has all {len(samples.rows):,}.", quiet=True)


def _table(samples: TextSamples) -> Table:
    rows = samples.rows[:MOST_ROWS]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    return Table(columns, [[_cell(row.get(name)) for name in columns] for row in rows], cards=True)


def _cell(value: str | float | None) -> Cell:
    if not isinstance(value, str):
        return value
    text = printable(value.replace("\n", "↵"))
    return text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}…"
