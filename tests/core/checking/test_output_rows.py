"""Real files and texts of a base, a head and a control run, from their rows to the verdict."""

import bz2
import csv
import gzip
import io
import json
import lzma
import pickle
import random
import shlex
import tarfile
import warnings
import zipfile
from collections import OrderedDict
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import tomli_w
import torch
import torch.distributed.checkpoint
import yaml
from torch.utils.tensorboard import SummaryWriter

from rlharness_core.checking.compare.outputs.comparing import Measure, compare_outputs
from rlharness_core.checking.compare.outputs.files import Written
from rlharness_core.checking.decide.outputs import compare_outputs as decide_outputs
from rlharness_core.checking.decide.verdict import judge
from rlharness_core.checking.model.allowing import Allowed
from rlharness_core.checking.model.evidence import Evidence
from rlharness_core.checking.model.ledger import Ledger
from rlharness_core.checking.model.orders import Conditions, Control, Digests, Lockstep, Outputs
from rlharness_core.checking.model.trace import OUTPUTS, Trace
from rlharness_core.probe.wire.records import PRINTED_FILE, Logged

NAMES = [
    *("loss", "retrieval_loss", "eval_return", "fps", "elapsed_time", "start_time", "rng_state"),
    *("generator", "git_commit", "version", "lr", "train_runtime", "step_time", "t", "fused", "é"),
]
"""Most sound like something that may differ between runs."""
WRITERS = {}
"""Each is given a run and a table: by name, three numbers."""


class Output:
    """What a run leaves behind."""

    def __init__(self, folder):
        self.out, self.trace = folder / OUTPUTS / "out", Trace(folder)
        self.out.mkdir(parents=True)

    def print(self, *lines):
        with (self.trace.folder / f"{PRINTED_FILE}-0").open("a") as file:
            print(*lines, sep="\n", file=file)

    def __setitem__(self, name, content):
        (self.out / name).parent.mkdir(exist_ok=True)
        (self.out / name).write_bytes(content.encode() if isinstance(content, str) else content)


def writer(name):
    return lambda function: WRITERS.setdefault(name, function)


def file_of(name, content):
    writer(name)(lambda run, table: run.__setitem__(name, content(table)))


def rows(table):
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def tensors(table):
    return {name: torch.tensor(values) for name, values in table.items()}


def arrays(table):
    return {name: np.array(values) for name, values in table.items()}


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def table_text(table, delimiter=",", header=True):
    lines = [list(table)] * header + [row.values() for row in rows(table)]
    csv.writer(file := io.StringIO(), delimiter=delimiter).writerows(lines)
    return file.getvalue()


def sentences(table):
    return [", ".join(f"{name} = {value}" for name, value in row.items()) for row in rows(table)]


def in_zip(table, file):
    with zipfile.ZipFile(file, "w") as archive:
        for name, values in tensors(table).items():
            archive.writestr(f"{name}.pth", saved(lambda inner, v=values: torch.save(v, inner)))


def in_folders(table, file):
    with zipfile.ZipFile(file, "w") as archive:
        for name, values in table.items():
            archive.writestr(f"{name}/data.pkl", pickle.dumps(values))


def in_tar(table, file):
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for name, values in table.items():
            (member := tarfile.TarInfo(name)).size = len(data := json.dumps(values).encode())
            archive.addfile(member, io.BytesIO(data))


def old_torch(table, file):
    torch.save(tensors(table), file, _use_new_zipfile_serialization=False)


file_of("a.pt", lambda t: saved(lambda file: torch.save(tensors(t), file)))
file_of("old.pt", lambda t: saved(lambda file: old_torch(t, file)))
file_of("a.safetensors", lambda t: safetensors.numpy.save(arrays(t)))
file_of("a.npz", lambda t: saved(lambda file: np.savez_compressed(file, **arrays(t))))
file_of("table.npy", lambda t: saved(lambda file: np.save(file, np.array([*t.values()]).T)))
file_of("stream.npy", lambda t: saved(lambda f: [np.save(f, a) for a in arrays(t).values()]))
file_of("stream.pkl", lambda t: b"".join(map(pickle.dumps, t.items())))
file_of("a.pkl.gz", lambda t: gzip.compress(pickle.dumps(arrays(t))))
file_of("a.pkl.bz2", lambda t: bz2.compress(pickle.dumps(t)))
file_of("a.csv.xz", lambda t: lzma.compress(table_text(t).encode()))
file_of("a.zip", lambda t: saved(lambda file: in_zip(t, file)))
file_of("folders.zip", lambda t: saved(lambda file: in_folders(t, file)))
file_of("a.tar.gz", lambda t: saved(lambda file: in_tar(t, file)))
file_of("a.json", json.dumps)
file_of("rows.json", lambda t: json.dumps(rows(t)))
file_of("a.jsonl", lambda t: "Starting\n" + "\n".join(map(json.dumps, rows(t))))
file_of("a.yaml", lambda t: yaml.dump_all({name: values} for name, values in t.items()))
file_of("a.toml", tomli_w.dumps)
file_of("a.csv", lambda t: "\ufeff" + table_text(t))
file_of("a.tsv", lambda t: table_text(t, "\t"))
file_of("bare.csv", lambda t: table_text(t, header=False))
file_of("wide.csv", lambda t: "first\n" + table_text(t, header=False))
file_of("comments.csv", lambda t: "".join(f"# {line}\n" for line in sentences(t)) + "a\n1\n")
file_of("numbers.txt", lambda t: table_text(t, " ", header=False))
file_of("a.log", lambda t: "\n".join(sentences(t)))
file_of("a.bin", lambda t: b"".join(a.tobytes() + bytes(16) for a in arrays(t).values()))
writer("printed")(lambda run, table: run.print(*sentences(table)))


@writer("logger")
def _(run, table):
    run.trace.logged += [(0, Logged("a logger", at, row)) for at, row in enumerate(rows(table))]


@writer("tensorboard")
def _(run, table):
    with SummaryWriter(run.out) as board:
        for number, (name, values) in enumerate(table.items()):
            for step, value in enumerate(values):
                if number % 3 == 2:
                    board.add_text(name, f"{name} is {value}", step)
                else:
                    [board.add_scalar, board.add_histogram][number % 3](name, np.array(value), step)


@writer("distributed")
def _(run, table):
    with warnings.catch_warnings(action="ignore"):
        torch.distributed.checkpoint.save(tensors(table), checkpoint_id=run.out, no_dist=True)


@writer("traced")
def _(run, table):
    with warnings.catch_warnings(action="ignore"):
        constants = tensors(table).values()
        torch.jit.trace(lambda x: sum(x * c for c in constants), torch.ones(3)).save(
            f"{run.out}/f.pt"
        )


@writer("links")
def _(run, table):
    for name, values in table.items():
        (run.out / name).symlink_to("-".join(map(str, values)))


def finding(tmp_path, base, head, control=None, *, after_rounding=False, allow=()):
    """Each of the three is a function that fills an `Output`. The control is the base's."""
    written = []
    for fill in (base, head, control or base):
        fill(run := Output(tmp_path / str(len(list(tmp_path.iterdir())))))
        written.append(Written(run.trace, tmp_path))
    conditions = Conditions(0, 1)
    runs = Lockstep(conditions) if after_rounding else Digests(conditions)
    ledger = compare_outputs(*written[:2], Measure(1e-4, after_rounding))
    moved = Ledger(tuple(compare_outputs(*written[::2], Measure(is_symmetric=True)).open_rows))
    evidence = Evidence({Outputs(runs): ledger, Outputs(Lockstep(conditions), True): ledger})
    evidence |= {Control(runs, attempt): moved for attempt in range(2)}
    return judge(decide_outputs(evidence, Ledger(runs=runs), Allowed.parse(allow)))


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize("seed", range(4))
def test_no_altered_value_passes_under_any_name_while_a_clock_does(tmp_path, form, seed):
    rng = random.Random(f"{form} {seed}")
    *names, clock = rng.sample(NAMES, 4)
    table = {name: [round(rng.uniform(1, 9), 4) for _ in range(3)] for name in names}

    def run(values, now):
        times = [now + rng.random() for _ in range(3)]
        return lambda output: WRITERS[form](output, {**values, clock: times})

    def judged(values):
        sides = run(table, 10), run(values, 20), run(table, 3e7)
        return finding(tmp_path, *sides, after_rounding=seed % 2 == 1)

    assert judged(table).passes
    for name in names:
        altered, at = list(table[name]), rng.randrange(3)
        altered[at] = round(altered[at] * rng.choice([-1, 0, 1.01, 9]), 5)
        assert not judged({**table, name: altered}).passes, (name, at)


def printing(*lines):
    return lambda run: run.print(*lines)


@pytest.mark.parametrize(
    ("base", "head", "verdict"),
    [
        (["score 0.5"], ["The final result is: 0.5!"], "identical"),
        (["step 1 loss 0.5"], ["step 1 kl 3 loss 0.5", "done"], "identical"),
        (["loss 0.5", "loss 0.7"], ["loss 0.5", "loss 0.6", "loss 0.7"], "identical"),
        (["loss 0.512", "debug 7"], ["loss 0.51249"], "identical"),
        (["1000 steps"], ["1,000 steps"], "identical"),
        (["score 0.5"], ["score 0.53"], "changed"),
        (["score 0.5"], ["final score: 0.7"], "changed"),
        (["score 0.5"], ["score nan"], "changed"),
        (["loss 0.5", "loss 0.7"], ["loss 0.7", "loss 0.5"], "changed"),
        (["loss 0.5", "loss 0.7"], ["loss 0.6"], "changed"),
    ],
)
def test_printed_numbers_count_and_their_wording_does_not(tmp_path, base, head, verdict):
    assert finding(tmp_path, printing(*base), printing(*head)).verdict == verdict


def writing(files):
    return lambda run: [run.__setitem__(name, content) for name, content in files.items()]


def test_a_series_against_the_clock_keeps_its_values_compared(tmp_path):
    def log(steps, last=2):
        return writing({"log.csv": f"step,reward\n{steps[0]},1\n{steps[1]},{last}\n"})

    assert finding(tmp_path, log([0, 1]), log([2, 4]), log([70, 80])).passes
    assert not finding(tmp_path, log([0, 1]), log([2, 4], last=3), log([70, 80])).passes


def test_an_ordered_dict_in_yaml_is_compared_by_its_keys(tmp_path):
    def settings(**values):
        return writing({"args.yml": yaml.dump(OrderedDict(values))})

    base = settings(rate=0.1, seed=1)
    assert finding(tmp_path, base, settings(group=None, rate=0.1, seed=1)).passes
    found = finding(tmp_path, base, settings(group=None, rate=0.2, seed=1))
    assert [row.name for row in found.ledger.open_rows] == ["rate"]


def test_a_name_is_noise_only_in_the_part_that_moves(tmp_path):
    base, control = (writing({f"run_{now}/best.json": "[1]"}) for now in (100, 999))
    assert finding(tmp_path, base, writing({"run_104/best.json": "[1]"}), control).passes
    assert not finding(tmp_path, base, writing({"run_104/last.json": "[1]"}), control).passes
    assert not finding(tmp_path, base, writing({}), control).passes


@pytest.mark.parametrize(
    ("after_rounding", "verdict"), [(False, "changed"), (True, "inconclusive")]
)
def test_unread_bytes_that_differ_are_no_pass(tmp_path, after_rounding, verdict):
    base, head = (writing({"export.bin": data}) for data in (b"\0\1", b"\0\2"))
    assert finding(tmp_path, base, head, after_rounding=after_rounding).verdict == verdict


def checkpoints(schedule, weight=1.0, kl=0.5):
    files = {f"model_{n}.pkl": {"schedule": schedule, "weight": weight * n} for n in (1, 2, 3)}
    files = {name: pickle.dumps(value) for name, value in files.items()}
    return writing(files | {"kl.csv": f"1,{kl}\n", "loss.csv": f"1,{weight}\n"})


def test_advice_passes_on_the_next_try_and_excuses_nothing_else(tmp_path):
    base, head = checkpoints("a function"), checkpoints("a class", kl=0.7)
    words = shlex.split(finding(tmp_path, base, head).advice.split("`")[1])[1::2]
    assert sorted(words) == ["metrics:kl.csv#column 2", "saved:*.pkl#schedule"]
    assert finding(tmp_path, base, head, allow=words).passes
    found = finding(tmp_path, base, checkpoints("a class", 2.0, 0.7), allow=words)
    assert {row.name for row in found.ledger.open_rows} == {"weight", "column 2"}
    assert not finding(tmp_path, base, head, allow=["metrics:column 2", "saved"]).passes


def test_a_printed_or_saved_copy_goes_with_its_metric_only_if_it_has_its_values(tmp_path):
    def run(kl, copy):
        def fill(output):
            output["log.csv"], output["last.json"] = f"train/kl\n{kl}\n", f'{{"kl": {copy}}}'
            output.print(f"| kl | {kl:.3f} |")

        return fill

    allow = ["metrics:train/kl"]
    assert finding(tmp_path, run(0.25, 0.25), run(0.5, 0.5), allow=allow).allowed == allow
    assert not finding(tmp_path, run(0.25, 0.25), run(0.5, 7.0), allow=allow).passes


def test_a_copy_of_a_changed_source_file_is_no_difference(tmp_path):
    sides = []
    for name, source in (("base", b"x = y / 2\n"), ("head", b"x = y * 0.5\n")):
        (run := Output(tmp_path / name))["code.txt"] = source
        sides.append(Written(run.trace, tmp_path, copies={source: "train.py"}))
    assert not compare_outputs(*sides, Measure()).open_rows
    assert compare_outputs(sides[0], replace(sides[1], copies={}), Measure()).open_rows
