"""Two changes to train.py that both look harmless. Each maps its source to the new source."""

import re

_NEW_NAMES = {"obs": "observation", "adv": "advantages", "logp": "log_pi", "net": "network"}


def rename_and_comment(source: str) -> str:
    for old, new in _NEW_NAMES.items():
        source = re.sub(rf"\b{old}\b", new, source)
    comment = "        # The same advantages train both networks.\n"
    return source.replace("        advantages = ", f"{comment}        advantages = ")


def merge_the_end_flags(source: str) -> str:
    """The bug: an episode that only ran out of time is now valued as if it had failed."""
    merged = "            done = terminated or truncated\n"
    return (
        source.replace("terminated or truncated", "done")
        .replace("0.0 if terminated else", "0.0 if done else")
        .replace("            with torch.no_grad():", f"{merged}            with torch.no_grad():")
    )
