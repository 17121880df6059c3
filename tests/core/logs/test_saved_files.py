"""Text logs as people save them give the clean file's curve, or a message with the cause."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlharness_core.logs.groups import read_group
from rlharness_core.records.errors import UsageError

CLEAN = "step,loss,episode_return\n1000,1.5,20.5\n2000,-0.5,1240.125\n3000,0.25,80.0\n4000,2,90.5\n"
POINTS = [(1000, 20.5), (2000, 1240.125), (3000, 80.0), (4000, 90.5)]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
RECORDS = "".join(json.dumps({"step": step, "return": value}) + "\n" for step, value in POINTS)
COMMENT = '#{"t_start": 1700000000.5, "env_id": "A-v0"}\n'
EPISODES = "20.5,1000,1.5\n1240.125,1000,2.5\n80.0,1000,3.5\n90.5,1000,4.5\n"
MONITOR = f"{COMMENT}r,l,t\n{EPISODES}"


def read(tmp_path, content, name="log.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_group(tmp_path / name).runs


def points(run, name="episode_return"):
    curve = run.curves[name]
    return list(zip(curve.env_steps.tolist(), curve.values.tolist(), strict=True))


SAME_TABLE = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252 title": f"Läufe für März\n{CLEAN}".encode("cp1252"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "no last line end": CLEAN.rstrip(),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("000;", ".000;").replace("1240", "1.240"),
    "thousands spaces": GERMAN.replace("000;", "\u00a0000;"),
    "thousands spaces and a point": CLEAN.replace("1240", "1 240").replace(",", ";"),
    "thousands commas": CLEAN.replace("1240.125", '"1,240.125"').replace("1000", '"1,000"'),
    "Excel's separator line": f"sep=;\n{GERMAN}",
    "letter case": CLEAN.upper(),
    "names as words": CLEAN.replace("step", "Total Timesteps").replace("e_r", "e R"),
    "line breaks in names": CLEAN.replace("step", '"env\nsteps"').replace("loss", '"loss\n(nats)"'),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": f"PPO, CartPole: return by step\n\n{CLEAN}",
    "metadata above": f"Steps,4000,\nSeed,3,\nstep,of training,\n\n{CLEAN}",
    "totals below": CLEAN + "Total,3,4\nMean,1,2\n",
    "units below": HEADER + "steps,nats,points\n" + "".join(ROWS),
    "numpy's header": f"# {CLEAN}",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "exponents": CLEAN.replace("1000", "1e3").replace("80.0", "8.0E+01"),
    "cut off in a row": CLEAN + "5000,0.",
    "cut off after a separator": CLEAN + "5000,0.1,",
    "cut off in the last cell": CLEAN + "5000,0.1,9",
    "cut off in a quoted cell": CLEAN + '"5000","0.',
    "cut off in the step": "return,step\n" + "".join(f"{v},{s}\n" for s, v in POINTS) + "7.5,50",
    "zeros after a crash": CLEAN + "\0" * 100,
    "restart": HEADER + ROWS[0] + "2000,0,-1\n3000,0,-1\n3500,0,-1\n" + "".join(ROWS[1:]),
    "restart of one row": HEADER + ROWS[0] + "2000,0,-1\n" + "".join(ROWS[1:]),
    "restart with a header": HEADER + "500,0,\n" + ROWS[0] + "2000,0,-1\n" + HEADER
    + "".join(ROWS[1:]),
    "newest first": HEADER + "".join(reversed(ROWS)),
    "NaN for no episode": CLEAN.replace("2000,", "1500,0,nan\n2000,") + "4500,0,nan\n",
    "long format": "key,value,step\n" + "".join(f"loss,1,{s}\nreturn,{v},{s}\n" for s, v in POINTS),
    "train and eval rows": "phase,step,reward\n"
    + "".join(f"train,{s},{v}\neval,{s},0\n" for s, v in POINTS),
    "episode lengths": "episode,return,length\n"
    + "".join(f"{index},{v},1000\n" for index, (_, v) in enumerate(POINTS)),
}  # fmt: skip
SAME_JSON = {
    "clean": RECORDS,
    "byte-order mark": RECORDS.encode("utf-8-sig"),
    "letter case": RECORDS.upper(),
    "empty lines": RECORDS.replace("\n", "\r\n \r\n"),
    "title": f"PPO on CartPole\n{RECORDS}",
    "settings first": '{"config": {"name": "x", "gamma": 0.99}}\n' + RECORDS,
    "cut off": RECORDS + '{"step": 5000, "ret',
    "restart": RECORDS.replace("80.0", "-1") + "".join(RECORDS.splitlines(keepends=True)[2:]),
    "array": json.dumps([json.loads(line) for line in RECORDS.splitlines()]),
    "numbers as text": "".join(f'{{"step": "{s}", "return": "{v}"}}\n' for s, v in POINTS),
    "verl": "".join(
        json.dumps({"step": s, "data": {"critic/score/mean": v}}) + "\n" for s, v in POINTS
    ),
    "RLlib": "".join(
        json.dumps({"env_runners": {"episode_return_mean": v}, "timesteps_total": s}) + "\n"
        for s, v in POINTS
    ),
}
SAME_MONITOR = {
    "clean": MONITOR,
    "no headers": EPISODES,
    "no comment": f"r,l,t\n{EPISODES}",
    "letter case and title": f"My run\n{COMMENT}R,L,T\n{EPISODES}".encode("utf-8-sig"),
    "through a German spreadsheet": '"#{""t_start"": 1700000000.5";" ""env_id"": ""A-v0""}";\n'
    + f"r,l,t\n{EPISODES}".replace(",", ";").replace(".", ","),
    "cut off": MONITOR + "77.0,10",
    "cut off in the time": MONITOR[:-3],
    "two files joined": MONITOR.replace("80.0,1000,3.5", f"{COMMENT}r,l,t\n80.0,1000,0.5"),
    "extra column": MONITOR.replace("r,l,t", "r,l,t,is_success").replace("5\n8", "5,True\n8")
    .replace("5\n1", "5,True\n1").replace("5\n9", "5,False\n9").replace("4.5\n", "4.5,True\n"),
}  # fmt: skip


@pytest.mark.parametrize(
    ("name", "content"),
    [
        pytest.param(name, content, id=f"{name}: {way}")
        for name, ways in [
            ("log.csv", SAME_TABLE),
            ("log.jsonl", SAME_JSON),
            ("monitor.csv", SAME_MONITOR),
        ]
        for way, content in ways.items()
    ],
)
def test_same_curve_as_the_clean_file(tmp_path, name, content):
    (run,) = read(tmp_path, content, name)
    assert points(run) == POINTS
    assert run.status == "finished"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.csv", "", "empty"),
        ("log.csv", HEADER, "no data points"),
        ("log.csv", "".join(ROWS), "no header"),
        ("log.csv", CLEAN.replace("step", "x"), "no step column among 'x', 'loss'"),
        ("log.csv", CLEAN.replace("80.0", "#DIV/0!"), "line 4: '#DIV/0!' under 'episode_return'"),
        ("log.csv", CLEAN + "Later,3,4\n", "line 6: 'Later' under 'step' is not a number"),
        ("log.csv", CLEAN.replace(".", ","), "line 2: 5 cells under a header of 3.*decimal commas"),
        ("log.csv", CLEAN.replace(",80.0\n", ""), "line 4: 4 cells"),
        ("log.csv", "step;return\n1.000;5\n2.000;6\n", "line 2: '1.000'.*thousands mark"),
        ("log.csv", "step,return\n0.5,5\n1.0,6\n", "'0.5' under 'step' is not a count"),
        ("log.csv", "step,return\n-1,5\n1e30,6\n", "'-1' under 'step' is not a count"),
        ("log.csv", "step,return,Return\n1,2,3\n", "two different columns are named 'return'"),
        ("log.csv", "seed,return\n1,2\n1,3\n", "a run has several rows"),
        ("log.csv", "seed,return\n1,2\n2,\n3,4\n", "run 'seed 2': the log is empty"),
        ("log.csv", "step,seed0,seed1\n1,2,\n2,3,\n", "'seed1' is empty"),
        ("log.csv", "Name,State,Runtime,global_step,reward\na,finished,5,9,1\n", "table of runs"),
        ("log.csv", CLEAN.replace("2000", '"2000'), "line 3: a quote is never closed"),
        (
            "log.csv",
            'step,"episode\nreturn"\n1,2\n2,x\n3,4\n',
            "line 4: 'x' under 'episode return'",
        ),
        ("log.xlsx", b"PK\3\4\x14\0\0\0 more", "not a text file"),
        ("log.jsonl", RECORDS.replace("80.0}", "80."), "line 3: not valid JSON"),
        ("log.jsonl", "[" * 100_000 + "\n{}\n", "nested too deeply"),
        ("config.json", '{"gamma": 0.99}', "not a series of records"),
        ("monitor.csv", MONITOR.replace("2.5\n", "2.5"), "line 4.*two writers"),
        ("monitor.csv", MONITOR.replace("80.0,1000", "80.0,1.5"), "line 5.*two writers"),
        ("monitor.csv", f"{COMMENT}r,l\n1,2\n", "no column 't'"),
        ("events.out.tfevents.1", CLEAN, "not a TensorBoard event file"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_message_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(UsageError, match=message) as error:
        read(tmp_path, content, name)
    assert str(tmp_path / name) in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (CLEAN + "5000,0.", "the last line, 6, is cut off"),
        (CLEAN + "5000,0.1,9.1", "no line end"),
        (CLEAN + "".join(ROWS[2:]), "steps repeat from 3,000"),
        (CLEAN + "".join(ROWS), "start over.*`seed` column"),
        (CLEAN + ",1,2\n", "rows without 'step' are left out: 1, from line 6"),
        ("step;return\n1;2,500\n", "',' is read as the decimal mark"),
        ("step,a - return,b - return\n1,2,3\n", "read as `RUN - METRIC`"),
        ("iteration,return,length\n1,2,30\n", "the axis is 'iteration'"),
        ("episode,return\n1,2\n2,3\n", "the axis is 'episode'"),
    ],
)
def test_what_was_left_out_or_assumed_is_said(tmp_path, capsys, content, note):
    read(tmp_path, content)
    assert re.search(note, capsys.readouterr().err)


def test_a_clean_file_needs_no_note(tmp_path, capsys):
    read(tmp_path, CLEAN)
    assert capsys.readouterr().err == ""


def test_several_episodes_at_each_step_are_averaged(tmp_path):
    (run,) = read(tmp_path, "step,return\n10,1\n10,3\n20,5\n20,9\n")
    assert points(run) == [(10, 2), (20, 7)]


def test_steps_beside_an_episode_number_can_be_lengths(tmp_path):
    lengths = [9, 7, 8, 6, 7, 5, 6]
    rows = "".join(f"{index},{length},1\n" for index, length in enumerate(lengths))
    (run,) = read(tmp_path, f"episode,steps,reward\n{rows}")
    assert run.curves["episode_return"].env_steps.tolist() == [9, 16, 24, 30, 37, 42, 48]


def test_tensorboard_s_download_names_the_metric_in_the_file_s_name(tmp_path):
    name = "run-PPO_1-tag-rollout_ep_rew_mean.csv"
    (run,) = read(tmp_path, "Wall time,Step,Value\n1.7e9,2048,21.5\n", name)
    assert points(run) == [(2048, 21.5)]


def chart_export(axis, columns, rows):
    """Each series has its two bands, and every cell is quoted."""
    header = [axis, *(f"{name}{band}" for name in columns for band in ("", "__MIN", "__MAX"))]
    body = [[row[0], *(cell for cell in row[1:] for _ in range(3))] for row in rows]
    return "\n".join(",".join(f'"{cell}"' for cell in row) for row in [header, *body]) + "\n"


def test_a_wandb_chart_is_one_run_for_each_series(tmp_path):
    columns = [f"{run} - {name}" for run in ("a - 1", "b") for name in ("_step", "episode_return")]
    rows = [(100, 0, 1.5, "", ""), (150, "", "", 0, 7), (200, 1, 2.5, 1, 8)]
    first, second = read(tmp_path, chart_export("global_step", columns, rows))
    assert (first.label, points(first)) == ("log.csv: a - 1", [(100, 1.5), (200, 2.5)])
    assert (second.label, points(second)) == ("log.csv: b", [(150, 7), (200, 8)])
    assert (set(first.curves), first.config) == ({"episode_return"}, {})


def test_wandb_runs_that_share_a_name_stay_apart(tmp_path):
    runs = read(tmp_path, chart_export("global_step", ["ppo - return"] * 2, [(100, 1, 2)]))
    assert [points(run) for run in runs] == [[(100, 1)], [(100, 2)]]


def test_wandb_s_own_step_gives_way_to_environment_steps(tmp_path):
    export = chart_export("Step", ["a - return", "a - global_step"], [(0, 5, 2048), (1, 6, 4096)])
    (run,) = read(tmp_path, export)
    assert (points(run), run.config) == ([(2048, 5), (4096, 6)], {})


def test_wandb_s_own_step_is_not_passed_off_as_environment_steps(tmp_path, capsys):
    (run,) = read(tmp_path, chart_export("Step", ["a - return"], [(0, 5), (1, 6)]))
    assert run.config == {"step_axis": "_step"}
    assert "Weights & Biases' own Step" in capsys.readouterr().err


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    sample=st.sampled_from([("a.csv", GERMAN), ("a.jsonl", RECORDS), ("monitor.csv", MONITOR)]),
    start=st.integers(0, 150),
    length=st.integers(0, 150),
    text=st.text('01-.,;"{}[]#\n\0 eEnaif', max_size=4),
)
def test_a_mangled_file_is_read_or_refused(tmp_path_factory, sample, start, length, text):
    name, content = sample
    mangled = content[:start] + text + content[start + length :]
    try:
        runs = read(tmp_path_factory.getbasetemp(), mangled, name)
    except UsageError as error:
        assert name in str(error)
    else:
        for curve in (curve for run in runs for curve in run.curves.values()):
            assert curve.env_steps.tolist() == sorted(set(curve.env_steps.tolist()))
            assert len(curve.values) == len(curve.env_steps) > 0


def test_a_grouped_wandb_chart_is_refused_for_what_it_is(tmp_path):
    header = ",".join(["Step", *(f"Group: ppo - return{band}" for band in ("", "__MIN", "__MAX"))])
    with pytest.raises(UsageError, match=r"mean of a group of runs.*turn grouping off"):
        read(tmp_path, f"{header}\n1,5,4,6\n2,7,6,8\n")


@pytest.mark.parametrize(
    "content",
    [
        "step,seed0,seed1\n10,1.5,3\n20,2,4\n",
        "Step;Seed 0;Seed 1;Mean\n10;1,5;3;2,25\n20;2;4;3\nAverage;1,75;3,5;2,6\n",
        "step,0,1\n10,1.5,3\n20,2,4\n",
        "step,return_0,return_1\n10,1.5,3\n20,2,4\n",
        "step,return_seed0,loss_seed0,return_seed1,loss_seed1\n10,1.5,9,3,9\n20,2,9,4,9\n",
        "seed,step,return\n0,10,1.5\n,20,2\n1,10,3\n,20,4\nTotal,60,10.5\n",
    ],
)
def test_seeds_side_by_side_or_above_a_total(tmp_path, content):
    assert [(run.seed, points(run)) for run in read(tmp_path, content)] == [
        (0, [(10, 1.5), (20, 2)]),
        (1, [(10, 3), (20, 4)]),
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [("log.csv", "seed,final_score\n0,1.5\n1,3\nmean,2.25\n"), ("sac_final.txt", "1.5e0\n3\n")],
)
def test_final_scores_without_steps(tmp_path, name, content):
    runs = read(tmp_path, content, name)
    assert [points(run) for run in runs] == [[(0, 1.5)], [(0, 3)]]
    assert runs[0].config == {"step_axis": "final scores"}


def test_rlkit_counts_the_steps_of_exploration(tmp_path):
    header = "evaluation/num steps total,exploration/num steps total,exploration/Average Returns"
    (run,) = read(tmp_path, f"{header},evaluation/Average Returns,Epoch\n5,100,1,2,0\n")
    assert (points(run), points(run, "eval_return")) == ([(100, 1)], [(100, 2)])
