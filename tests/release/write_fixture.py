"""Write a project with one of each stored thing, for later releases to open.

Run this file with the interpreter of the release that is to be recorded, with its environment
first on the PATH, and give it the folder to write `project.tar.xz` and `studies.json` into.
"""

import contextlib
import gzip
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from pathlib import Path

import psutil

import rlharness

TRAIN = """\
import torch
weight = torch.ones(2, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    (weight**2).sum().backward()
    optimizer.step()
"""
STUDY = """\
experiment = "toy.toml"
seeds = "0-1"
held_out_seeds = "100-102"

[space]
learning_rate = [0.01, 0.3]
"""
SCRIPT = """\
import json, sys
seed, gain, out = int(sys.argv[1]), float(sys.argv[2]), sys.argv[3]
open(f"{out}/log.csv", "w").write(f"step,reward\\n10,0\\n20,{gain + seed % 3 / 10}\\n")
json.dump({"gain": gain}, open(f"{out}/policy.json", "w"))
"""
SCRIPT_STUDY = """\
command = "python script.py {seed} {gain} {out}"
seeds = "0-1"
held_out_seeds = "100-102"
settings = { gain = 1 }
space = { gain = [1, 5] }
"""
COMMANDS = [
    "run toy.toml --seeds 0-2 --name first --jobs 1",
    "run --seeds 0-1 --name first-script --set gain=2 -- python script.py {seed} {gain} {out}",
    "import logs --name first-logs",
    "compare first first-logs",
    "check --name first-check -- python train.py",
]
KILLED = {
    "killed": "toy.toml --set brake=brake total_env_steps=60000",
    "killed-ppo": "ppo-benchmark --set total_env_steps=20480 hidden_sizes=[8] eval_episodes=1",
}


def commit(files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for words in (("init", "-q", "--template="), ("add", "-A"), ("commit", "-qm", "A change")):
        subprocess.run(["git", *identity, *words], check=True)


def answer(command):
    verb, *words = command.split()
    done = subprocess.run(
        [sys.executable, "-m", "rlharness", verb, "--json", *words], stdout=subprocess.PIPE
    )
    return json.loads(done.stdout)


def kill_after_a_checkpoint(name, words):
    """Kill a run with all of its processes, so that its checkpoint stays in the outbox."""
    options = ("checkpoint_every_seconds=0", "--name", name)
    before = set(Path().glob(".rlharness/outbox/*/*/*.snapshot"))
    driver = psutil.Popen([sys.executable, "-m", "rlharness", "run", *words.split(), *options])
    while not set(Path().glob(".rlharness/outbox/*/*/*.snapshot")) - before:
        time.sleep(0.005)
    driver.suspend()
    for process in (*driver.children(recursive=True), driver):
        process.kill()
    driver.wait()


def without_local_paths(text):
    places = {
        Path.cwd(): "/project",
        Path(sys.prefix): "/environment",
        Path(sys.base_prefix): "/python",
        Path(rlharness.__file__).parents[2]: "/rlharness",
        Path(sys.prefix).parent: "/rlharness",
        Path.home(): "/home",
    }
    for path, neutral in places.items():
        text = text.replace(str(path), neutral)
    return re.sub(rf"\b{re.escape(os.uname().nodename)}\b", "host", text)


def scrubbed(name, data):
    if name.endswith(".gz"):
        return gzip.compress(scrubbed(name.removesuffix(".gz"), gzip.decompress(data)), mtime=0)
    is_text = re.search(r"\.(json|md|html|csv|toml|txt)$", name)
    return without_local_paths(data.decode()).encode() if is_text else data


def scrub(folder):
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        if path.suffix == ".db":
            with contextlib.closing(sqlite3.connect(path)) as database:
                statements = without_local_paths("\n".join(database.iterdump()))
            path.unlink()
            with contextlib.closing(sqlite3.connect(path)) as database:
                database.executescript(statements)
        elif path.suffix == ".snapshot":
            with zipfile.ZipFile(path) as archive:
                files = {name: scrubbed(name, archive.read(name)) for name in archive.namelist()}
            with zipfile.ZipFile(path, "w") as archive:
                for name, data in files.items():
                    archive.writestr(name, data)
        else:
            path.write_bytes(scrubbed(path.name, path.read_bytes()))


def write(target):
    logs = {f"logs/{seed}.csv": f"step,reward\n100,0\n200,{seed}\n" for seed in range(3)}
    toy = (Path(__file__).parents[1] / "toy_trainer.py").read_text()
    files = {"toy.py": toy, "toy.toml": 'trainer = "toy:StackedToy"\n', "script.py": SCRIPT}
    studies = {"study.toml": STUDY, "script-study.toml": SCRIPT_STUDY}
    commit({**logs, **files, **studies, "train.py": TRAIN, ".gitignore": "__pycache__/\nbrake/\n"})
    commit({"train.py": TRAIN.replace("lr=0.1", "lr=0.2")})
    Path("train.py").write_text(TRAIN.replace("lr=0.1", "lr=0.3"))
    Path("toy.py").write_text(f"{toy}\n# This line is not committed.\n")
    for command in COMMANDS:
        assert "error" not in answer(command), command
    summaries = {name: answer(f"study {name} --jobs 1")["summary"] for name in studies}
    Path("brake").mkdir()
    for name, words in KILLED.items():
        kill_after_a_checkpoint(name, words)
    for folder in ("brake", "__pycache__", ".rlharness/cache", ".rlharness/reports"):
        shutil.rmtree(folder, ignore_errors=True)
    scrub(Path(".rlharness"))
    with tarfile.open(target / "project.tar.xz", "w:xz") as archive:
        archive.add(
            ".", "project", filter=lambda entry: entry.replace(uname="", gname="", deep=False)
        )
    (target / "studies.json").write_text(json.dumps(summaries, indent=1) + "\n")


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write(target)
