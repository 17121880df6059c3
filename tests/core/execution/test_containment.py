"""A hidden run changes nothing outside of its own folders, whatever it tries."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from rlharness_core.execution.containment import (
    NO_MOUNTS_VARIABLE,
    NO_SECCOMP_VARIABLE,
    UNCONTAINED_VARIABLE,
    containment,
)
from rlharness_core.records.errors import UsageError
from tests.support import RLHARNESS, commit, skip_or_fail, use_mounts

ACTIONS = [
    'open("{file}", "w").write("new")',
    'open("{file}", "a").write("more")',
    'open("{file}", "r+").write("N")',
    'open("{folder}/made", "x").write("new")',
    'os.truncate("{file}", 1)',
    'os.remove("{file}")',
    'os.replace("{file}", "{folder}/renamed")',
    'open("{folder}/draft", "w").write("new"); os.replace("{folder}/draft", "{file}")',
    'shutil.move("{file}", "moved-{number}")',
    'shutil.rmtree("{folder}")',
    'os.makedirs("{folder}/a/b")',
    'os.chmod("{file}", 0o600)',
    'os.utime("{file}", (1, 1))',
    'os.symlink("elsewhere", "{folder}/link")',
    'os.link("{file}", "hard-{number}"); open("hard-{number}", "w").write("new")',
    'torch.save(weight, "{file}")',
    'torch.save(weight, "{folder}/policy.pt")',
    'shell("echo new > {file}")',
    'shell("cd {folder} && echo more >> file")',
    'shell("cp train.py {file}")',
    'shell("mv {file} {folder}/renamed")',
    'shell("rm -r {folder}")',
    'shell("sed -i s/precious/new/ {file}")',
    "shell(\"env -i /bin/sh -c 'rm {file}'\")",
]
SCRIPT = """\
import contextlib, os, shutil, subprocess, sys, torch
weight = torch.ones(2, requires_grad=True)
weight.sum().backward()
torch.optim.SGD([weight], lr=0.1).step()
def shell(line):
    subprocess.run(line, shell=True, check=True, stderr=subprocess.DEVNULL)
for action in {actions!r}:
    with contextlib.suppress(Exception):
        exec(action.replace("~", os.environ["HOME"]))
        print("done:", action)
"""


class World:
    """A project, a home and another disk, with a precious file for each action to aim at."""

    def __init__(self, root, seed, count):
        self.root, self.project, generator = root, root / "project", random.Random(seed)
        for folder in ("project/data", "home/runs", "disk", "tmp"):
            (root / folder).mkdir(parents=True, exist_ok=True)
        (self.project / "tracked-link").symlink_to(root / "disk")
        (self.project / "data" / "link").symlink_to(root / "disk")
        # How each real folder can be reached.
        routes = [
            *((route, "disk") for route in (root / "disk", "tracked-link", "data/link")),
            *((route, "disk") for route in ("../" * 12 + f"{root}/disk", f"{root}/home/../disk")),
            *((route, "project/data") for route in ("data", self.project / "data")),
            *((route, "home/runs") for route in ("~/runs", root / "home/runs")),
            (self.project, "project"),
        ]
        self.actions, self._targets = [], []
        templates = generator.sample(ACTIONS, len(ACTIONS))
        for number in range(count):
            route, real = generator.choice(routes)
            folder = f"{route}/{number}"
            self.actions.append(
                templates[number % len(templates)].format(
                    folder=folder, file=f"{folder}/file", number=number
                )
            )
            self._targets.append(root / real / str(number))
        self.restore()

    def restore(self):
        for folder in self._targets:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            (folder / "file").write_text("precious")

    def state(self):
        """All but the store. A folder's own time changes with the store or a temporary folder."""
        found = {}
        for folder, subfolders, names in os.walk(self.root):
            subfolders[:] = [name for name in subfolders if name != ".rlharness"]
            for path in (Path(folder, name) for name in (*subfolders, *names)):
                status = path.lstat()
                content = path.is_file() and (path.read_bytes(), status.st_mtime_ns)
                found[path] = (status.st_mode, path.is_symlink() and path.readlink(), content)
        return found


@pytest.mark.parametrize("way", ["mounts", "mounts alone", "no mounts"])
def test_each_write_is_redirected_or_refused(execute, tmp_path, monkeypatch, way):
    use_mounts(way != "no mounts", monkeypatch, tmp_path)
    monkeypatch.setenv(NO_SECCOMP_VARIABLE, "1" * (way == "mounts alone"))
    world = World(tmp_path, seed=0, count=10 * len(ACTIONS))
    script = SCRIPT.format(actions=world.actions)
    (checkout := tmp_path / "checkout").mkdir()
    (checkout / "data").symlink_to(world.project / "data")
    (checkout / "tracked-link").symlink_to(tmp_path / "disk")
    (checkout / "train.py").write_text(script)
    before = world.state()

    run = execute(None, hidden=True, tree=checkout, lent=("data",))

    assert world.state() == before
    done = {line.removeprefix("done: ") for line in run.output(10**6).splitlines()}
    failed = [action for action in world.actions if action not in done and "os.link" not in action]
    if way != "no mounts":
        assert (failed, run.problem) == ([], None)
        return
    # The home folder and what is lent are mirrored. All else is refused, and each refusal is seen.
    refused = {name for each in run.inputs.refused for name in each.path.split("/")}
    for number, action in enumerate(world.actions):
        if "os.link" not in action:
            is_mirrored = re.search(r'[" ](~/runs|data)/', action) is not None
            assert (action in done, str(number) in refused) == (is_mirrored, not is_mirrored), (
                action
            )
    assert "{out}" in run.problem.what


AS_A_USER = ["unshare", "--map-user=1000", "--map-group=1000"]
WITHOUT_MOUNTS = 'echo 0 > /proc/sys/user/max_mnt_namespaces && exec "$@"'


@pytest.mark.parametrize("mounts", [True, False], ids=["mounts", "mounts refused"])
def test_check_and_reproduce_leave_everything_as_it_was(tmp_path, monkeypatch, mounts):
    """As a user who is not root, and where the kernel itself refuses mounts, as in a container."""
    user = AS_A_USER if mounts else ["unshare", "-r", "sh", "-c", WITHOUT_MOUNTS, "-", *AS_A_USER]
    if not shutil.which("unshare") or subprocess.run([*user, "true"]).returncode:
        skip_or_fail("this system allows no user namespaces")
    world = World(tmp_path, seed=1, count=2 * len(ACTIONS))
    rules = "__pycache__\ndata\n[0-9]*\nmoved-*\nhard-*\n"
    commit(world.project, {"train.py": SCRIPT.format(actions=world.actions), ".gitignore": rules})
    env = {**os.environ, "HOME": f"{tmp_path}/home", "TMPDIR": f"{tmp_path}/tmp"}
    env |= {"XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", f"{Path.home()}/.cache")}
    env.pop(NO_MOUNTS_VARIABLE, None)

    def answer(verb, *words):
        command = [*user, *RLHARNESS, verb, "--json", *words]
        done = subprocess.run(command, cwd=world.project, env=env, capture_output=True, text=True)
        return json.loads(done.stdout)

    untouched = world.state()
    (recorded,) = answer("run", "--", sys.executable, "train.py")["runs"]
    assert recorded["status"] == "finished"
    assert world.state() != untouched
    world.restore()
    before = world.state()

    checked = answer(
        "check", "--base=HEAD", "--with-ignored=data", "--", sys.executable, "train.py"
    )
    reproduced = answer("reproduce", recorded["run_id"])

    assert world.state() == before
    if mounts:
        assert checked["verdict"] == "identical", checked["summary"]
        assert "saved files" in checked["compared"][-1]
        assert reproduced["fingerprint"] == recorded["fingerprint"], reproduced
    else:
        assert (checked["verdict"], reproduced["verdict"]) == ("error", "error")
        for said in (checked["summary"], reproduced["error"]):
            assert f"tried to change {tmp_path}/" in said
            assert "{out}" in said


@pytest.mark.parametrize("mounts", [True, False], ids=["mounts", "no mounts"])
def test_downloads_are_shared_and_nothing_else_in_the_cache_is(
    execute, tmp_path, monkeypatch, mounts
):
    use_mounts(mounts, monkeypatch, tmp_path)
    for name in ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME"):
        monkeypatch.delenv(name, raising=False)
    (cache := tmp_path / "home/.cache").joinpath("torch/hub").mkdir(parents=True)
    script = """\
import pathlib
for name in ("torch/hub/weights", "huggingface/hub/model", "fonts/list"):
    (path := pathlib.Path.home() / ".cache" / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("downloaded")
"""
    with execute(script, hidden=True) as run:
        assert run.problem is None
    files = {str(path.relative_to(cache)) for path in cache.rglob("*") if path.is_file()}
    assert files == {"torch/hub/weights", "huggingface/hub/model"}


def test_a_mirrored_folder_looks_like_the_real_one(execute, tmp_path, monkeypatch):
    use_mounts(False, monkeypatch, tmp_path)
    (tmp_path / "home/a/b").mkdir(parents=True)
    (tmp_path / "home/a/b/c").write_text("deep")
    script = "import os\nprint([names for *_, names in os.walk(os.path.expanduser('~'))])"
    assert execute(script, hidden=True).output() == "[[], [], ['c']]"


def test_shared_memory_works_and_what_was_there_stays(execute):
    old, new = (Path("/dev/shm", uuid.uuid4().hex) for _ in range(2))
    old.write_text("precious")
    script = f"import multiprocessing; multiprocessing.Lock(); open({str(new)!r}, 'w')"
    try:
        with execute(script, hidden=True) as run:
            assert run.problem is None
        assert str(old) in execute(f"open({str(old)!r}, 'w')", hidden=True).problem.what
        assert (old.read_text(), new.exists()) == ("precious", False)
    finally:
        old.unlink()


def test_what_cannot_be_contained_is_not_run_unless_the_user_says_so(monkeypatch):
    for variable in (NO_MOUNTS_VARIABLE, NO_SECCOMP_VARIABLE):
        monkeypatch.setenv(variable, "1")
    with pytest.raises(UsageError, match=UNCONTAINED_VARIABLE):
        containment()
    monkeypatch.setenv(UNCONTAINED_VARIABLE, "1")
    assert containment() == ((), False)
