"""A row for each thing that the base logged, printed or saved."""

import filecmp
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal

from rlharness_core.checking.compare.outputs import prose
from rlharness_core.checking.compare.outputs.content import COLUMN, Content, Point
from rlharness_core.checking.compare.outputs.entries import Entry, GeneratorState
from rlharness_core.checking.compare.outputs.files import Written, pair_files
from rlharness_core.checking.compare.outputs.formats import may_be_log
from rlharness_core.checking.compare.outputs.measuring import (
    VALUES,
    entry_gap,
    is_subsequence,
    series_gap,
)
from rlharness_core.checking.model.ledger import (
    FILE_NAME,
    PRINTED,
    Form,
    Gap,
    Ledger,
    Need,
    Row,
    Status,
)
from rlharness_core.checking.model.result import CheckWarning, Divergence
from rlharness_core.checking.model.varying import varying_glob
from rlharness_core.probe.wire.signals import Kind
from rlharness_core.records.text import count, listed

WORDING = "the text"
"""The name of the row for a file's lines without a number."""
_LARGEST_EQUAL_LOG_BYTES = 1 << 20
"""A larger file that is the same byte for byte is not read, and gets one row."""
_PRINTED_PRECISION = 1e-2
_NOTES = {
    "metric_added": "metrics added: {}",
    "saved_added": "only the head saves {}",
    "unread_outputs": "numbers in lines that the head words otherwise or leaves out ({})",
}


@dataclass(frozen=True)
class Measure:
    """How two runs' outputs are held against each other."""

    tolerance: float = 0.0
    after_rounding: bool = False
    """Whether their training differs by rounding."""
    is_symmetric: bool = False
    """Whether both are runs of one program, so that an addition is a difference too."""
    seed: int | None = None


def compare_outputs(base: Written, head: Written, measure: Measure) -> Ledger:
    return _Comparer(base, head, measure).ledger()


@dataclass
class _Comparer:
    base: Written
    head: Written
    measure: Measure
    rows: list[Row] = field(default_factory=list)
    noted: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    differing: list[tuple[Row, list[tuple[Entry, Entry]]]] = field(default_factory=list)
    """Each metric that differs, with the base's value and the head's at each point."""

    def ledger(self) -> Ledger:
        base, head = self.base, self.head
        loggers = base.logged(), head.logged()
        for source in {**loggers[0], **loggers[1]}:
            self._series(source, loggers[0][source], loggers[1][source])
        before, after = ([n for lines in side.printed for n in lines] for side in (base, head))
        self._numbers(PRINTED, before, after, in_any_order=len(base.printed) > 1)
        pairs = pair_files(list(base.files), list(head.files))
        for name in base.files:
            self._file(name, pairs.get(name))
        for name in sorted(head.files.keys() - pairs.values()):
            is_log = not head.is_link(path := head.files[name]) and may_be_log(path)
            metrics = list(head.read(path).series) if is_log else []
            self.noted["metric_added" if metrics else "saved_added"] += metrics or [name]
        notes = (
            CheckWarning(code, _NOTES[code].format(listed(sorted(set(names)))))
            for code, names in self.noted.items()
            if names
        )
        return Ledger(tuple(map(self._as_copy, self.rows)), tuple(notes))

    @property
    def _was_cut(self) -> bool:
        return self.base.trace.cut_short and self.head.trace.cut_short

    def _file(self, name: str, partner: str | None) -> None:
        first, old_path = len(self.rows), self.base.files[name]
        old = Content()
        if partner is None:
            old = self.base.read(old_path)
        else:
            new_path = self.head.files[partner]
            has_links = self.base.is_link(old_path) or self.head.is_link(new_path)
            is_same = not has_links and filecmp.cmp(old_path, new_path, shallow=False)
            is_large = is_same and old_path.stat().st_size > _LARGEST_EQUAL_LOG_BYTES
            if is_large or (is_same and not may_be_log(old_path)):
                self._add("saved", name, "", "file", None)
            else:
                old = self.base.read(old_path)
                self._content(name, old, old if is_same else self.head.read(new_path))
        kind: Kind = "metrics" if old.series and not old.entries else "saved"
        if partner is None:
            absent = Gap(math.inf, "is written only by the base")
            self._add(kind, name, FILE_NAME, "name", absent, size=0, lacks=self._was_cut)
            return
        renamed = Gap(math.inf, f"is called {partner} in the head", texts=(name, partner))
        self._add(kind, name, FILE_NAME, "name", renamed if partner != name else None)
        if partner != name and self.measure.is_symmetric:
            pattern = varying_glob(name, partner)
            self.rows[first:] = [replace(row, pattern=pattern) for row in self.rows[first:]]

    def _content(self, file: str, old: Content, new: Content) -> None:
        self._entries(file, old, new)
        self._series(file, old, new)
        before, after = list(map(self.base.plain, old.prose)), list(map(self.head.plain, new.prose))
        self._numbers(file, before, after)
        # What is printed too is a message, whose wording may change. Other text may be data.
        messages = {line.strip() for lines in self.base.printed for line in lines} if before else ()
        if lines := [line for line in prose.wording(before) if line not in messages]:
            own = prose.wording(after)
            gap = Gap(math.inf, "differs", places=VALUES)
            lines = lines[: len(own)] if self._was_cut else lines
            has_more = (
                self.measure.is_symmetric and not self._was_cut and own != prose.wording(before)
            )
            is_kept = is_subsequence(lines, own) and not has_more
            self._add("saved", file, WORDING, "entry", None if is_kept else gap)

    def _plain(self, old: Entry, new: Entry) -> tuple[Entry, Entry]:
        if type(old) is str and type(new) is str and old != new:
            return self.base.plain(old), self.head.plain(new)
        return old, new

    def _entries(self, file: str, base: Content, head: Content) -> None:
        theirs = {self.head.plain(name): entry for name, entry in head.entries.items()}
        holders = {name.rpartition("/")[0] for name in theirs}
        for raw_name, old in base.entries.items():
            if (name := self.base.plain(raw_name)) in theirs:
                try:
                    gap = entry_gap(*self._plain(old, theirs.pop(name)), self.measure.tolerance)
                except Exception:  # Arrays are read only now, and their file may be damaged.
                    gap = Gap(math.inf, "cannot be read")
            else:
                was_filled = old is None and name in holders  # That is an addition.
                gap = None if was_filled else Gap(math.inf, "is saved only by the base")
            form: Form = "generator" if isinstance(old, GeneratorState) else "entry"
            self._add("saved", file, name, form, gap)
        self.noted["saved_added"] += [f"{name} in {file}" for name in list(theirs)[:1]]

    def _series(self, source: str, base: Content, head: Content) -> None:
        measure = self.measure
        self.noted["metric_added"] += head.series.keys() - base.series.keys()
        for name, points in base.series.items():
            old, new = (
                [(step, side.plain(v) if type(v) is str else v) for step, v in own]
                for side, own in ((self.base, points), (self.head, head.series.get(name, [])))
            )
            if self._was_cut:  # Its last points may have been in a buffer.
                old, new = old[: len(new)], new[: len(old) if measure.is_symmetric else None]
            gap = series_gap(old, new, measure.tolerance, after_rounding=measure.after_rounding)
            if measure.is_symmetric and len(new) > len(old):
                gap = Gap(math.inf, f"has {count(len(new), 'point')} for {len(old):,}")
            form: Form = "column" if name.rpartition("/")[2].startswith(COLUMN) else "series"
            is_over = gap and gap.error > measure.tolerance
            lacks = 0 if is_over or measure.is_symmetric else len(points) - len(old)
            if lacks:
                step = points[len(old)][0]
                gap = Gap(math.inf, f"is logged at step {step:,} only in the base", step)
            row = self._add("metrics", source, name, form, gap, len(old), lacks)
            if row.status is Status.DIFFERENT and form == "series":
                self.differing.append(
                    (row, [(a, b) for (_, a), (_, b) in zip(old, new, strict=False)])
                )

    def _numbers(
        self, source: str, base: Sequence[str], head: Sequence[str], *, in_any_order: bool = False
    ) -> None:
        before = prose.numbers_in(base)
        after = before if base == head else prose.numbers_in(head)
        for old, new in prose.pair_numbers(before, after):
            if new is None and (self._was_cut or not self.measure.is_symmetric):
                self.noted["unread_outputs"].append(f"{old.name} in {source}")
                continue
            sides = old.values, new.values if new else []
            if in_any_order:
                sides = sorted(sides[0], key=_order), sorted(sides[1], key=_order)
            self._add(
                "metrics", source, old.name, "prose", self._numbers_gap(*sides), len(sides[0])
            )

    def _numbers_gap(self, base: list[Decimal], head: list[Decimal]) -> Gap | None:
        """Either side may print more often than the other."""
        measure = self.measure
        if not measure.is_symmetric and prose.only_precision_differs(base, head):
            return None
        kind = int if all(value.as_tuple().exponent == 0 for value in (*base, *head)) else float
        old, new = ([kind(value) for value in side] for side in (base, head))
        if len(old) != len(new):
            short, long = sorted((old, new), key=len)
            may_differ = self._was_cut or not measure.is_symmetric
            if may_differ and is_subsequence(
                short, long, _PRINTED_PRECISION * measure.after_rounding
            ):
                return None
            text = f"has other values, and comes {count(len(new), 'time')} for {len(old):,}"
            return Gap(math.inf, text, places=VALUES)
        before, after = (list[Point](enumerate(side, 1)) for side in (old, new))
        gap = series_gap(before, after, measure.tolerance, after_rounding=measure.after_rounding)
        return gap and replace(gap, text=gap.text.replace(", at step", ", in its line"), step=None)

    def _add(
        self,
        kind: Kind,
        source: str,
        name: str,
        form: Form,
        gap: Gap | None,
        size: int = 1,
        lacks: int = 0,
    ) -> Row:
        row = Row(kind, source, name, form=form, size=size, lacks=int(lacks), gap=gap)
        if gap and lacks:
            row = replace(row, status=Status.UNREAD, needs=Need.LONGER_RUN)
        elif gap and gap.is_unread and self.measure.after_rounding:
            summary = f"rounding and a change cannot be told apart in the bytes of {_subject(row)}"
            row = replace(row, status=Status.UNREAD, summary=summary)
        elif gap:
            is_over = gap.error > self.measure.tolerance
            row = replace(
                row, status=Status.DIFFERENT if is_over else Status.EQUAL, error=gap.error
            )
        self.rows.append(replace(row, divergence=self._divergence(row, gap)) if gap else row)
        return row

    def _divergence(self, row: Row, gap: Gap) -> Divergence:
        trace, at = self.head.trace, (row.source, gap.step)
        logged = trace.logged if row.form == "series" and row.is_open else ()
        time_ns = next((t for t, record in logged if (record.source, record.step) == at), math.inf)
        verb = "logged to" if row.form in ("series", "column") else "saved in"
        return Divergence(
            signal="metric" if row.kind == "metrics" else "saved",
            index=trace.optimizer_steps_before(time_ns),
            detail=f"{_subject(row)} {gap.text}",
            where="what is printed" if row.source == PRINTED else f"what is {verb} {row.source}",
            seed=self.measure.seed,
            size=gap.error if math.isfinite(gap.error) else None,
        )

    def _as_copy(self, row: Row) -> Row:
        """A printed or saved number repeats a metric if both sides' values are that metric's."""
        if row.form in ("prose", "entry") and row.is_open and row.gap and row.gap.values:
            for metric, pairs in self.differing:
                is_namesake = _last_word(metric.name) == _last_word(row.name)
                if is_namesake and all(_is_among(pair, pairs) for pair in row.gap.values.values()):
                    return replace(row, copy_of=(metric.source, metric.name))
        return row


def _subject(row: Row) -> str:
    if row.form == "name" or not row.name:
        return row.source
    what = {"series": "the metric {}", "prose": "the number after `{}`"}.get(row.form, "{}")
    return f"{what.format(row.name)} in {row.source}"


def _order(value: Decimal) -> tuple[bool, Decimal]:
    return value.is_nan(), Decimal(0) if value.is_nan() else value


def _last_word(name: str) -> list[str]:
    return re.findall(r"[a-z]+", name.lower())[-1:]


def _is_among(pair: tuple[float, float], pairs: Iterable[tuple[Entry, Entry]]) -> bool:
    def is_close(own: float, other: Entry) -> bool:
        return isinstance(other, int | float) and math.isclose(
            own, other, rel_tol=_PRINTED_PRECISION
        )

    return any(is_close(pair[0], old) and is_close(pair[1], new) for old, new in pairs)
