"""Say what a check compared and what it did not, from its ledgers."""

from collections.abc import Iterable, Iterator, Sequence

from rlharness_core.checking.model.ledger import FILE_NAME, PRINTED, TRAINING, Ledger, Row, Status
from rlharness_core.checking.model.result import CheckWarning, Observed
from rlharness_core.records.text import count, listed

FOLDED_CODES = (
    *("no_environment", "no_episode_end", "no_time_limit", "cut_short", "nothing_saved"),
    *("varying_outputs", "unread_outputs", "variation_narrowed"),
)
"""The warnings that an ordinary pass has. Their messages make up the list of what was left out."""


def _rows(ledgers: Iterable[Ledger], *statuses: Status) -> list[Row]:
    return [row for ledger in ledgers for row in ledger.rows if row.status in statuses]


def _saved_files(ledgers: Sequence[Ledger]) -> list[str]:
    """Those of which some content was compared, and not only their name."""
    rows = _rows(ledgers, Status.EQUAL, Status.ALLOWED)
    files = dict.fromkeys(r.source for r in rows if r.kind == "saved" and r.form != "name")
    others = (_saved_files([other]) for ledger in ledgers for other in ledger.others)
    return list(files) or max(others, key=len, default=[])


def compared(ledgers: Sequence[Ledger], seen: Observed, ranks: int) -> Iterator[str]:
    yield count(seen.optimizer_steps, "optimizer step") + (f" on {ranks} ranks" * (ranks > 1))
    if seen.env_steps:
        ends = f"{count(seen.episode_ends, 'episode end')}, {seen.time_limits:,} at a time limit"
        yield f"{count(seen.env_steps, 'env step')} ({ends})"
    rows = [row for row in _rows(ledgers, Status.EQUAL, Status.ALLOWED) if row.size]
    if steps := sum(r.size for r in rows if (r.kind, r.source) == ("evaluation", TRAINING)):
        yield count(steps, "evaluation step")
    logged = [row for row in rows if row.form in ("series", "column", "prose")]
    metrics = {(r.form == "series" or r.source, r.name) for r in logged if r.source != PRINTED}
    if metrics:
        yield count(len(metrics), "metric")
    if printed := sum(row.size for row in logged if row.source == PRINTED):
        yield count(printed, "printed number")
    if files := _saved_files(ledgers):
        yield f"{count(len(files), 'saved file')} ({listed(files, 2)})"
    others = [other for ledger in ledgers for other in ledger.others]
    if varied := [other.variation for other in others if other.variation]:
        alterations = count(sum(map(len, varied)), "alteration")
        yield f"{count(len(varied), 'variation')} ({alterations})"
    whole = [other for other in others if all(other.course.has_ended)]
    if seen.cut_short and whole:
        yield "the trainer's end" + " in a shortened run" * all(end.variation for end in whole)


def blind_spots(ledgers: Sequence[Ledger], seen: Observed) -> Iterator[CheckWarning]:
    """What a check that passed could not have noticed."""
    if not seen.env_steps:
        message = "the data, other than through its gradients (no Gymnasium environment was seen)"
        yield CheckWarning("no_environment", message)
    elif not seen.time_limits:
        event = "a time limit" if seen.episode_ends else "an episode's end"
        yield CheckWarning(
            "no_time_limit" if seen.episode_ends else "no_episode_end",
            f"what happens at {event} (none came; try `--max-episode-steps 20`)",
        )
    if seen.cut_short:
        yield CheckWarning("cut_short", "all that follows the budget (see `--optimizer-steps`)")
    if not _saved_files(ledgers):
        why = "the run was stopped before it saved" if seen.cut_short else "the run saved none"
        is_noise = any(row.kind == "saved" for row in _rows(ledgers, Status.NOISE))
        yield CheckWarning("nothing_saved", f"saved files ({'all are noise' if is_noise else why})")


def left_out(ledgers: Sequence[Ledger]) -> Iterator[CheckWarning]:
    noise = [row for row in _rows(ledgers, Status.NOISE) if row.name != FILE_NAME]
    if names := sorted({row.name for row in noise if row.source == TRAINING}):
        message = "left out, as they differ between runs of the base while its updates do not"
        yield CheckWarning("not_compared", f"{message}: {listed(names)}")
    outputs = sorted(
        (row for row in noise if row.source != TRAINING), key=lambda r: r.form != "series"
    )
    if names := list(dict.fromkeys(map(_name, outputs))):
        message = f"values that differ between runs of the base too ({listed(names, 3)})"
        yield CheckWarning("varying_outputs", message)
    if any(ledger.longer_evaluations for ledger in ledgers):
        message = "the head evaluates for longer; its steps from there on were not compared"
        yield CheckWarning("evaluation_differs", message)


def _name(row: Row) -> str:
    return row.name if row.form == "series" else " in ".join(filter(None, (row.name, row.source)))
