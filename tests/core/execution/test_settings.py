"""The probe sees a script's settings in each parser, and the script still gets them."""

from rlharness_core.execution.training_record import read_training

SCRIPT = """\
import argparse, dataclasses, enum, pathlib, sys
import hydra, tyro
from transformers import HfArgumentParser

parser = argparse.ArgumentParser()
parser.add_argument("--rate", type=float, default=1.0)
parser.add_argument("--make", default=print)
parser.parse_known_args(["--other"])
train = parser.add_subparsers(dest="verb").add_parser("train")
train.add_argument("--sizes", type=int, nargs="+")
train.add_argument("--folder", type=pathlib.Path, default="runs")
assert parser.parse_args("--rate 3e-4 train --sizes 8 16".split()).sizes == [8, 16]

@dataclasses.dataclass
class Optimizer:
    beta: float = 0.9
@dataclasses.dataclass
class Args:
    optimizer: Optimizer
    loss: enum.Enum("Loss", "HUBER SQUARE") = None
assert tyro.cli(Args, args=["--optimizer.beta=0.5", "--loss=HUBER"]).optimizer.beta == 0.5

def main(width: int, depth: int = 2):
    return width * depth
assert tyro.cli(main, args=["--width", "7"]) == 14

@dataclasses.dataclass
class Training:
    epochs: int = 1
    warmup: int = 0
@dataclasses.dataclass
class Model:
    name: str = "gpt2"
assert HfArgumentParser(Training).parse_args_into_dataclasses(["--epochs=3"])[0].epochs == 3
assert HfArgumentParser(Model).parse_dict({})[0].name == "gpt2"

pathlib.Path("config.yaml").write_text("agent: {tau: 0.1, twice: '${agent.tau}'}")
sys.argv[1:] = ["agent.tau=0.25"]
@hydra.main(".", "config", version_base=None)
def run(config):
    print("tau", config.agent.twice)
run()
"""


def test_each_parser(execute):
    run = execute(SCRIPT)
    assert (run.problem, run.output().splitlines()[-1]) == (None, "tau 0.25"), run.output()
    assert read_training(run.folder).settings == {
        **{"rate": 3e-4, "verb": "train", "sizes": [8, 16], "folder": "runs"},
        **{"optimizer.beta": 0.5, "loss": "HUBER", "width": 7, "depth": 2},
        **{"epochs": 3, "warmup": 0, "name": "gpt2"},
        **{"agent.tau": 0.25, "agent.twice": "${agent.tau}"},
    }
