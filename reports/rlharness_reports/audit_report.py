"""The report of an audit."""

from matplotlib.axes import Axes

from rlharness_core.checking.audit.result import AuditResult, Reach, Status
from rlharness_core.checking.audit.text import reach_sentence
from rlharness_reports import plots
from rlharness_reports.page import (
    Badge,
    Block,
    Code,
    Figure,
    Heading,
    Mono,
    Page,
    Table,
    Text,
    Tone,
    Verdict,
    tone_of,
)
from rlharness_reports.wording import prose, sentence

_TONES: dict[Status, Tone] = {"holds": "pass", "violated": "fail", "not-tested": "neutral"}


def audit_page(result: AuditResult) -> Page:
    blocks: list[Block] = []
    for each in (each for each in result.properties if each.status == "violated"):
        blocks += [Heading((Mono(each.name), " is violated")), Text(prose(sentence(each.evidence)))]
        blocks += [Text(prose(each.advice))]
    if result.properties:
        rows = [
            (
                p.name,
                Badge(p.status, _TONES[p.status]),
                p.holds_if,
                prose(sentence(p.evidence)),
            )
            for p in result.properties
        ]
        columns = ("Property", "Status", "Holds if", "Evidence")
        blocks += [Heading("Properties"), Table(columns, rows, cards=True)]
    if result.reach:
        blocks += [Heading("Which steps one reward reaches"), _reach_figure(result.reach)]
    blocks += [Text(prose(result.advice))] if result.advice else []
    blocks += [Heading("The trainer's output"), Code(result.output)] if result.output else []
    blocks += [Heading("Repeat it"), Code(result.command, "sh")]
    tone = tone_of(result.verdict, result.passed)
    verdict = Verdict(
        result.verdict.upper(), prose(sentence(result.summary)), tone, Mono(result.name)
    )
    table = [(each.name, each.status, each.evidence) for each in result.properties]
    numbers = Table(("property", "status", "evidence"), table)
    return Page(f"{result.verdict}: {result.name}", verdict, blocks, numbers)


def _reach_figure(reach: Reach) -> Figure:
    steps = reach.episode_steps

    def draw(axes: Axes) -> None:
        colours = [plots.BLUE if -steps < at <= 0 else plots.VERMILION for at in reach.effects]
        axes.bar(list(reach.effects), list(reach.effects.values()), color=colours)
        axes.plot(
            list(reach.effects),
            [0] * len(reach.effects),
            "o",
            color=plots.GREY,
            ms=3,
            clip_on=False,
        )
        top = 1.2 * max(reach.effects.values())
        for start, label in ((-2 * steps, "episode before"), (-steps, "its episode"), (0, "next")):
            axes.text(start + steps / 2 + 0.5, 0.93 * top, label, ha="center", color=plots.GREY)
        for edge in (0.5 - steps, 0.5):
            axes.axvline(edge, color=plots.GREY, linestyle=":", linewidth=1)
        axes.set(
            xlim=(0.4 - 2 * steps, steps + 0.6),
            ylim=(0, top),
            xticks=range(2 - 2 * steps, steps + 1, 2),
        )
        axes.set(xlabel="steps from the raised reward", ylabel="change of the gradient")
        plots.title(axes, "The reach of an episode's last reward")

    caption = (
        f"{sentence(reach_sentence(reach))} Hold the factor against γλ under GAE, or γ for n-step "
        "returns. Each bar is a median over the steps that were trained on, as a share of the "
        "change at the reward's own step."
    )
    description = "How much one reward changes the gradient of each step around it"
    return plots.figure("reach", description, draw, caption=caption)
