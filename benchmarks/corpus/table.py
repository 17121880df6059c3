"""The results as Markdown."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from benchmarks.corpus.cases import Case
from benchmarks.corpus.checks import Answer, grade

START, END = "<!-- results -->", "<!-- end of results -->"

# title, what counts as right, which cases
_CLASSES: list[tuple[str, str, Callable[[Case], bool]]] = [
    ("Bugs that move the run", "`changed`", lambda c: c.is_bug and c.effect == "moves"),
    ("Bugs in lines that never run", "`changed` or listed", lambda c: c.effect == "never runs"),
    (
        "Bugs that run, and move training by rounding at most",
        "`changed`",
        lambda c: c.is_bug and c.effect in ("rounding", "none", "metric"),
    ),
    ("Exact refactors", "pass", lambda c: not c.is_bug and c.effect == "none"),
    ("Rounding-only refactors", "pass", lambda c: not c.is_bug and c.effect == "rounding"),
]


def is_right(case: Case, answer: Answer) -> bool:
    return grade(case, answer) not in ("missed", "failed")


def evidence(answer: Answer) -> str:
    """Where a difference was found, how small it stayed, or which lines never ran."""
    if answer["verdict"] == "rounding" and answer.get("replay"):
        return f"largest error {answer['replay']['largest_error']:.0e}"
    if divergence := answer.get("first_divergence"):
        size = f", by {divergence['size']:.0e}" if divergence.get("size") else ""
        codes = [warning["code"] for warning in answer.get("warnings", ())]
        cause = ", head does not repeat" if "head_not_repeatable" in codes else ""
        if alterations := [each["text"] for each in answer.get("variation", ())]:
            cause += ", under a variation" if alterations[1:] else f", with {alterations[0]}"
        return f"`{divergence['signal']}` at step {divergence['index']}{size}{cause}"
    places = [
        f"`{entry['file'].rpartition('/')[2]}:{','.join(map(str, entry['lines']))}`"
        for entry in answer.get("unexercised", ())
    ]
    return f"never ran: {', '.join(places)}" if places else ""


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _score(cases: Sequence[Case], answers: Mapping[str, Answer]) -> str:
    right = sum(case.name in answers and is_right(case, answers[case.name]) for case in cases)
    return f"{right} of {len(cases)}" if cases else ""


def _case_table(cases: Sequence[Case], answers: Mapping[str, Answer]) -> str:
    rows = []
    for case in cases:
        result = ["not run", ""]
        if answer := answers.get(case.name):
            mark = "" if is_right(case, answer) else f" **{grade(case, answer)}**"
            result = [f"`{answer['verdict']}`{mark}", evidence(answer)]
        rows.append([f"`{case.name}`", case.kind, case.what, case.effect, *result])
    return _table(["Case", "Kind", "Edit", "Effect", "Verdict", "Evidence"], rows)


def summary(cases: Sequence[Case], answers: Mapping[str, Answer]) -> str:
    """The scores, then the misses. A case that has not run counts as wrong."""
    scores = [
        [title, right, _score([*filter(is_in, cases)], answers)] for title, right, is_in in _CLASSES
    ]
    parts = [_table(["", "Right answer", "All"], scores)]
    if not_run := sum(case.name not in answers for case in cases):
        parts.append(f"{not_run} of {len(cases)} cases have not run.")
    wrong = [c for c in cases if c.name in answers and not is_right(c, answers[c.name])]
    parts += ["### Misses and false alarms", _case_table(wrong, answers) if wrong else "None."]
    return "\n\n".join(parts) + "\n"


def render(cases: Sequence[Case], answers: Mapping[str, Answer]) -> str:
    """The summary, then every case."""
    parts = [summary(cases, answers)]
    for library in dict.fromkeys(case.subject.library for case in cases):
        own = [case for case in cases if case.subject.library == library]
        parts.append(f"### {library}\n\n{_case_table(own, answers)}\n")
    return "\n".join(parts)


def with_results(page: str, results: str) -> str:
    """The page with `results` between its two marks."""
    before, rest = page.split(START)
    return f"{before}{START}\n\n{results}\n{END}{rest.split(END)[1]}"
