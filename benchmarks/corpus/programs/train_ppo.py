"""Our PPO or lm-ppo as a plain script.

With `--resumed`, PPO stays close to a checkpoint, and is restarted halfway.
"""

import argparse
import tomllib
from dataclasses import replace
from pathlib import Path

import torch

from rlharness_trainers.lm_ppo import LMPPO
from rlharness_trainers.ppo import PPO


def train(trainer: PPO | LMPPO, env_steps: int) -> PPO | LMPPO:
    while trainer.env_steps < env_steps:
        trainer.update()
    return trainer


def main(experiment: Path, seed: int, out: Path, resumed: bool) -> None:
    settings = tomllib.loads(experiment.read_text())
    del settings["seeds"]
    trainer_class = {"ppo": PPO, "lm-ppo": LMPPO}[settings.pop("trainer")]
    config = trainer_class.Config(**settings)
    trainer = trainer_class(config, seed)
    if resumed:
        state = trainer.state_dict()
        model = {key: state[key] for key in state.keys() - {"learners", "collector"}}
        torch.save({"version": 1, "state": model}, out / "start.pt")
        config = replace(
            config,
            initial_checkpoint=str(out / "start.pt"),
            kl_penalty=0.5,
            kl_penalty_target=1e-3,
            kl_penalty_horizon=config.rollout_size,
        )
        halfway = train(PPO(config, seed), config.total_env_steps // 2).state_dict()
        trainer = PPO(config, seed)
        trainer.load_state_dict(halfway)
    torch.save(train(trainer, config.total_env_steps).state_dict()["parameters"], out / "final.pt")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("experiment", type=Path)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--resumed", action="store_true")
    main(**vars(parser.parse_args()))
