"""The probe sees what a trainer hands to real loggers."""

import sys

from rlharness_core.execution.run import Run, Spec, wait_for
from rlharness_core.execution.trace_files import read_topic
from rlharness_core.probe.wire.options import ProbeOptions, Tracing
from rlharness_core.probe.wire.records import STREAMS
from rlharness_core.sources.code import Code

SCRIPT = """\
import mlflow, numpy as np, torch, wandb
from stable_baselines3.common.logger import Logger
from torch.utils.tensorboard import SummaryWriter
wandb.init()
wandb.log({"a": 1, "inner": {"b": torch.tensor(2.0, requires_grad=True)}, "text": "x"})
wandb.init().log({"a": np.float32(3)}, step=7)
mlflow.log_metric("c", 4.0, step=8)
mlflow.log_metrics({"d": 5.0}, 9)
SummaryWriter("board").add_scalar("e", np.array([6.0]), 10)
logger = Logger(None, [])
logger.record("f", 7), logger.record("name", np.array(["text"])[0])
logger.dump(11)
"""


def test_each_call_is_recorded_once_with_its_step(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    with Run(Spec(Code(tmp_path), hidden=True)) as run:
        run.start([sys.executable, "train.py"], ProbeOptions(Tracing()))
        wait_for([run])
        assert run.problem is None, run.output()
        assert [tuple(entry.record) for entry in read_topic(run.folder, STREAMS)][1:] == [
            ("Weights & Biases", None, {"a": 1, "inner.b": 2}),
            ("Weights & Biases", 7, {"a": 3}),
            ("MLflow", 8, {"c": 4}),
            ("MLflow", 9, {"d": 5}),
            ("TensorBoard", 10, {"e": 6}),
            ("Stable-Baselines3's logger", 11, {"f": 7}),
        ]
