"""Token-level PPO for causal language models. A response is an episode and a token is an action.

Shapes are written with B responses, P prompt tokens, T response tokens and H hidden features.
"""

from rlharness_trainers.lm_ppo.config import LMPPOConfig
from rlharness_trainers.lm_ppo.trainer import LMPPO

__all__ = ["LMPPO", "LMPPOConfig"]
