"""What a check costs in time, memory and disk. Run: python -m benchmarks.check_costs [PART ...]"""

import argparse
import json
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from shutil import copytree, ignore_patterns
from typing import Any
from unittest import mock

import psutil

from rlharness_core.checking.check import run_check
from rlharness_core.checking.gather import gatherer
from rlharness_core.checking.model.options import build_request
from rlharness_core.execution.environment import PINNED
from rlharness_core.execution.hooks import probe_variables
from rlharness_core.probe.wire.options import ProbeOptions, Tracing

SB3_SCRIPT = """\
import argparse
import stable_baselines3
parser = argparse.ArgumentParser()
parser.add_argument("algorithm")
parser.add_argument("env")
parser.add_argument("env_steps", type=int)
args = parser.parse_args()
getattr(stable_baselines3, args.algorithm)("MlpPolicy", args.env, seed=0).learn(args.env_steps)
"""
LARGE_SCRIPT = """\
import sys, torch
torch.manual_seed(0)
model = torch.nn.Sequential(*(torch.nn.Linear(2000, 2000) for _ in range(int(sys.argv[1]))))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-5)
for _ in range(2):
    optimizer.zero_grad()
    model(torch.randn(4, 2000)).square().mean().backward()
    optimizer.step()
"""
RANKS_SCRIPT = """\
import torch
torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for _ in range(300):
    optimizer.zero_grad()
    model(torch.randn(4, 4)).square().sum().backward()
    optimizer.step()
"""
BUFFERS = "stable_baselines3/common/buffers.py"
EDITS = {
    "a rename": (BUFFERS, "last_gae_lam", "running_advantage"),
    "λ dropped": (BUFFERS, "* self.gae_lambda * next_non", "* next_non"),
    "the ratio as a quotient": (
        "stable_baselines3/ppo/ppo.py",
        "th.exp(log_prob - rollout_data.old_log_prob)",
        "th.exp(log_prob) / th.exp(rollout_data.old_log_prob)",
    ),
}
REGROUPED = ("large.py", ".square().mean()", ".div(3).square().mean().mul(9)")
ENDLESS_PPO = ("PPO", "CartPole-v1", "10000000")
REPEATS = 5


def git(repository: Path, *words: str) -> None:
    identity = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid")
    subprocess.run(["git", *identity, *words], cwd=repository, check=True, capture_output=True)


def make_repository(folder: Path) -> Path:
    spec = find_spec("stable_baselines3")
    assert spec and spec.origin, "run scripts/setup dev"
    copytree(Path(spec.origin).parent, folder / spec.name, ignore=ignore_patterns("__pycache__"))
    (folder / "train.py").write_text(SB3_SCRIPT)
    (folder / "large.py").write_text(LARGE_SCRIPT)
    for words in (("init",), ("add", "--all"), ("commit", "--message", "Base")):
        git(folder, *words)
    return folder


def bytes_under(*folders: Path) -> int:
    total = 0
    for place, _, names in (entry for folder in folders for entry in os.walk(folder)):
        for name in names:
            try:
                total += Path(place, name).lstat().st_size
            except FileNotFoundError:
                continue
    return total


def resident_bytes(process: psutil.Process) -> tuple[int, int]:
    """Of the driver, and of its largest child."""
    try:
        children = [child.memory_info().rss for child in process.children(recursive=True)]
        return process.memory_info().rss, max(children, default=0)
    except psutil.Error:
        return 0, 0


def check(
    repository: Path, edit: Sequence[str], *words: str, watch: bool = False
) -> tuple[str, float]:
    """Time the whole command. With `watch`, sample its memory and disk instead."""
    path = repository / edit[0]
    assert edit[1] in path.read_text(), edit
    path.write_text(path.read_text().replace(*edit[1:]))
    peaks = [0, 0, 0]
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as answer:
        started = time.monotonic()
        process = psutil.Popen(
            [sys.executable, "-m", "rlharness", "check", "--json", "--no-cache", *words],
            cwd=repository,
            env={**os.environ, "TMPDIR": scratch},
            stdout=answer,
            stderr=subprocess.DEVNULL,
        )
        while watch and process.poll() is None:
            disk = bytes_under(Path(scratch), repository / ".rlharness")
            peaks = list(map(max, peaks, (*resident_bytes(process), disk)))
            time.sleep(0.3)
        process.wait()
        seconds = time.monotonic() - started
        answer.seek(0)
        result = json.load(answer)
    git(repository, "checkout", "--", ".")
    line = (
        f"{result['verdict']}{' with its cause' * any(c['confirmed'] for c in result['causes'])}, "
    )
    line += f"{result['observed']['optimizer_steps']:,} steps, {seconds:.0f} s"
    driver, side, disk = (f"{peak / 1e6:,.0f} MB" for peak in peaks)
    return line + f"; driver {driver}, largest side {side}, disk {disk}" * watch, seconds


def plain_seconds(repository: Path, *words: str) -> float:
    started = time.monotonic()
    command = [sys.executable, "train.py", *words]
    subprocess.run(command, cwd=repository, env={**os.environ, **PINNED}, check=True)
    return time.monotonic() - started


def times(repository: Path) -> None:
    """A first short run and check warm the caches, and do not count."""
    task, command = ("PPO", "CartPole-v1"), ("--", sys.executable, "train.py")
    plain_seconds(repository, *task, "1")
    check(repository, EDITS["a rename"], *command, *task, "1")
    plain = statistics.median(plain_seconds(repository, *task, "4096") for _ in range(REPEATS))
    print(f"a plain run takes {plain:.1f} s", flush=True)
    for name, edit in EDITS.items():
        checks = [check(repository, edit, *command, *task, "4096") for _ in range(REPEATS)]
        line, seconds = sorted(checks, key=lambda each: each[1])[REPEATS // 2]
        print(f"{name}: {line}, {seconds / plain:.1f} times", flush=True)


def audit(repository: Path) -> None:
    """Audits and plain runs in turn. The first pair warms the caches, and does not count."""
    task = ("PPO", "CartPole-v1", "4096")
    script = SB3_SCRIPT.replace("seed=0", "seed=args.seed").replace(
        "args = ", 'parser.add_argument("seed", type=int)\nargs = '
    )
    (repository / "train.py").write_text(script)
    command = [sys.executable, "-m", "rlharness", "audit", "--", sys.executable, "train.py"]
    pairs = []
    for _ in range(1 + REPEATS):
        plain, started = plain_seconds(repository, *task, "0"), time.monotonic()
        done = subprocess.run(
            [*command, *task, "{seed}"], cwd=repository, capture_output=True, text=True, check=True
        )
        pairs.append((plain, time.monotonic() - started))
    git(repository, "checkout", "--", ".")
    plain, seconds = map(statistics.median, zip(*pairs[1:], strict=True))
    print(
        f"{done.stdout.splitlines()[0]}: {seconds:.1f} s, {seconds / plain:.1f} times {plain:.1f} s"
    )


def outputs(repository: Path) -> None:
    """The share of a check that goes into reading and comparing what the runs wrote."""
    shutil.copy(Path(__file__).parent / "corpus/programs/train_sb3.py", repository / "full.py")
    git(repository, "add", "--all")
    git(repository, "commit", "--message", "Add a script with loggers and checkpoints")
    command = [
        sys.executable,
        "full.py",
        "ppo_with_callbacks",
        "--seed",
        "{seed}",
        "--out",
        "{out}",
    ]
    options = {"folder": repository, "command": command, "base": "HEAD", "cache": False}
    request = build_request(None, options)
    started, original, spent = time.monotonic(), gatherer.compare_outputs, []

    def timed(*arguments: Any) -> Any:
        began = time.monotonic()
        result = original(*arguments)
        spent.append(time.monotonic() - began)
        return result

    with mock.patch.object(gatherer, "compare_outputs", timed):
        result = run_check(request, lambda: None)
    rest = time.monotonic() - started - sum(spent)
    print(f"{result.verdict}: {result.compared[-2:]} add {sum(spent) / rest:.1%} to {rest:.1f} s")


def kills(repository: Path) -> None:
    """Kill checks on two ranks at random moments, and count what stays."""
    (repository / "ranks.py").write_text(RANKS_SCRIPT)
    git(repository, "add", "--all")
    git(repository, "commit", "--message", "Add a script for two ranks")
    (repository / "ranks.py").write_text(RANKS_SCRIPT.replace(".sum()", ".div(3).sum().mul(3)"))
    launcher = ("-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-port", "{port}")
    address = ("--master-addr", "127.0.0.1", "--local-addr", "127.0.0.1")
    words = ("check", "--no-cache", "--", sys.executable, *launcher, *address, "ranks.py")
    moments = random.Random(0)
    for trial in range(10):
        mark = {"KILL_TRIAL": f"{os.getpid()}-{trial}"}
        scratch = Path(tempfile.mkdtemp())
        env = {**os.environ, **mark, "GLOO_SOCKET_IFNAME": "lo", "TMPDIR": str(scratch)}
        command = [sys.executable, "-m", "rlharness", *words]
        driver = subprocess.Popen(command, cwd=repository, env=env, stderr=subprocess.DEVNULL)
        time.sleep(seconds := moments.uniform(1, 30))
        before, folders = _marked(mark), len(list(scratch.iterdir()))
        ports = {
            c.laddr.port
            for c in psutil.net_connections()
            if c.pid in before and c.status == "LISTEN"
        }
        driver.send_signal(sent := moments.choice((signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)))
        driver.wait()
        time.sleep(2)
        held = ports & {c.laddr.port for c in psutil.net_connections() if c.status == "LISTEN"}
        print(
            f"{sent.name} after {seconds:.0f} s: {len(_marked(mark))} of {len(before)} processes, "
            f"{len(held)} of {len(ports)} ports and {len(list(scratch.iterdir()))} of {folders} "
            "folders are left",
            flush=True,
        )
        shutil.rmtree(scratch)
    git(repository, "checkout", "--", ".")


def files(repository: Path) -> None:
    """A comment and a regrouped product, in a tiny trainer among many files of 40 lines."""
    edits = (("large.py", "import sys", "# A comment.\nimport sys"), REGROUPED)
    words, seconds = ("--variations=0", "--", sys.executable, "large.py", "1"), {}
    for count in (2_000, 20_000):
        (project := repository.with_name(f"{repository.name}-{count}")).mkdir()
        (project / "large.py").write_text(LARGE_SCRIPT.replace("2000", "20"))
        for number in range(count):
            (folder := project / f"package_{number // 100}").mkdir(exist_ok=True)
            lines = (f"value_{number}_{line} = {line}\n" for line in range(40))
            (folder / f"module_{number}.py").write_text("".join(lines))
        for step in (("init",), ("add", "--all"), ("commit", "--message", "Base"), ("gc",)):
            git(project, "-c", "gc.autoDetach=false", *step)
        for edit in edits:
            line, _ = check(project, edit, *words, watch=True)
            seconds[count, edit] = statistics.median(check(project, edit, *words)[1] for _ in "abc")
            ratio = seconds[count, edit] / seconds[2_000, edit]
            verdict, memory = line.partition(",")[0], line.partition("; ")[2]
            print(
                f"{count:,} files, {verdict}: {seconds[count, edit]:.1f} s ({ratio:.2f}×); {memory}"
            )
        shutil.rmtree(project)


def _marked(mark: dict[str, str]) -> set[int]:
    processes = psutil.process_iter(["environ"])
    return {p.pid for p in processes if mark.items() <= (p.info["environ"] or {}).items()}


def overhead(repository: Path) -> None:
    runs = (("PPO", "CartPole-v1", "12288"), ("DQN", "CartPole-v1", "8000"))
    for words in (*runs, ("SAC", "Pendulum-v1", "800")):
        seconds: dict[bool, list[float]] = {False: [], True: []}
        for probed in (False, True) * REPEATS:
            with tempfile.TemporaryDirectory() as folder:
                options = ProbeOptions(Tracing(), folder=folder)
                variables = probe_variables(options, []) if probed else {}
                variables |= PINNED
                started = time.monotonic()
                command = [sys.executable, "train.py", *words]
                subprocess.run(command, cwd=repository, env={**os.environ, **variables}, check=True)
                seconds[probed].append(time.monotonic() - started)
        added = [slower / plain - 1 for plain, slower in zip(*seconds.values(), strict=True)]
        print(
            f"the probe adds {statistics.median(added):.0%} ({min(added):.0%} to {max(added):.0%}) "
            f"to {statistics.median(seconds[False]):.1f} s of {words[0]}"
        )


def memory(repository: Path) -> None:
    for budget in ("2000", "20000"):
        words = ("--optimizer-steps", budget, "--", sys.executable, "train.py", *ENDLESS_PPO)
        print(check(repository, EDITS["the ratio as a quotient"], *words, watch=True)[0])


def large(repository: Path) -> None:
    edit = ("large.py", "torch.randn(4, 2000)", "torch.randn(4, 2000) / 7 * 7")
    for layers in (25, 75):
        line, _ = check(repository, edit, "--", sys.executable, "large.py", str(layers), watch=True)
        print(f"{4 * layers} million parameters: {line}", flush=True)


def main() -> None:
    parts = {
        part.__name__: part
        for part in (times, audit, outputs, overhead, memory, large, files, kills)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    names = parser.parse_args().parts or list(parts)
    if unknown := set(names) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        repository = make_repository(Path(folder))
        for name in names:
            parts[name](repository)


if __name__ == "__main__":
    main()
