import csv
import math
import subprocess
import sys
from dataclasses import replace

import pytest

from rlharness_core.checking.model.result import (
    Cause,
    CheckWarning,
    Divergence,
    FileLines,
    Observed,
    Replay,
    SideInfo,
)
from rlharness_core.stats.judging import compare_groups
from rlharness_reports.check_report import check_page
from rlharness_reports.page import figures
from rlharness_reports.replay_plot import replay_figure
from rlharness_reports.writing import write_page
from tests.reports.samples import check_result, learning_group
from tests.support import CHECKOUT

CHANGED = check_result(
    verdict="changed",
    passed=False,
    summary="first difference at optimizer step 3",
    base=SideInfo("main", "1" * 40, {"gamma": 0.99, "net": {"width": 64}}, {"torch": "2.13.0"}),
    head=SideInfo("2" * 40, "2" * 40, {"gamma": 0.99, "net": {"width": 32}}, {"torch": "2.13.0"}),
    first_divergence=Divergence(
        "gradient",
        3,
        "gradient of critic.4.weight differs",
        "optimizer step 3 (env step 512)",
        seed=0,
        parameter="critic.4.weight",
        size=0.031,
        changed_lines=(FileLines("ppo/returns.py", (31,)),),
    ),
    replay=Replay(1e-4, 0.031, {"gradient": ((1, 0.0), (2, 2e-7), (3, 0.031))}),
    unexercised=(FileLines("ppo/rollout.py", (12, 13, 40)),),
    warnings=(CheckWarning("negative_learning_rate", "the rate is -6.9e-05"),),
    observed=Observed(320, 2048, 80, 0, cut_short=True),
    advice="Intended? Run `rlharness check --require no-worse`",
    diff="--- a/ppo/returns.py\n+++ b/ppo/returns.py\n-x = gamma * lam\n+x = gamma" + " * 1" * 99,
)


def markdown_of(result, tmp_path):
    return write_page(check_page(result), tmp_path / "check.md")[0].read_text()


def test_a_changed_check_says_what_where_and_what_was_not_tested(tmp_path):
    markdown = markdown_of(CHANGED, tmp_path)
    assert markdown.startswith("## ❌ CHANGED\n\nFirst difference at optimizer step 3.\n")
    in_order = [
        "Fails `--require rounding`",
        "base `main` (`111111111`) → head `222222222`",
        "`rlharness check --require no-worse`",
        "`negative_learning_rate`",
        "optimizer step 3 (env step 512), seed 0",
        "`critic.4.weight`",
        "`ppo/returns.py:31`",
        "was 3.1e-2, against a tolerance of 1e-4",
        "(check_files/replay.png)",
        "320 optimizer steps, 2,048 environment steps and 80 episode ends",
        "never ran: `ppo/rollout.py:12-13,40`",
        "No episode hit a time limit",
        "stopped at the check's budget",
        "-x = gamma * lam",
        "| `net.width` | `64` | `32` |",
        "No difference in packages.",
        f"```sh\n{CHANGED.command}\n```",
    ]
    places = [markdown.index(part) for part in in_order]
    assert places == sorted(places)


@pytest.mark.parametrize(
    ("verdict", "passed", "opening", "outcome"),
    [
        ("identical", True, "## ✅ IDENTICAL", "Passes"),
        ("identical", False, "## ❌ IDENTICAL", "Fails"),
        ("rounding", False, "## ❌ ROUNDING", "Fails"),
        ("inconclusive", False, "## ⚠️ INCONCLUSIVE", "Does not pass"),
        ("error", False, "## ❌ ERROR", "Does not pass"),
    ],
)
def test_only_a_pass_looks_like_one(tmp_path, verdict, passed, opening, outcome):
    markdown = markdown_of(check_result(verdict=verdict, passed=passed), tmp_path)
    assert markdown.startswith(opening)
    assert f"\n{outcome} `--require rounding`" in markdown


def test_a_side_that_crashed_shows_its_output_and_is_not_called_the_same(tmp_path):
    base = SideInfo("HEAD", packages={"torch": "2.13.0"})
    result = check_result(verdict="error", passed=False, output="KeyError: 'x'", base=base)
    markdown = markdown_of(result, tmp_path)
    assert "```text\nKeyError: 'x'\n```" in markdown
    assert "Not recorded for Head: packages." in markdown
    assert "No difference" not in markdown


def test_a_setting_of_one_side_alone_is_a_difference(tmp_path):
    result = check_result(head=SideInfo("working tree", settings={"lr": 0.1}))
    assert "| `lr` | - | `0.1` |" in markdown_of(result, tmp_path)


def test_the_csv_holds_each_replayed_step(tmp_path):
    (path,) = write_page(check_page(CHANGED), tmp_path / "check.csv")
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert rows[0]["verdict"] == "changed"
    assert [
        (row["metric"], row["optimizer_step"], float(row["value"]))
        for row in rows
        if row["quantity"] == "replay_error"
    ] == [("gradient", "1", 0), ("gradient", "2", 2e-7), ("gradient", "3", 0.031)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("errors", "caption"),
    [
        ((0.0, 0.0), "lowest level stands for no error"),
        ((1e-7, math.inf, math.nan), "non-finite error is drawn at 1e-3"),
        ((1e-300, 1e300), "non-finite error is drawn at 1e9"),
    ],
)
def test_errors_that_a_logarithmic_axis_cannot_hold_are_still_drawn(errors, caption):
    replay = Replay(1e-4, max(errors), {"gradient": tuple(enumerate(errors, 1))}, (1,))
    assert caption in replay_figure(replay).caption


def test_a_test_over_seeds_brings_its_curves_and_difference():
    base, head = learning_group("base", 480), learning_group("head", 100)
    (comparison,) = compare_groups(base, [head])
    page = check_page(check_result(verdict="regressed", passed=False, comparison=comparison))
    assert [figure.name.split()[0] for figure in figures(page.blocks)] == [
        *("curves", "difference", "seeds", "seeds", "value_loss")
    ]
    assert comparison.difference in [
        n.value for n in page.numbers.rows if n.quantity == "difference"
    ]


def test_a_check_with_nothing_to_plot_imports_no_numerical_library(tmp_path):
    script = f"""
import sys, pathlib
from rlharness_core.checking.model.result import CheckResult, SideInfo
from rlharness_reports.check_report import check_page
from rlharness_reports.writing import write_page
result = CheckResult("a", "identical", True, "rounding", "same", SideInfo("a"), SideInfo("b"), "c")
write_page(check_page(result), pathlib.Path({str(tmp_path / "check.html")!r}))
print(sorted({{"matplotlib", "numpy", "pandas"}} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, cwd=CHECKOUT)
    assert done.stdout.strip() == b"[]", done.stderr
    assert (tmp_path / "check.html").stat().st_size < 10_000


def test_the_cause_comes_first_and_a_guess_is_called_one(tmp_path):
    cause = Cause("ppo/returns.py", (31,), "- a * <b>\n+ a", confirmed=True)
    causes = (cause, Cause(None, (), "+ lr=2", kind="setting"))
    markdown = markdown_of(
        replace(CHANGED, causes=causes, verdict_without_causes="changed"), tmp_path
    )
    in_order = [
        "Cause, confirmed by undoing it\n\n`ppo/returns.py:31`\n\n```diff\n- a * <b>\n+ a\n```",
        "With that line undone, the rest of the change still makes a difference in that run.",
        "Possible causes, unconfirmed\n\nA setting.",
        "### First difference",
    ]
    places = [markdown.index(part) for part in in_order]
    assert places == sorted(places)


def test_a_pass_says_once_what_it_compared_left_out_and_allowed(tmp_path):
    result = check_result(
        differences=("metrics",),
        allowed=("metrics:kl",),
        compared=("8 optimizer steps", "2 metrics"),
        not_compared=("anything saved",),
        warnings=(CheckWarning("nothing_saved", "anything saved"),),
    )
    markdown = markdown_of(result, tmp_path)
    assert "compared 8 optimizer steps and 2 metrics." in markdown
    assert "`metrics:kl`" in markdown
    assert markdown.lower().count("anything saved") == 1
