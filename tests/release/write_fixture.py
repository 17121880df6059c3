"""Write a project with one of each stored thing, and list the public names, for later releases.

Run this file with the interpreter of the release that is to be recorded, with its environment
first on the PATH, and give it the folder to write `project.tar.xz` and `surface.json` into.
"""

import contextlib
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
from pathlib import Path

import psutil
import surface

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
    installed = str(Path(rlharness.__file__).parents[2])
    for path, neutral in ((os.getcwd(), "/project"), (installed, "/rlharness")):  # noqa: PTH109
        text = text.replace(path, neutral)
    return text.replace(os.uname().nodename, "host")


def scrub(folder):
    for path in folder.rglob("*"):
        if path.suffix == ".db":
            with contextlib.closing(sqlite3.connect(path)) as database:
                statements = without_local_paths("\n".join(database.iterdump()))
            path.unlink()
            with contextlib.closing(sqlite3.connect(path)) as database:
                database.executescript(statements)
        elif re.fullmatch(r"\.(json|md|html|csv|toml|txt)", path.suffix):
            path.write_text(without_local_paths(path.read_text()))


def write(target):
    logs = {f"logs/{seed}.csv": f"step,reward\n100,0\n200,{seed}\n" for seed in range(3)}
    toy = (Path(__file__).parents[1] / "toy_trainer.py").read_text()
    files = {"toy.py": toy, "toy.toml": 'trainer = "toy:StackedToy"\n', "study.toml": STUDY}
    commit({**logs, **files, "train.py": TRAIN, ".gitignore": "__pycache__/\nbrake/\n"})
    commit({"train.py": TRAIN.replace("lr=0.1", "lr=0.2")})
    Path("train.py").write_text(TRAIN.replace("lr=0.1", "lr=0.3"))
    Path("toy.py").write_text(f"{toy}\n# This line is not committed.\n")
    answers, run_id = {}, None
    for verb, command in surface.JSON_COMMANDS.items():
        answers[verb] = surface.answer(command.format(name="first", run_id=run_id))
        run_id = answers["run"]["runs"][0]["run_id"]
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
    listed = {
        "names": sorted(surface.names()),
        "json": {verb: sorted(set(surface.json_keys(a, verb))) for verb, a in answers.items()},
        "study_summary": answers["study"]["summary"],
    }
    (target / "surface.json").write_text(json.dumps(listed, indent=0) + "\n")


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write(target)
