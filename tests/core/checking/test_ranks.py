"""Several ranks, shards, half precision and a base that is noisy."""

import os

import pytest

from tests.core.checking.scripts import outcome
from tests.core.checking.toy import codes
from tests.support import PYTHON

SHARDED = """\
import os, random, sys, time
import torch, torch.distributed as dist
from torch import nn
layout, dtype = sys.argv[1], getattr(torch, sys.argv[2])
rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 1)).to(dtype)
if ranks > 1:
    dist.init_process_group("gloo")
if layout == "fsdp":
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    fully_shard(net, mesh=init_device_mesh("cpu", (ranks,)))
optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
for step in range(5):
    x = torch.randn(16, 5).to(dtype).chunk(ranks)[rank]
    if layout == "noisy":
        x = x[random.SystemRandom().sample(range(16), 16)]
    optimizer.zero_grad()
    (net(x)[:, 0] - x[:, 0]).square().mean().backward()
    if layout == "manual":
        for parameter in net.parameters():
            dist.all_reduce(parameter.grad)
            parameter.grad /= ranks
    optimizer.step()
if ranks > 1:
    dist.destroy_process_group()
"""
REORDERED = (".square().mean()", ".div(3).square().mean().mul(9)")


def alone(layout="plain", dtype="float32"):
    return [PYTHON, "train.py", layout, dtype]


def on_two_ranks(layout, port="{port}"):
    launcher = [PYTHON, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    address = ["--master-addr", "127.0.0.1", "--local-addr", "127.0.0.1", "--master-port", port]
    return [*launcher, *address, "train.py", layout, "float32"]


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def test_shards_stand_for_whole_tensors_and_a_stop_at_the_budget_is_clean(script):
    result = script(SHARDED).check(on_two_ranks("fsdp"), base_command=alone(), optimizer_steps=4)
    assert (*outcome(result), result.observed.optimizer_steps) == ("rounding", 4)


def test_a_loss_that_is_scaled_by_the_ranks_is_changed_under_adam_on_a_fixed_port(script):
    project = script(SHARDED).edit("parameter.grad /= ranks", "pass")
    assert outcome(project.check(on_two_ranks("manual", "29517"))) == ("changed", "training")


def test_replicas_that_drift_apart_are_changed(script):
    project = script(SHARDED).edit("lr=0.01", "lr=0.01 + 0.001 * rank")
    result = project.check(on_two_ranks("manual"), base_command=alone())
    assert outcome(result) == ("changed", "training")
    assert result.first_divergence.parameter.endswith("on rank 1")


@pytest.mark.parametrize(
    ("fault", "words"),
    [("1 / 0", "on rank 1 (ZeroDivisionError"), ("time.sleep(600)", "hung on rank 1 (train.py:")],
)
def test_the_rank_that_fails_is_named(script, fault, words):
    failing = f"    if (rank, step) == (1, 2): {fault}\n    optimizer.zero_grad()"
    project = script(SHARDED).edit("    optimizer.zero_grad()", failing)
    result = project.check(on_two_ranks("manual"), base_command=alone(), timeout_seconds=25)
    assert (result.verdict, words in result.summary) == ("error", True), result.summary


def test_a_noisy_base_gives_a_floor_and_still_shows_a_bug(script):
    project = script(SHARDED).edit(*REORDERED)
    result = project.check(alone("noisy"))
    assert outcome(result) == ("rounding",)
    assert 0 < result.replay.noise_floor < 1e-5
    assert "noisy_base" in codes(result)
    assert outcome(project.edit("mul(9)", "mul(9.01)").check(alone("noisy"))) == (
        "changed",
        "training",
    )


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_weights_are_judged_in_float32(script, dtype):
    project = script(SHARDED).edit("lr=0.01", "lr=0.01, eps=1e-3").commit().edit(*REORDERED)
    result = project.check(alone(dtype=dtype))
    assert (*outcome(result), "replayed_in_float32" in codes(result)) == ("rounding", True)
    assert outcome(project.edit("mul(9)", "mul(9.5)").check(alone(dtype=dtype))) == (
        "changed",
        "training",
    )


def test_a_change_of_precision_itself_is_no_pass(script):
    result = script(SHARDED).check(alone(dtype="bfloat16"), base_command=alone())
    assert outcome(result) == ("inconclusive",)


def test_large_tensors_pass_through_files_and_are_measured_in_blocks(script):
    project = script(SHARDED.replace("7", "120_000")).edit("range(5)", "range(2)").commit()
    assert outcome(project.edit(*REORDERED).check(alone())) == ("rounding",)
    last_row = "    net[0].weight.grad[-1] += 1\n    optimizer.step()"
    assert outcome(project.edit("    optimizer.step()", last_row).check(alone())) == (
        "changed",
        "training",
    )


def test_runs_that_do_not_fit_on_the_gpu_together_take_turns(script, tmp_path, capsys):
    # A socket's name stands in for the GPU's memory, and fails with CUDA's words.
    claim = f"""\
import socket
gpu = socket.socket(socket.AF_UNIX)
try:
    gpu.bind("\\0{tmp_path.name}-{os.getpid()}")
except OSError:
    sys.exit("CUDA out of memory")
time.sleep(1)
torch.manual_seed(0)"""
    project = script(SHARDED).edit("torch.manual_seed(0)", claim).commit().edit(*REORDERED)
    assert outcome(project.check(alone())) == ("rounding",)
    assert "take turns" in capsys.readouterr().err
