"""Read the verdict, and the advice that goes with it, from a ledger."""

import glob
import math
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from rlharness_core.checking.model.allowing import NARROWED_KINDS, Rule, spellings
from rlharness_core.checking.model.ledger import TRAINING, Ledger, Row, Status
from rlharness_core.checking.model.result import Divergence
from rlharness_core.probe.wire.signals import KINDS, Kind
from rlharness_core.records.text import listed, scientific
from rlharness_core.records.verdicts import Verdict

_HEADLINES: tuple[Kind, ...] = ("training", "evaluation", "metrics", "saved", "draws")


@dataclass(frozen=True)
class Finding:
    """What one seed showed."""

    verdict: Verdict
    summary: str
    ledger: Ledger
    row: Row | None = None
    """The one that decides. For `rounding`, the first with a bit that differs."""
    advice: str = ""

    @property
    def passes(self) -> bool:
        return not self.ledger.open_rows

    @property
    def seeds_may_settle(self) -> bool:
        return all(row.seeds_may_settle for row in self.ledger.open_rows)

    @property
    def differences(self) -> list[Kind]:
        """The kinds that were found, allowed or not."""
        found = (Status.DIFFERENT, Status.ALLOWED)
        kinds = {row.kind for row in self.ledger.rows if row.status in found and not row.copy_of}
        return [kind for kind in KINDS if kind in kinds]

    @property
    def allowed(self) -> list[str]:
        return rules_for([r for r in self.ledger.rows if r.status is Status.ALLOWED], self.ledger)

    @property
    def divergence(self) -> Divergence | None:
        if not self.row or not (divergence := self.row.divergence):
            return None
        others = {r.name or r.source for r in self.ledger.open_rows if r.gap and not r.copy_of}
        others -= {self.row.name or self.row.source}
        also = f"; also different: {listed(sorted(others), 3)}" if others else ""
        return replace(divergence, detail=divergence.detail + also)


def judge(ledger: Ledger) -> Finding:
    """A row that differs gives `changed`, and else one that is unread gives `inconclusive`."""
    if ledger.open_rows:
        row = min(ledger.open_rows, key=_precedence)
        verdict: Verdict = "changed" if row.status is Status.DIFFERENT else "inconclusive"
        summary = ledger.context + (row.summary or _usual_summary(row))
        return Finding(verdict, summary, ledger, row, row.advice or _allowing(ledger))
    rounded = [row for row in ledger.rows if row.status is Status.EQUAL and row.error]
    if ledger.replay:
        error, tolerance = map(scientific, (ledger.replay.largest_error, ledger.replay.tolerance))
        summary = f"the same but for rounding: largest error {error}, tolerance {tolerance}"
        first = next(iter(ledger.of_kind("draws") + rounded), None)
        return Finding("rounding", summary, ledger, first)
    if rounded:
        error = scientific(max(row.error for row in rounded))
        summary = (
            f"training is the same bit for bit, and outputs differ by rounding of up to {error}"
        )
        return Finding("rounding", rounded[0].summary or summary, ledger, rounded[0])
    return Finding("identical", "the same bit for bit", ledger)


def _precedence(row: Row) -> tuple[float, ...]:
    step = row.gap.step if row.gap and row.gap.step is not None else -math.inf
    is_derived = row.copy_of is not None or row.form in ("prose", "generator")
    is_output = row.source != TRAINING
    return row.status is Status.UNREAD, _HEADLINES.index(row.kind), is_output, is_derived, step


def _usual_summary(row: Row) -> str:
    assert row.divergence is not None
    if row.kind == "training":
        return f"first difference at {row.divergence.where}, seed {row.divergence.seed}"
    return f"training is the same, but there is a difference in {row.divergence.where}"


def _allowing(ledger: Ledger) -> str:
    if any(row.kind == "training" and row.status is Status.DIFFERENT for row in ledger.rows):
        return ""
    rules = rules_for([row for row in ledger.open_rows if row.kind != "training"], ledger)
    flags = " ".join(f"--allow {shlex.quote(rule)}" for rule in rules)
    return flags and f"Intended? Say so with `{flags}`."


def rules_for(rows: Sequence[Row], ledger: Ledger) -> list[str]:
    """Few rules that cover these rows, and no row that is equal or might have been."""
    equal = [row for row in ledger.rows if row.status is Status.EQUAL and row.source != TRAINING]
    named = {(row.source, row.name) for row in rows}
    left = [row for row in rows if row.copy_of not in named]
    rules = []
    while left:
        *wider, narrowest = _rules(left[0])
        useful = (r for r in wider if not _is_general(r) or sum(map(r.covers, left)) > 1)
        spared = [row for row in equal if not narrowest.covers(row)]
        rule = next((r for r in useful if not any(_reaches(r, row) for row in spared)), narrowest)
        left = [row for row in left[1:] if not rule.covers(row)]
        rules.append(str(rule))
    return rules


def _rules(row: Row) -> Iterator[Rule]:
    """Those that cover a row, widest first."""
    if row.kind not in NARROWED_KINDS:
        yield Rule(row.kind)
        return
    name, paths = glob.escape(row.name), [p.replace("#", "?") for p in spellings(row.source_glob)]
    if row.form in ("series", "prose"):
        yield Rule(row.kind, name.replace("#", "?"))
    if row.kind == "saved":
        # A prefix stands for a layer or a network, and a suffix for all checkpoints.
        prefixes = [f"{name[: found.end()]}*" for found in re.finditer("[/.]", name)]
        for entry in (*prefixes, name) if name else ():
            yield Rule(row.kind, f"*{PurePosixPath(paths[0]).suffix}", entry)
        yield from (Rule(row.kind, path, entry) for entry in prefixes for path in paths)
    for path in paths:
        yield Rule(row.kind, path, name or None)


def _is_general(rule: Rule) -> bool:
    return rule.entry is not None and (rule.path.startswith("*") or rule.entry.endswith("*"))


def _reaches(rule: Rule, equal: Row) -> bool:
    """A file that is the same byte for byte was not read, and may hold any entry."""
    return (rule._replace(entry=None) if equal.form == "file" else rule).covers(equal)
