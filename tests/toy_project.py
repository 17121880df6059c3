"""Projects that hold the toy trainer, and ways to watch and interrupt their runs."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

from rlharness_core.execution.killing import kill_family
from rlharness_core.experiments.loading import load_experiment
from rlharness_core.running.checkpoints import fingerprint
from rlharness_core.tracking.tracker import PRIVATE_BY_DEFAULT
from tests import toy_trainer
from tests.support import RLHARNESS

TOY_SOURCE = Path(toy_trainer.__file__).read_text()
SLOW_ENV_STEPS = 60_000
"""Two minutes with the brake on, and a blink without."""


def write_project(folder):
    folder.mkdir(exist_ok=True)
    (folder / "toy.py").write_text(TOY_SOURCE)
    (folder / "toy.toml").write_text('trainer = "toy:StackedToy"\n')
    return folder


def toy(seeds="0", trainer="toy:StackedToy", **settings):
    return load_experiment({"trainer": trainer, **settings}, seeds=seeds)


def by_hand(seed, **settings):
    """The fingerprint and the returns of a seed, with no harness around it."""
    trainer = toy_trainer.Toy(toy_trainer.ToyConfig(**settings), seed)
    returns = []
    while trainer.env_steps < trainer.config.total_env_steps:
        returns.append(trainer.update()["episode_return"])
    return fingerprint(trainer.state_dict()), returns


def as_by_hand(run, **settings):
    """Whether a result is that of an undisturbed seed."""
    returns = run.history.curves["episode_return"].values.tolist()
    return run.status == "finished" and (run.fingerprint, returns) == by_hand(run.seed, **settings)


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Brake:
    """Holds the toy back, and shows where each seed has got to."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.settings = {
            "brake": str(folder),
            "total_env_steps": SLOW_ENV_STEPS,
            "checkpoint_every_seconds": 0.05,
        }
        self.flags = [f"--set={key}={value}" for key, value in self.settings.items()]

    def marks(self, seed):
        """(env_steps, pid) of each update."""
        parts = [path.name.split("-") for path in self.folder.glob(f"{seed}-*")]
        return sorted((int(env_steps), int(pid)) for _, pid, env_steps in parts)

    def wait_for(self, seed, env_steps=300):
        """The process that has brought the seed this far."""
        return wait_until(lambda: [p for steps, p in self.marks(seed) if steps >= env_steps])[-1]

    def release(self):
        shutil.rmtree(self.folder.rename(self.folder.with_name(f"{self.folder.name}-off")))


@contextlib.contextmanager
def started(folder, *words, command=RLHARNESS, **options):
    """A command in the background, which does not outlive the block."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:  # As in a shell's background job.
        signal.signal(signal.SIGINT, signal.default_int_handler)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    with subprocess.Popen([*command, *map(str, words)], cwd=folder, **options) as process:
        try:
            yield process
        finally:
            kill_tree(process)


@contextlib.contextmanager
def mlflow_server(folder):
    """The port of a real `mlflow server`, which keeps its database and the files in the folder."""
    port = free_port()
    words = ("server", "--host=127.0.0.1", f"--port={port}", "--workers=1")
    words += ("--backend-store-uri=sqlite:///team.db", "--artifacts-destination=files")
    env = {**os.environ, **PRIVATE_BY_DEFAULT, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    options = {"env": env, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with started(folder, *words, command=[sys.executable, "-m", "mlflow"], **options):
        wait_until(lambda: is_listening(port))
        yield port


def kill_tree(process):
    """Kill a command and all that it started at once, as a power cut would."""
    if process.poll() is None:
        process.send_signal(signal.SIGSTOP)
        kill_family(process.pid)
    process.kill()
    process.wait()


def has_its_policy(run):
    """Whether the store has, byte for byte, the files that a `LargeToy` exports."""
    folder = Path(run.policy)
    weight = float((folder / "inner" / "weight.txt").read_text())
    ballast = toy_trainer.LargeToy(toy_trainer.ToyConfig(), run.seed).ballast
    files = [(folder / name).read_bytes() for name in ("ballast", "empty")]
    return files == [ballast, b""] and 3 * weight == run.history.curves["episode_return"].values[-1]
