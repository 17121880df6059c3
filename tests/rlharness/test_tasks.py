"""Comparing, reporting, selecting and deleting runs of several variants on several tasks."""

import json
import os
import pty
import re
import shutil
import subprocess
from itertools import product
from pathlib import Path

import pandas as pd
import pytest

import rlharness
from rlharness._cli.main import main
from rlharness_reports.formats.latex import render_latex
from rlharness_reports.page import PaperTable, Table
from tests.reports.browser import chromium, open_sound_page
from tests.support import cli, skip_or_fail

TOPS = {"sac": {"push": 1000, "stack": 10}, "ours": {"push": 2000, "stack": 0}}
REFERENCE = {"push": (0, 2000), "stack": (0, 20)}


@pytest.fixture(autouse=True)
def logs(tmp_path, monkeypatch):
    """Five seeds, from 0.8 to 1.2 times the top, which each reaches half-way."""
    monkeypatch.chdir(tmp_path)
    for variant, task, seed in product(TOPS, ("push", "stack"), range(5)):
        top = TOPS[variant][task] * (0.8 + seed / 10)
        folder = Path("logs", variant, task, f"seed{seed}")
        folder.mkdir(parents=True)
        (folder / "log.csv").write_text(f"step,return\n0,0\n50,{top}\n100,{top}\n")
        (folder / "config.json").write_text(json.dumps({"optim": {"lr": [3e-4, 0.1][seed % 2]}}))


def test_a_collapse_on_one_task_is_a_regression_after_what_was_found(capsys):
    assert main(["compare", "logs/sac", "logs/ours"]) == 1
    printed = capsys.readouterr()
    assert re.search(r"logs/sac +logs/ours\npush +5 +5\nstack +5 +5", printed.err)
    assert "in stack differs by -10" in printed.out
    assert "optimality gap" in printed.out


def test_several_agents_on_one_side_are_refused_until_an_option_settles_it():
    with pytest.raises(rlharness.UsageError, match=r"\(ours and sac\).*--variant.*--base-variant"):
        rlharness.compare("logs", "logs/ours")
    assert rlharness.compare("logs", "logs/ours", variant="sac").verdict == "regressed"
    found = rlharness.compare("logs", base_variant="sac", env="p*", test="welch")
    assert (found.verdict, found.difference) == ("better", pytest.approx(1000))


def test_a_side_with_one_task_is_matched_to_it_and_cannot_pass():
    shutil.rmtree("logs/ours/stack")
    found = rlharness.compare("logs/sac", "logs/ours", test="welch")
    assert found.verdict == "inconclusive"
    assert "has no run in stack" in found.summary


@pytest.mark.parametrize(
    "content",
    [
        "task,low,high\npush,0,2000\nstack,0,20\n",
        "Scores\r\nGame;Human;Random\r\nPUSH;2.000,0;0\r\nStack;20,0;0\r\n",
        "env,reference\npush,2000\n*,20\n",
        json.dumps({"push": [0, 2000], "stack": {"random": 0, "human": 20}}),
    ],
)
def test_aggregates_by_a_file_of_reference_scores(content):
    path = Path("reference.json" if content[0] == "{" else "reference.csv")
    path.write_text(content)
    table = rlharness.compare("logs", base_variant="sac", reference=path).aggregates
    found = table.set_index(["variant", "aggregate"])["value"]
    assert found["sac"].tolist() == pytest.approx([0.5] * 4)
    # The middle six of five zeros and 0.8 to 1.2, and the gaps of 0.8, 0.9 and the zeros.
    assert found["ours"].tolist() == pytest.approx([2.7 / 6, 0.5, 0.5, 0.53, 0.5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": {"push": (0, 1)}}, r"lack 1 task \(stack\)"),
        ({"reference": "5:5"}, "two different numbers"),
        ({"reference": "9:1"}, "higher is better; swap"),
        ({"reference": "absent.csv"}, "no file absent.csv"),
        ({"env": "pull"}, "--env pull fits no run; the runs name push and stack"),
        ({"seeds": "7"}, "no run of logs fits"),
        ({"test": "student"}, "no-worse or welch"),
        ({"test": "welch", "margin": 1}, "has no margin"),
        ({"base_variant": "td3"}, "'ours' and 'sac'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(rlharness.UsageError, match=message):
        rlharness.compare("logs", **{"base_variant": "sac", **options})


def test_the_default_scale_and_the_sample_efficiency():
    across = rlharness.compare("logs", base_variant="sac").across_tasks
    assert sum(across.references, ()) == pytest.approx((0, 2400, 0, 12))
    scaled = rlharness.compare("logs", base_variant="sac", reference=REFERENCE).across_tasks
    # The logs have points at steps 0, 50 and 100, and nothing is made up between them.
    values = [each.value for each in scaled.sample_efficiency[0]]
    assert values == pytest.approx([0] * 5 + [0.5] * 6)


def test_a_task_without_returns_is_scored_by_its_success_rate():
    for path in Path("logs").glob("*/stack/*/log.csv"):
        path.write_text(path.read_text().replace("return", "success"))
    (found,) = rlharness.compare("logs", base_variant="sac").comparisons
    assert (found.metric, found.verdict) == ("episode_return or success", "regressed")


def test_tidy_frames_of_selected_runs():
    loaded = rlharness.load_runs("logs", env="push", seeds="0-3", where={"optim.lr": "3e-4"})
    scores = loaded.scores.query("criterion == 'final'")
    assert scores[["variant", "seed", "score"]].to_numpy().tolist() == [
        *(["ours", 0, 1600], ["ours", 2, 2000], ["sac", 0, 800], ["sac", 2, 1000])
    ]
    curve = loaded.curves.query("variant == 'sac' and seed == 2 and metric == 'return'")
    assert curve[["env_steps", "value"]].to_numpy().tolist() == [[0, 0], [50, 1000], [100, 1000]]
    assert set(loaded.runs["optim.lr"]) == {3e-4}


def compiles(*tables):
    if not shutil.which("pdflatex"):
        skip_or_fail("pdflatex is not on PATH")
    body = "\n\n".join(f"\\input{{{table}}}" for table in tables)
    Path("main.tex").write_text(
        f"\\documentclass{{article}}\\begin{{document}}{body}\\end{{document}}"
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "main"], input=b"", capture_output=True)
    assert done.returncode == 0, done.stdout.decode(errors="replace")


def test_files_for_a_paper_agree_with_the_report_on_every_score():
    Path("logs/ours/push/seed0/log.csv").write_text("step,return\n0,0\n50,7\n100,nan\n")
    result = rlharness.report("logs", base_variant="sac", out="all.csv", paper="paper")
    names = {file.name for file in result.files}
    for figure in ("aggregates", "profile", "improvement", "sample-efficiency", "curves-1"):
        assert {f"{figure}.pdf", f"{figure}.svg"} <= names
    assert b"/MediaBox [ 0 0 234 " in Path("paper/profile.pdf").read_bytes()  # 3.25 inches.
    compiles("paper/tasks", "paper/aggregates", "paper/differences")

    numbers = pd.read_csv("all.csv").query("group == 'ours' and env == 'push'")
    means = numbers.query("criterion == 'final' and quantity in ('mean', 'metric')")["value"]
    (in_paper,) = pd.read_csv("paper/tasks.csv").query("variant == 'ours' and env == 'push'")[
        "mean"
    ]
    assert [*means, in_paper] == pytest.approx([(0 + 1800 + 2000 + 2200 + 2400) / 5] * 4)


def test_any_name_compiles_as_text():
    letters = "".join(map(chr, [*range(32, 0x250), *range(0x391, 0x3CA), 0x2013, 0x5B9E]))
    names = [r"\input{absent}", "[1]", "*a", "a_b & 5% #1 $x^2$", *re.findall(".{1,30}", letters)]
    table = Table(["name", "n"], [[name, -1.5] for name in names * 2])
    text = render_latex(PaperTable("names", "a\n\\input{absent}", table, table))
    assert r"a\_b \& 5\% \#1 \$x{\textasciicircum}2\$ & $-$1.5 \\" in text
    Path("names.tex").write_text(text)
    compiles("names")


def test_imported_runs_keep_their_variants_and_are_deleted_only_when_confirmed():
    rlharness.import_runs("logs", name="kept")
    assert rlharness.compare("kept", base_variant="sac").verdict == "regressed"
    assert len(rlharness.list_runs("kept", variant="sac", where={"optim.lr": 0.1})) == 4
    refused = cli(".", "delete", "kept", "--env", "push", input="y\n")
    assert (refused.returncode, len(rlharness.list_runs("kept"))) == (2, 20)
    assert "to delete 10 runs of 'kept', add --yes" in refused.stderr
    deleted = rlharness.delete_runs("kept", env="push", variant="ours", seeds="0-1", yes=True)
    assert sorted((run.variant, run.env, run.seed) for run in deleted) == [
        *(("ours", "push", 0), ("ours", "push", 1))
    ]
    assert len(rlharness.list_runs("kept")) == 18
    with pytest.raises(rlharness.UsageError, match="nothing was deleted"):
        rlharness.delete_runs("kept", seeds="9", yes=True)
    for answer, left in ((b"\n", 18), (b"y\n", 10)):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        with os.fdopen(terminal) as stdin, pytest.MonkeyPatch.context() as patch:
            patch.setattr("sys.stdin", stdin)
            main(["delete", "kept", "--env", "push"])
        os.close(keyboard)
        assert len(rlharness.list_runs("kept")) == left


def test_a_page_of_many_tasks_and_odd_names_works_on_a_phone():
    odd = "<img src=x> & $a_b$"
    rows = product(("sac", odd), [odd, *"bcdef"], range(2), (0, 100))
    lines = [f"{variant},{task},{seed},{step},{step + seed}" for variant, task, seed, step in rows]
    Path("all.csv").write_text("\n".join(["agent,task,seed,step,return", *lines, ""]))
    result = rlharness.report("all.csv")
    assert result.summary == "24 runs of 2 variants on 6 tasks."
    with chromium() as browser:
        page = open_sound_page(browser, result.report)
        assert odd in page.inner_text("table >> nth=0")
        assert page.locator("img[src=x]").count() == 0
