"""The report of a check. One with nothing to plot imports neither Matplotlib nor pandas."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rlharness_core.changes.edits import Cause
from rlharness_core.checking.explain.cause_text import confirmation, rest_sentence
from rlharness_core.checking.explain.text import own_command_sentence
from rlharness_core.checking.model.result import (
    CheckResult,
    Divergence,
    Replay,
    SideInfo,
)
from rlharness_core.records.text import count, listed, scientific
from rlharness_reports.differences import Sides, diff_block, differences, folded_shared
from rlharness_reports.numbers import Number, numbers_table
from rlharness_reports.page import (
    Block,
    Bullets,
    Cell,
    Code,
    Facts,
    Heading,
    Inline,
    Mono,
    Page,
    Span,
    Text,
    Verdict,
    tone_of,
)
from rlharness_reports.wording import prose, sentence


def check_page(result: CheckResult) -> Page:
    blocks, numbers = [*_causes(result), *_alerts(result)], list(_numbers(result))
    if result.comparison:
        from rlharness_reports.learning_section import learning_section

        learning, scores = learning_section([result.comparison])
        blocks += learning
        numbers += [number for number in scores if number.quantity != "verdict"]
    blocks += [*_evidence(result), *_coverage(result), *_changes(result)]
    blocks += [Heading("Repeat it"), Code(result.command, "sh")]
    return Page(
        f"{result.verdict}: {result.name}", _verdict(result), blocks, numbers_table(numbers)
    )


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


def _causes(result: CheckResult) -> Iterator[Block]:
    confirmed = [cause for cause in result.causes if cause.confirmed]
    suspects = [cause for cause in result.causes if not cause.confirmed]
    if confirmed:
        yield Heading(f"Cause{'s' if len(confirmed) > 1 else ''}, {confirmation(result)}")
        yield from _diffs(confirmed)
    if rest := rest_sentence(result):
        yield Text(sentence(rest))
    if suspects:
        yield Heading("Possible causes, unconfirmed")
        yield from _diffs(suspects)
    if result.cause_search_limit:
        yield Text(prose(sentence(result.cause_search_limit)))


def _diffs(causes: Sequence[Cause]) -> Iterator[Block]:
    for cause in causes:
        yield Text((Mono(cause.place),) if cause.file else sentence(cause.place))
        yield diff_block("The edit", cause.text)


def _alerts(result: CheckResult) -> Iterator[Block]:
    if result.variation:
        yield Text(prose(sentence(own_command_sentence(result))))
    if result.advice:
        yield Text(prose(result.advice))
    found = {
        "Variation": result.variation,
        "Differences": result.differences,
        "Allowed": result.allowed,
    }
    if facts := [(label, _listed(words)) for label, words in found.items() if words]:
        yield Facts([*facts])
    if result.output:
        yield Heading("Output of the side that failed")
        yield Code(result.output)
    if warnings := [w for w in result.warnings if w.message not in result.not_compared]:
        yield Heading("Warnings")
        yield Bullets([(Mono(w.code), " ", *prose(w.message)) for w in warnings])


def _evidence(result: CheckResult) -> Iterator[Block]:
    if result.first_divergence:
        yield Heading("First difference")
        found = result.first_divergence
        yield _divergence(replace(found, changed_lines=()) if result.causes else found)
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
        ("Changed lines run by then", _listed(found.changed_lines)),
    ]
    return Facts([(label, value) for label, value in facts if value])


def _listed(names: Sequence[object]) -> Inline:
    return tuple(span for name in names for span in (", ", Mono(str(name))))[1:]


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
        (f"{what.capitalize()}: ", Mono(str(place)))
        for what, places in result.untested_lines.items()
        for place in places
    ]
    left_out = result.not_compared if result.compared else _unseen(result)
    gaps += [prose(sentence(part)) for part in left_out]
    if result.compared:
        yield Heading("What was tested")
        yield Text(prose(f"The check compared {listed(result.compared, len(result.compared))}."))
    elif seen.optimizer_steps or seen.env_steps:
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


def _unseen(result: CheckResult) -> Iterator[str]:
    """For a check that did not pass, which has no list of what it left out."""
    seen = result.observed
    if seen.env_steps and not seen.episode_ends:
        yield "No episode ended."
    elif seen.env_steps and not seen.time_limits:
        yield "No episode hit a time limit."
    if seen.cut_short and not result.comparison:
        yield "The run was stopped at the check's budget, so its later part was not seen."


def _changes(result: CheckResult) -> Iterator[Block]:
    sides = (("Base", result.base), ("Head", result.head))
    recorded: dict[str, Sides] = {
        "Setting": [(name, [side.settings]) for name, side in sides],
        "Package": [(name, [side.packages]) for name, side in sides],
    }
    kinds = {noun: both for noun, both in recorded.items() if any(any(one[1]) for one in both)}
    same_code = not result.diff and result.verdict != "error"
    blocks = [diff_block("The change", result.diff)] if result.diff else []
    blocks += differences(
        kinds, also_same=["code"] if same_code else [], empty_is_unknown=result.verdict == "error"
    )
    if blocks:
        yield from (Heading("What differs"), *blocks, *folded_shared(recorded["Setting"]))


def _numbers(result: CheckResult) -> Iterator[Number]:
    seen, found, replay = result.observed, result.first_divergence, result.replay
    yield Number("verdict", result.name, verdict=result.verdict)
    yield Number("passed", result.name, value=int(result.passed))
    for quantity in ("optimizer_steps", "env_steps", "episode_ends", "time_limits"):
        yield Number(quantity, result.name, value=getattr(seen, quantity))
    if found:
        yield Number("first_divergence_index", result.name, metric=found.signal, value=found.index)
    if replay:
        yield Number("tolerance", result.name, value=replay.tolerance)
        yield Number("largest_error", result.name, value=replay.largest_error)
        for signal, points in replay.errors.items():
            about = Number("replay_error", result.name, metric=signal)
            yield from (about._replace(optimizer_step=at, value=error) for at, error in points)
