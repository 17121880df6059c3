"""Run the corpus's own trainer over tokens in some layout."""

import argparse
from pathlib import Path

from token_rl.training import train

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("layout", choices=("single", "ddp", "fsdp", "manual"))
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--pieces", type=int, default=1, help="of gradient accumulation")
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True)
    train(**vars(parser.parse_args()))
