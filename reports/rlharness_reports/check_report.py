"""The report of a check. One with nothing to plot imports neither Matplotlib nor pandas."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rlharness_core.checking.result import CheckResult, Divergence, FileLines, Replay, SideInfo
from rlharness_reports.differences import differing, shared
from rlharness_reports.page import (
    Block,
    Bullets,
    Cell,
    Code,
    Details,
    Facts,
    Heading,
    Inline,
    Mono,
    Page,
    Span,
    Table,
    Text,
    Verdict,
    tone_of,
)
from rlharness_reports.wording import count, prose, scientific, sentence
from rlharness_reports.writing import write_page

_MOST_UNFOLDED_DIFF_LINES = 40


def write_check_report(result: CheckResult, path: Path) -> tuple[Path, ...]:
    """Write HTML, Markdown with its images, or CSV, as the suffix says. Return the files."""
    return write_page(check_page(result), path)


def check_page(result: CheckResult) -> Page:
    blocks = [*_evidence(result), *_coverage(result), *_changes(result)]
    blocks += [Heading("Repeat it"), Code(result.command, "sh")]
    return Page(f"{result.verdict}: {result.name}", _verdict(result), blocks, _numbers(result))


def _verdict(result: CheckResult) -> Verdict:
    if result.verdict in ("error", "inconclusive"):
        outcome = "Does not pass"
    else:
        outcome = "Passes" if result.passed else "Fails"
    context = (
        *(f"{outcome} ", Mono(f"--require {result.require}"), " · ", Mono(result.name)),
        *(" · base ", *_revision(result.base), " → head ", *_revision(result.head)),
    )
    tone = tone_of(result.verdict, result.passed)
    return Verdict(result.verdict.upper(), prose(sentence(result.summary)), tone, context)


def _revision(side: SideInfo) -> tuple[Span, ...]:
    if not side.commit:
        return (Mono(side.revision),)
    if side.commit.startswith(side.revision):
        return (Mono(side.commit[:9]),)
    return (Mono(side.revision), " (", Mono(side.commit[:9]), ")")


def _evidence(result: CheckResult) -> Iterator[Block]:
    if result.advice:
        yield Text(prose(result.advice))
    if result.output:
        yield Heading("Output of the side that failed")
        yield Code(result.output)
    if result.warnings:
        yield Heading("Warnings")
        yield Bullets([(Mono(w.code), " ", *prose(w.message)) for w in result.warnings])
    if result.first_divergence:
        yield Heading("First difference")
        yield _divergence(result.first_divergence)
    if result.replay:
        yield Heading("Replay")
        yield from _replay(result.replay)


def _divergence(found: Divergence) -> Facts:
    seed = "" if found.seed is None else f", seed {found.seed}"
    facts: list[tuple[str, Cell]] = [
        ("Where", f"{found.where or f'index {found.index}'}{seed}"),
        ("Signal", Mono(found.signal)),
        ("Parameter", Mono(found.parameter) if found.parameter else None),
        ("What", prose(found.detail)),
        ("Relative error", None if found.size is None else scientific(found.size)),
        ("Same until then", prose(found.same_until)),
        ("Changed lines run by then", _places(found.changed_lines)),
    ]
    return Facts([(label, value) for label, value in facts if value])


def _places(places: Sequence[FileLines]) -> Inline:
    return tuple(span for place in places for span in (", ", Mono(str(place))))[1:]


def _replay(replay: Replay) -> Iterator[Block]:
    largest, tolerance = scientific(replay.largest_error), scientific(replay.tolerance)
    text = f"The largest relative error was {largest}, against a tolerance of {tolerance}."
    if replay.explained_steps:
        steps = ", ".join(map(str, replay.explained_steps[:10]))
        text += (
            f" At {count(len(replay.explained_steps), 'optimizer step')}"
            f" ({steps}{', …' if len(replay.explained_steps) > 10 else ''}) a value on a threshold"
            " was shown to have flipped by rounding."
        )
    yield Text(text)
    if any(replay.errors.values()):
        from rlharness_reports.replay_plot import replay_figure

        yield replay_figure(replay)


def _coverage(result: CheckResult) -> Iterator[Block]:
    seen = result.observed
    gaps: list[Inline] = [
        ("Changed lines that never ran: ", Mono(str(place))) for place in result.unexercised
    ]
    if seen.env_steps and not seen.episode_ends:
        gaps.append("No episode ended.")
    elif seen.env_steps and not seen.time_limits:
        gaps.append("No episode hit a time limit.")
    if seen.cut_short:
        gaps.append("The run was stopped at the check's budget, so its later part was not seen.")
    if seen.optimizer_steps or seen.env_steps:
        counts = [count(seen.optimizer_steps, "optimizer step")]
        counts += [count(seen.env_steps, "environment step")]
        if seen.env_steps:
            counts += [count(seen.episode_ends, "episode end")]
            counts[-1] += f" ({seen.time_limits:,} at a time limit)"
        yield Heading("What was tested")
        yield Text(f"The probe saw {', '.join(counts[:-1])} and {counts[-1]}.")
    if gaps:
        yield Heading("What was not tested")
        yield Bullets(gaps)


def _changes(result: CheckResult) -> Iterator[Block]:
    yield Heading("What differs")
    sides = (("Base", result.base), ("Head", result.head))
    settings = [(name, [side.settings]) for name, side in sides]
    packages = [(name, [side.packages]) for name, side in sides]
    same = []
    if result.diff:
        lines = len(result.diff.splitlines())
        diff = Code(result.diff, "diff")
        folded = Details(f"The code's diff ({count(lines, 'line')})", [diff])
        yield diff if lines <= _MOST_UNFOLDED_DIFF_LINES else folded
    elif result.verdict != "error":
        same.append("code")
    for noun, values in (("Setting", settings), ("Package", packages)):
        # A side that failed early recorded nothing, which is not a difference.
        if result.verdict == "error" and not all(mappings[0] for _, mappings in values):
            continue
        table = differing(noun, values)
        if table.rows:
            yield table
        elif values[0][1][0]:
            same.append(f"{noun.lower()}s")
    if same:
        yield Text(f"The same on both sides: {', '.join(same)}.")
    common = shared("Setting", settings)
    if common.rows:
        yield Details(f"{count(len(common.rows), 'shared setting')}", [common])


def _numbers(result: CheckResult) -> Table:
    seen, found, replay = result.observed, result.first_divergence, result.replay
    rows: list[tuple[Cell, ...]] = [
        ("verdict", None, None, result.verdict),
        ("passed", None, None, str(result.passed).lower()),
        ("optimizer_steps", None, None, seen.optimizer_steps),
        ("env_steps", None, None, seen.env_steps),
        ("episode_ends", None, None, seen.episode_ends),
        ("time_limits", None, None, seen.time_limits),
    ]
    if found:
        rows.append(("first_divergence", found.signal, found.index, found.size))
    if replay:
        rows.append(("tolerance", None, None, replay.tolerance))
        rows.append(("largest_error", None, None, replay.largest_error))
        for signal, points in replay.errors.items():
            rows += [("replay_error", signal, index, error) for index, error in points]
    return Table(["quantity", "signal", "index", "value"], rows)
