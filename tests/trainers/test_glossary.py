"""The glossary has every metric that is logged, and no other."""

import re

from rlharness_core.records.histories import ENV_STEPS_PER_SECOND, EVAL_RETURN
from rlharness_core.running.checkpoints import dump_checkpoint
from rlharness_trainers.pg import PG, PGConfig
from rlharness_trainers.ppo import PPO, PPOConfig
from tests.support import CHECKOUT
from tests.trainers import lm_support


def test_the_glossary_is_complete(tmp_path):
    small = {"rollout_steps": 64, "actor_epochs": 1}
    checkpoint = tmp_path / "checkpoint.pt"
    checkpoint.write_bytes(dump_checkpoint(PPO(PPOConfig(**small), 0).state_dict()))
    ppo = PPO(PPOConfig(**small, initial_checkpoint=str(checkpoint), kl_penalty=0.1), 0)
    pg = PG(PGConfig(mode="offline"), 0)
    lm = lm_support.trainer()
    logged = {EVAL_RETURN, ENV_STEPS_PER_SECOND, *ppo.update(), *pg.update(), *lm.update()}
    pg.close()

    page = (CHECKOUT / "docs" / "metrics.md").read_text("utf-8")
    entries = re.findall(r"^- (`.*?`):", page, re.MULTILINE)
    assert sorted(re.findall(r"\w+", " ".join(entries))) == sorted(logged)
